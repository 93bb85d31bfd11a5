#include "runtime/om/container.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "runtime/memory.h"
#include "runtime/om/contents.h"

namespace aoe::runtime::om {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> kMagic{'\x89', 'A', 'O', 'E', '.', 'O', 'M', '\n'};

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint64_t version = 0;
  std::int64_t file_bytes = 0;
  std::int64_t table_bytes = 0;
};

constexpr std::int64_t kHeaderBytes = sizeof(Header);
constexpr std::int64_t kPageBytes = 4096;

std::int64_t blobs_start(const Header& header) {
  return round_up(kHeaderBytes + header.table_bytes, kPageBytes);
}

/// Hashes what it writes, a piece at a time.
class PieceWriter {
 public:
  explicit PieceWriter(support::AtomicFile& file) : file_(file) {}

  /// Zeros fill the gap before `offset`.
  void write_at(std::int64_t offset, std::string_view bytes) {
    append(std::string(static_cast<std::size_t>(offset - size_), '\0'));
    append(bytes);
  }

  void finish() {
    if (!piece_.empty()) flush();
    const auto sum = std::bit_cast<std::array<char, kChecksumBytes>>(hash_of_pieces(hashes_));
    file_.append({sum.data(), sum.size()});
  }

 private:
  void append(std::string_view bytes) {
    size_ += std::ssize(bytes);
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, kPieceBytes - piece_.size());
      piece_ += part;
      bytes.remove_prefix(part.size());
      if (piece_.size() == kPieceBytes) flush();
    }
  }

  void flush() {
    hashes_.push_back(hash_of(piece_));
    file_.append(piece_);
    piece_.clear();
  }

  support::AtomicFile& file_;
  std::string piece_;
  std::vector<std::uint64_t> hashes_;
  std::int64_t size_ = 0;
};

[[noreturn]] void refuse_other_format(const fs::path& path, std::string_view start) {
  const char* kind = "not an .om file";
  if (start.empty()) kind = "empty";
  if (start.starts_with("IMOD")) kind = "a model for an Ascend chip, which AOE does not run";
  throw std::invalid_argument(fmt::format(
      "{} is {}. Make one from an ONNX model: atc --model m.onnx --output m", path.string(), kind));
}

Header read_header(const support::Descriptor& file, const fs::path& path) {
  struct stat status{};
  if (::fstat(file.number(), &status) != 0) refuse_unreadable(path, errno);
  if (S_ISDIR(status.st_mode)) refuse_unreadable(path, EISDIR);
  if (!S_ISREG(status.st_mode)) refuse_unreadable(path, ESPIPE);
  std::array<char, kHeaderBytes> bytes{};
  const auto present = static_cast<std::size_t>(std::min(status.st_size, kHeaderBytes));
  if (const int cause = read_at(file, {bytes.data(), present}, 0)) refuse_unreadable(path, cause);

  const auto header = std::bit_cast<Header>(bytes);
  if (header.magic != kMagic) refuse_other_format(path, {bytes.data(), present});
  if (present < bytes.size()) refuse_damaged(path, "it is cut off within its header");
  if (header.version > kVersion) {
    throw std::invalid_argument(
        fmt::format("{} has format version {}, and this release reads up to version {}. Upgrade "
                    "AOE, or convert the model again with this release.",
                    path.string(), header.version, kVersion));
  }
  if (header.file_bytes != status.st_size) {
    refuse_damaged(path, fmt::format("it {} {} bytes, and its header says {}",
                                     header.file_bytes > status.st_size ? "is cut off at" : "has",
                                     status.st_size, header.file_bytes));
  }
  if (header.version == 0 || header.table_bytes < 0 || header.table_bytes > header.file_bytes ||
      blobs_start(header) + kChecksumBytes > header.file_bytes) {
    refuse_damaged(path, "its header is not valid");
  }
  return header;
}

}  // namespace

std::int64_t BlobLayout::add(const Constant& blob) {
  if (blob.bytes == 0) return 0;
  const std::uint64_t hash = hash_of(bytes_of(blob));
  for (auto [same, end] = offsets_by_hash_.equal_range(hash); same != end; ++same) {
    if (bytes_of(by_offset_.at(same->second)) == bytes_of(blob)) return same->second;
  }
  // Large blobs start on a page, as packed weights did when their kernels were tuned.
  const std::int64_t offset =
      round_up(bytes_, blob.bytes >= 16 * kPageBytes ? kPageBytes : kScratchAlignment);
  by_offset_.emplace(offset, blob);
  offsets_by_hash_.emplace(hash, offset);
  bytes_ = offset + blob.bytes;
  return offset;
}

void write_container(support::AtomicFile& file, std::uint64_t version, std::string_view table,
                     const BlobLayout& blobs) {
  Header header{.version = version, .table_bytes = std::ssize(table)};
  const std::int64_t start = blobs_start(header);
  header.file_bytes = start + blobs.bytes() + kChecksumBytes;
  const auto bytes = std::bit_cast<std::array<char, kHeaderBytes>>(header);

  PieceWriter writer(file);
  writer.write_at(0, {bytes.data(), bytes.size()});
  writer.write_at(kHeaderBytes, table);
  writer.write_at(start, "");
  for (const auto& [offset, blob] : blobs.by_offset()) {
    writer.write_at(start + offset, bytes_of(blob));
  }
  writer.finish();
}

Container read_container(const fs::path& path, int threads) {
  // Opening a pipe would otherwise wait for a writer.
  const support::Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) refuse_unreadable(path, errno);
  const Header header = read_header(file, path);

  auto source = std::make_shared<const FileBytes>(file, path, header.file_bytes, threads);
  const std::string_view bytes = source->bytes();
  if (std::memcmp(bytes.data(), &header, sizeof header) != 0) {
    refuse_damaged(path, "it changed while it was read");
  }
  return {std::move(source),
          bytes.substr(kHeaderBytes, static_cast<std::size_t>(header.table_bytes)),
          bytes.substr(static_cast<std::size_t>(blobs_start(header)))};
}

}  // namespace aoe::runtime::om
