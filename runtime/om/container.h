// The layout of an .om file: a header, a table, blobs, and a checksum of them all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string_view>

#include "runtime/om/file_bytes.h"
#include "runtime/program.h"
#include "support/atomic_file.h"

namespace aoe::runtime::om {

inline std::string_view bytes_of(const Constant& blob) {
  return {blob.data.get(), static_cast<std::size_t>(blob.bytes)};
}

/// Lays out the blobs of a new file. Equal ones are stored once.
class BlobLayout {
 public:
  /// Returns the blob's offset from the first blob.
  std::int64_t add(const Constant& blob);
  [[nodiscard]] const std::map<std::int64_t, Constant>& by_offset() const { return by_offset_; }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

 private:
  std::map<std::int64_t, Constant> by_offset_;
  std::multimap<std::uint64_t, std::int64_t> offsets_by_hash_;
  std::int64_t bytes_ = 0;
};

void write_container(support::AtomicFile& file, std::uint64_t version, std::string_view table,
                     const BlobLayout& blobs);

struct Container {
  std::shared_ptr<const FileBytes> source;
  std::string_view table;
  std::string_view blobs;
};

/// Reads and verifies the file on up to `threads` threads. Throws `std::invalid_argument`, naming
/// the file and the cause, if it is missing, damaged, of a later version or not an .om file at all.
Container read_container(const std::filesystem::path& path, int threads);

}  // namespace aoe::runtime::om
