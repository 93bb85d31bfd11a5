#include "support/atomic_file.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>
#include <system_error>

namespace aoe::support {

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  const std::filesystem::path folder = std::filesystem::absolute(path_).parent_path();
  // An O_TMPFILE file can be given a name only through /proc.
  if (::access("/proc/self/fd", X_OK) == 0) {
    file_ = Descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  }
  if (file_) return;
  file_ = Descriptor(::open(hidden_path().c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
  if (!file_) fail();
}

void AtomicFile::append(std::string_view bytes) {
  if (!file_.write(bytes)) fail();
}

void AtomicFile::commit() {
  if (::fsync(file_.number()) != 0 && errno != EINVAL) fail();
  const bool named = hidden_.has_value();
  const std::filesystem::path hidden = hidden_path();
  if (!named) {
    const std::string self = fmt::format("/proc/self/fd/{}", file_.number());
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, hidden.c_str(), AT_SYMLINK_FOLLOW) != 0) fail();
  }
  if (::rename(hidden.c_str(), path_.c_str()) != 0) fail();
  hidden_.reset();
}

std::filesystem::path AtomicFile::hidden_path() {
  try {
    if (!hidden_) {
      hidden_.emplace(std::filesystem::absolute(path_).parent_path(),
                      support::TemporaryFolder::Parent::UserFolder);
    }
    return hidden_->path() / "partial";
  } catch (const std::system_error& error) {
    fail(error.code().value());
  }
}

void AtomicFile::fail(int cause) const {
  throw std::runtime_error(
      fmt::format("cannot write {}: {}.", path_.string(), std::generic_category().message(cause)));
}

}  // namespace aoe::support
