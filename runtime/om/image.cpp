#include "runtime/om/image.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/memory.h"

namespace aoe::runtime::om {
namespace {

namespace fs = std::filesystem;

std::int64_t modified_ns(const struct stat& status) {
  return status.st_mtim.tv_sec % (std::int64_t{1} << 32U) * 1'000'000'000 + status.st_mtim.tv_nsec;
}

/// Null where the file system cannot.
std::shared_ptr<char> map_file(const Descriptor& file, std::size_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) return nullptr;
  ::madvise(start, size, MADV_HUGEPAGE);
  return {static_cast<char*>(start), [size](char* mapped) { ::munmap(mapped, size); }};
}

/// Touching a page that cannot be read would be SIGBUS. Linux before 5.14 refuses this advice.
int populate([[maybe_unused]] std::span<char> pages) {
#ifdef MADV_POPULATE_READ
  if (::madvise(pages.data(), pages.size(), MADV_POPULATE_READ) != 0 && errno == EFAULT) return EIO;
#endif
  return 0;
}

/// Each piece is hashed right after `fetch(piece, offset)`, while the cache has it. The threads are
/// not the pool's, so that a process which only opens a model and forks leaves its children a pool.
std::uint64_t fetch_and_hash(std::span<char> bytes, const fs::path& path, int threads,
                             const std::function<int(std::span<char>, std::size_t)>& fetch) {
  constexpr int kMostReaders = 8;
  std::vector<std::uint64_t> hashes((bytes.size() + kPieceBytes - 1) / kPieceBytes);
  std::atomic<std::size_t> next{0};
  std::atomic<int> failure{0};
  const auto work = [&] {
    for (std::size_t i = next++; i < hashes.size() && failure == 0; i = next++) {
      const std::size_t offset = i * kPieceBytes;
      const auto piece = bytes.subspan(offset, std::min(kPieceBytes, bytes.size() - offset));
      if (const int cause = fetch(piece, offset)) {
        failure = cause;
      } else {
        hashes[i] = hash_of({piece.data(), piece.size()});
      }
    }
  };
  std::vector<std::thread> helpers;
  const auto readers = std::min<std::ptrdiff_t>({threads, kMostReaders, std::ssize(hashes)});
  helpers.reserve(kMostReaders);
  try {
    while (std::ssize(helpers) + 1 < readers) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure != 0) refuse_unreadable(path, failure);
  return hash_of_pieces(hashes);
}

}  // namespace

Image::Image(Descriptor file, fs::path path, std::int64_t file_bytes, int threads)
    : path_(std::move(path)), size_(static_cast<std::size_t>(file_bytes - kChecksumBytes)) {
  struct stat status{};
  if (::fstat(file.number(), &status) != 0) refuse_unreadable(path_, errno);
  verified_at_ns_ = modified_ns(status);
  std::array<char, kChecksumBytes> stored{};
  if (const int cause = read_at(file, stored, size_)) refuse_unreadable(path_, cause);

  if (file_bytes > kMostCopiedBytes) data_ = map_file(file, size_);
  const bool copied = !data_;
  if (copied) {
    const auto memory = std::make_shared<Memory>(file_bytes);
    data_ = {memory, memory->data()};
  }
  checksum_ = fetch_and_hash({data_.get(), size_}, path_, threads,
                             [&](std::span<char> piece, std::size_t offset) {
                               return copied ? read_at(file, piece, offset) : populate(piece);
                             });
  if (checksum_ != std::bit_cast<std::uint64_t>(stored)) {
    refuse_damaged(path_, "its checksum does not match");
  }
  if (!copied) mapped_ = std::move(file);
}

void Image::check_unchanged() const {
  struct stat status{};
  if (!mapped_ || ::fstat(mapped_.number(), &status) != 0) return;
  const bool whole = status.st_size == std::ssize(bytes()) + kChecksumBytes;
  if (whole && modified_ns(status) == verified_at_ns_) return;
  if (!whole || checksum(bytes()) != checksum_) {
    throw std::invalid_argument(
        fmt::format("{} was overwritten in place while a session had it open. Open it again, and "
                    "next time replace it with mv, as atc does, and not with cp.",
                    path_.string()));
  }
  verified_at_ns_ = modified_ns(status);
}

std::uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::uint64_t hash_of_pieces(std::span<const std::uint64_t> hashes) {
  return XXH3_64bits(hashes.data(), hashes.size_bytes());
}

int read_at(const Descriptor& file, std::span<char> into, std::size_t offset) {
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
