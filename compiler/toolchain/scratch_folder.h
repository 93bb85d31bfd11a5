// A private temporary folder.
#pragma once

#include <filesystem>

#include "support/temporary_folder.h"

namespace aoe::toolchain {

/// A folder under TMPDIR that is removed by the destructor, or after SIGKILL by a later run.
class ScratchFolder {
 public:
  /// Throws `std::invalid_argument` if TMPDIR cannot be written.
  ScratchFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return folder_.path(); }

 private:
  support::TemporaryFolder folder_;
};

/// TMPDIR as an absolute path, or /tmp if that names no folder.
std::filesystem::path scratch_parent();

/// Throws the `std::invalid_argument` that says why TMPDIR cannot be written. `cause` is an errno.
[[noreturn]] void refuse_scratch(int cause);

}  // namespace aoe::toolchain
