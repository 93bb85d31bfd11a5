// Reading a text or JSON file that a user supplies, as editors and shells save it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace aoe::support {

inline constexpr std::size_t kMaxTextBytes = std::size_t{16} << 20U;

// Both functions throw `std::invalid_argument` as "<file>: <cause>", with no full stop, so that
// the caller can put its flag before the message and its advice after it.

/// Returns UTF-8 with no byte order mark, and with `\n` for every line ending. The file must be
/// UTF-8, or UTF-16 with a byte order mark. It may be a pipe.
std::string read_text_file(const std::filesystem::path& file,
                           std::size_t max_bytes = kMaxTextBytes);

/// Parses such a file. Comments are allowed; deep nesting and duplicate keys are not.
nlohmann::json read_json_file(const std::filesystem::path& file);

}  // namespace aoe::support
