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

/// Pieces are hashed apart, so that threads can share the work. One fills a huge page.
inline constexpr std::size_t kPieceBytes = 2 << 20;
inline constexpr std::int64_t kChecksumBytes = sizeof(std::uint64_t);

std::uint64_t hash_of(std::string_view bytes);
std::uint64_t hash_of_pieces(std::span<const std::uint64_t> hashes);
/// A file's last eight bytes, given all the others.
std::uint64_t checksum(std::string_view bytes);

/// The file is copied, so that nothing done to it later matters. A mapping would change, or fault,
/// when the file is overwritten in place.
class Image {
 public:
  /// Reads and verifies the file on up to `threads` threads. Throws `std::invalid_argument`.
  Image(const support::Descriptor& file, const std::filesystem::path& path, std::int64_t file_bytes,
        int threads);

  /// Without the checksum.
  [[nodiscard]] std::string_view bytes() const {
    return {memory_.data(), static_cast<std::size_t>(memory_.bytes() - kChecksumBytes)};
  }

 private:
  Memory memory_;
};

/// 0, or the `errno` of the failure.
int read_at(const support::Descriptor& file, std::span<char> into, std::size_t offset);

/// These throw the `std::invalid_argument` that says so.
[[noreturn]] void refuse_unreadable(const std::filesystem::path& path, int cause);
[[noreturn]] void refuse_damaged(const std::filesystem::path& path, std::string_view cause);

}  // namespace aoe::runtime::om
