#include "support/temporary_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

namespace aoe::support {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMarkerName = ".aoe-lock";
using HostName = std::array<char, 256>;

/// The marker file holds the host's name, as a network file system may not show one host the locks
/// of another.
HostName host_name() {
  HostName name{};
  ::gethostname(name.data(), name.size() - 1);
  return name;
}

/// Removes everything but the marker, so that after a kill the folder is still recognised as ours.
void remove_contents(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    if (it->path().filename() != kMarkerName) fs::remove_all(it->path(), error);
  }
}

/// Closes the marker before removing it: NFS keeps an open file, and so its folder could not be
/// removed.
void remove_folder(const fs::path& folder, int marker) {
  remove_contents(folder);
  if (marker >= 0) ::close(marker);
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

void remove_if_abandoned(const fs::path& folder) {
  struct stat status{};
  if (::lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != ::geteuid()) {
    return;
  }
  const int marker = ::open((folder / kMarkerName).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  if (marker < 0) return;
  // The owner writes the name only once it has the lock, so a new folder never looks abandoned.
  HostName host{};
  if (::pread(marker, host.data(), host.size(), 0) == std::ssize(host) && host == host_name() &&
      ::flock(marker, LOCK_EX | LOCK_NB) == 0) {
    remove_folder(folder, marker);
  } else {
    ::close(marker);
  }
}

}  // namespace

TemporaryFolder::TemporaryFolder(const fs::path& parent, Parent kind) {
  // TMPDIR can be large, and a process makes many folders there, so it is listed only once.
  static std::atomic<bool> tmpdir_listed{false};
  if (kind == Parent::UserFolder || !tmpdir_listed.exchange(true)) remove_abandoned_folders(parent);

  std::string name = (parent / (kind == Parent::Tmpdir ? "aoe-XXXXXX" : ".aoe-XXXXXX")).string();
  if (::mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category());
  path_ = name;
  marker_ = ::open((path_ / kMarkerName).c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const HostName host = host_name();
  // Without working locks the marker stays empty, and the folder is left alone by others.
  if (marker_ < 0 || (::flock(marker_, LOCK_EX | LOCK_NB) == 0 &&
                      ::write(marker_, host.data(), host.size()) < 0)) {
    const int cause = errno;
    remove_folder(path_, marker_);
    throw std::system_error(cause, std::generic_category());
  }
}

TemporaryFolder::~TemporaryFolder() { remove_folder(path_, marker_); }

void remove_abandoned_folders(const fs::path& parent) {
  std::error_code error;
  for (fs::directory_iterator it(parent, error), end; it != end; it.increment(error)) {
    const std::string name = it->path().filename().string();
    if (name.starts_with("aoe-") || name.starts_with(".aoe-")) remove_if_abandoned(it->path());
  }
}

}  // namespace aoe::support
