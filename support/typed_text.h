// Reading a file that a person wrote or saved, with whatever editor or shell they had.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace aoe::support {

inline constexpr std::size_t kMaxTypedBytes = std::size_t{16} << 20U;
inline constexpr int kMaxTypedNesting = 32;

// Both throw `std::invalid_argument` as "<file>: <cause>", with no full stop, so that the caller
// can put its flag before that and its advice after.

/// The text as UTF-8, with no byte order mark and with `\n` for every line ending. The file may be
/// UTF-8 or UTF-16, and may be a pipe.
std::string read_typed_text(const std::filesystem::path& file,
                            std::size_t max_bytes = kMaxTypedBytes);

/// The same, as JSON that is known to parse: comments are dropped, and nesting is within the limit.
std::string read_typed_json(const std::filesystem::path& file);

}  // namespace aoe::support
