#include "bank/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

#include "bank/location.h"

namespace aoe::bank {
namespace {

namespace fs = std::filesystem;

constexpr auto kSameOwner = static_cast<uid_t>(-1);

[[noreturn]] void fail(std::string_view action, const fs::path& path, int cause = errno) {
  const std::string message = fmt::format("Cannot {} {}: {}.", action, path.string(),
                                          std::generic_category().message(cause));
  if (cause == ENOSPC || cause == EDQUOT || cause == EIO) throw std::runtime_error(message);
  throw std::invalid_argument(message);
}

struct stat status_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) fail("reach", path);
  return status;
}

bool path_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("create the folder", folder, error.value());
}

/// Gives `path` the group and permissions of the folder `model`. False if that fails, as on a file
/// system without permissions.
bool inherit_permissions(const fs::path& path, const fs::path& model) {
  const struct stat wanted = status_of(model);
  const struct stat own = status_of(path);
  mode_t mode = (wanted.st_mode & (S_IRWXG | S_IRWXO)) | S_IRWXU;
  if (own.st_gid != wanted.st_gid && ::chown(path.c_str(), kSameOwner, wanted.st_gid) != 0) {
    // We cannot set the folder's group, so give our own group only the rights of "other".
    mode = S_IRWXU | ((mode & S_IRWXO) << 3U) | (mode & S_IRWXO);
  }
  if (!S_ISDIR(own.st_mode)) {
    mode &= ~static_cast<mode_t>(S_IXUSR | S_IXGRP | S_IXOTH);
  } else if ((mode & S_IWGRP) != 0 || (wanted.st_mode & S_ISGID) != 0) {
    mode |= S_ISGID;  // Without setgid, a journal would get its creator's group.
  }
  return (own.st_mode & ALLPERMS) == mode || ::chmod(path.c_str(), mode) == 0;
}

/// An empty file is an empty database.
void create_database(const fs::path& file, const fs::path& model) {
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) {
    if (errno == EEXIST) return;
    fail("create", file);
  }
  ::close(descriptor);
  inherit_permissions(file, model);
}

}  // namespace

fs::path database_file(const fs::path& folder) { return folder / "bank.sqlite"; }

fs::path journal_file(const fs::path& database) { return database.string() + "-journal"; }

void create_bank_files(const fs::path& folder) {
  const fs::path file = database_file(folder);
  if (path_exists(file)) return;
  const fs::path root = fs::absolute(folder).parent_path();
  if (!path_exists(folder)) {
    make_folders(root);
    const HiddenFolder scratch{root};
    const fs::path staged = scratch.path() / "chip";
    make_folders(staged);
    create_database(database_file(staged), root);
    inherit_permissions(staged, root);
    // A folder that another process has just created is never empty, so this cannot replace it.
    if (::rename(staged.c_str(), folder.c_str()) == 0) return;
    if (const int cause = errno; !path_exists(folder)) fail("create the folder", folder, cause);
    if (path_exists(file)) return;
  }
  const HiddenFolder scratch{folder};
  create_database(database_file(scratch.path()), folder);
  if (::link(database_file(scratch.path()).c_str(), file.c_str()) != 0) {
    // Another process created the file first, or the file system has no hard links.
    create_database(file, folder);
  }
}

void check_writable(const fs::path& folder) {
  for (const fs::path& path : {database_file(folder), folder}) {
    if (::eaccess(path.c_str(), R_OK | W_OK) == 0 || errno == ENOENT) continue;
    throw std::invalid_argument(fmt::format(
        "Cannot write to the bank {}. Its owner can share it with `aoe bank init --shared`; "
        "or name another folder in TUNE_BANK_PATH.",
        path.string()));
  }
}

std::vector<fs::path> chip_folders(const fs::path& root) {
  std::error_code error;
  const fs::directory_iterator children{root, error};
  if (error) fail("read the folder", root, error.value());
  std::vector<fs::path> folders;
  for (const fs::path& child : children) {
    if (is_soc_version(child.filename().string()) && path_exists(database_file(child))) {
      folders.push_back(child);
    }
  }
  std::ranges::sort(folders);
  return folders;
}

void share_with_group(const fs::path& root) {
  make_folders(root);
  const mode_t mode = status_of(root).st_mode & ALLPERMS;
  const mode_t shared = mode | S_IRWXU | S_IRWXG | S_ISGID;
  if (mode != shared && ::chmod(root.c_str(), shared) != 0) fail("change the rights of", root);
  for (const fs::path& folder : chip_folders(root)) {
    for (const fs::path& path : {folder, database_file(folder)}) {
      if (!inherit_permissions(path, root)) fail("change the rights of", path);
    }
  }
}

HiddenFolder::HiddenFolder(const fs::path& parent) try
    : folder_(parent, support::TemporaryFolder::Parent::UserFolder) {
} catch (const std::system_error& error) {
  fail("write in", parent, error.code().value());
}

}  // namespace aoe::bank
