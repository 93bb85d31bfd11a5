// A file that appears whole or not at all.
#pragma once

#include <cerrno>
#include <filesystem>
#include <optional>
#include <string_view>

#include "support/descriptor.h"
#include "support/temporary_folder.h"

namespace aoe::support {

/// Where the file system allows, it has no name until it is published, so that not even SIGKILL
/// leaves part of it behind. Elsewhere it lies in a hidden folder, which the next writer clears.
/// All methods throw `std::runtime_error`, naming the file and the cause.
class DraftFile {
 public:
  explicit DraftFile(std::filesystem::path path);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;

  void append(std::string_view bytes);
  /// Waits until the disk has it, and then replaces whatever was at its path.
  void publish();
  /// Removes what has been written, for a process that exits without running destructors.
  void discard() { hidden_.reset(); }

 private:
  /// Its path until it is published.
  std::filesystem::path hidden_path();
  [[noreturn]] void fail(int cause = errno) const;

  std::filesystem::path path_;
  std::optional<support::TemporaryFolder> hidden_;
  Descriptor file_;
};

}  // namespace aoe::support
