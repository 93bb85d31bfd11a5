#include "runtime/om/file_bytes.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <vector>

#include "target/affinity.h"

namespace aoe::runtime::om {
namespace {

namespace fs = std::filesystem;

/// Each piece is hashed right after it is read, while the cache has it. It uses plain threads and
/// not TBB: a process that opens a model and then forks must not have started TBB, or its children
/// could not use it.
std::uint64_t read_and_hash(const support::Descriptor& file, std::span<char> bytes,
                            const fs::path& path, int threads) {
  constexpr int kMostReaders = 8;
  std::vector<std::uint64_t> hashes((bytes.size() + kPieceBytes - 1) / kPieceBytes);
  std::atomic<std::size_t> next{0};
  std::atomic<int> failure{0};
  const auto work = [&] {
    for (std::size_t i = next++; i < hashes.size() && failure == 0; i = next++) {
      const std::size_t offset = i * kPieceBytes;
      const auto piece = bytes.subspan(offset, std::min(kPieceBytes, bytes.size() - offset));
      if (const int cause = read_at(file, piece, offset)) {
        failure = cause;
      } else {
        hashes[i] = hash_of({piece.data(), piece.size()});
      }
    }
  };
  std::vector<std::thread> helpers;
  const auto readers = std::min<std::ptrdiff_t>({threads, kMostReaders, std::ssize(hashes)});
  helpers.reserve(kMostReaders);
  const auto help = [&, cores = target::job_cores()] {
    cores.apply();
    work();
  };
  try {
    while (std::ssize(helpers) + 1 < readers) helpers.emplace_back(help);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure != 0) refuse_unreadable(path, failure);
  return hash_of_pieces(hashes);
}

}  // namespace

FileBytes::FileBytes(const support::Descriptor& file, const fs::path& path, std::int64_t file_bytes,
                     int threads)
    : memory_(Memory::for_weights(file_bytes, threads)) {
  const std::size_t size = bytes().size();
  std::array<char, kChecksumBytes> stored{};
  if (const int cause = read_at(file, stored, size)) refuse_unreadable(path, cause);
  if (read_and_hash(file, {memory_.data(), size}, path, threads) !=
      std::bit_cast<std::uint64_t>(stored)) {
    refuse_damaged(path, "its checksum does not match");
  }
}

std::uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::uint64_t hash_of_pieces(std::span<const std::uint64_t> hashes) {
  return XXH3_64bits(hashes.data(), hashes.size_bytes());
}

int read_at(const support::Descriptor& file, std::span<char> into, std::size_t offset) {
  for (std::size_t done = 0; done < into.size();) {
    const ssize_t count = ::pread(file.number(), into.data() + done, into.size() - done,
                                  static_cast<off_t>(offset + done));
    if (count == 0) return ENODATA;
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return 0;
}

void refuse_unreadable(const fs::path& path, int cause) {
  throw std::invalid_argument(fmt::format(
      "cannot read {}: {}.", path.string(),
      cause == ENODATA ? "it shrank while it was read" : std::generic_category().message(cause)));
}

std::uint64_t checksum(std::string_view bytes) {
  std::vector<std::uint64_t> hashes;
  for (std::size_t offset = 0; offset < bytes.size(); offset += kPieceBytes) {
    hashes.push_back(hash_of(bytes.substr(offset, kPieceBytes)));
  }
  return hash_of_pieces(hashes);
}

void refuse_damaged(const fs::path& path, std::string_view cause) {
  throw std::invalid_argument(fmt::format(
      "{} is damaged: {}. Copy it again, or convert the model again.", path.string(), cause));
}

}  // namespace aoe::runtime::om
