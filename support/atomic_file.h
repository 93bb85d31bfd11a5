// Writing a file atomically: it appears complete or not at all.
#pragma once

#include <cerrno>
#include <filesystem>
#include <optional>
#include <string_view>

#include "support/descriptor.h"
#include "support/temporary_folder.h"

namespace aoe::support {

/// Where the file system allows, the file has no name until `commit`, so that not even SIGKILL
/// leaves part of it behind. Elsewhere it is written in a hidden folder, which the next writer
/// cleans up after a kill. All methods throw `std::runtime_error`, naming the file and the cause.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void append(std::string_view bytes);
  /// Syncs the file to disk, and then replaces whatever was at its path.
  void commit();
  /// Removes what has been written, for a process that exits without running destructors.
  void discard() { hidden_.reset(); }

 private:
  /// The file's temporary path. Creates the hidden folder on first use.
  std::filesystem::path hidden_path();
  [[noreturn]] void fail(int cause = errno) const;

  std::filesystem::path path_;
  std::optional<support::TemporaryFolder> hidden_;
  Descriptor file_;
};

}  // namespace aoe::support
