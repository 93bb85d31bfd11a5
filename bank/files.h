// The bank on disk: its file's name, and the permissions of its files.
#pragma once

#include <filesystem>
#include <vector>

#include "support/temporary_folder.h"

namespace aoe::bank {

std::filesystem::path database_file(const std::filesystem::path& folder);
std::filesystem::path journal_file(const std::filesystem::path& database);

/// Creates a chip's `folder` and its database, if they are missing. Each gets the group and
/// permissions of its parent folder, whatever the umask, before anyone else can see it.
void create_bank_files(const std::filesystem::path& folder);

/// Throws `std::invalid_argument` if a chip's bank exists and this user cannot write to it.
void check_writable(const std::filesystem::path& folder);

/// The folders under `root` that hold a chip's bank, sorted.
std::vector<std::filesystem::path> chip_folders(const std::filesystem::path& root);

/// Creates `root` if need be, and lets its group tune into it and into the banks already in it.
void share_with_group(const std::filesystem::path& root);

/// A hidden temporary folder in `parent`. Its errors are worded as the bank's other errors are.
class HiddenFolder {
 public:
  explicit HiddenFolder(const std::filesystem::path& parent);

  [[nodiscard]] const std::filesystem::path& path() const { return folder_.path(); }

 private:
  support::TemporaryFolder folder_;
};

}  // namespace aoe::bank
