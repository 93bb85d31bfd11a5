// The bytes of an .om file in memory, and their checksum.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "runtime/memory.h"
#include "support/descriptor.h"

namespace aoe::runtime::om {

/// A file is hashed in pieces, so that threads can share the work. One piece fills a huge page.
inline constexpr std::size_t kPieceBytes = 2 << 20;
inline constexpr std::int64_t kChecksumBytes = sizeof(std::uint64_t);

std::uint64_t hash_of(std::string_view bytes);
std::uint64_t hash_of_pieces(std::span<const std::uint64_t> hashes);
/// The checksum that ends a file, computed from all the bytes before it.
std::uint64_t checksum(std::string_view bytes);

/// The file is copied, so that nothing done to it later matters. A mapping would change, or fault,
/// when the file is overwritten in place.
class FileBytes {
 public:
  /// Reads and verifies the file on up to `threads` threads. Throws `std::invalid_argument`.
  FileBytes(const support::Descriptor& file, const std::filesystem::path& path,
            std::int64_t file_bytes, int threads);

  /// The file's bytes, without the final checksum.
  [[nodiscard]] std::string_view bytes() const {
    return {memory_.data(), static_cast<std::size_t>(memory_.bytes() - kChecksumBytes)};
  }

 private:
  Memory memory_;
};

/// Fills `into` from the file. Returns 0, or the `errno` of the failure.
int read_at(const support::Descriptor& file, std::span<char> into, std::size_t offset);

/// These throw `std::invalid_argument`, naming the file and the cause.
[[noreturn]] void refuse_unreadable(const std::filesystem::path& path, int cause);
[[noreturn]] void refuse_damaged(const std::filesystem::path& path, std::string_view cause);

}  // namespace aoe::runtime::om
