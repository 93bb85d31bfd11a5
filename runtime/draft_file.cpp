#include "runtime/draft_file.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>
#include <random>
#include <stdexcept>
#include <system_error>

namespace aoe::runtime {

DraftFile::DraftFile(std::filesystem::path path) : path_(std::move(path)) {
  const std::filesystem::path folder = std::filesystem::absolute(path_).parent_path();
  std::random_device random;
  hidden_ = folder / fmt::format(".aoe-{:08x}{:08x}", random(), random());
  // A file without a name gets one only through /proc.
  if (::access("/proc/self/fd", X_OK) == 0) {
    file_ = Descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  }
  if (file_) return;
  file_ = Descriptor(::open(hidden_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
  if (!file_) fail();
  named_ = true;
}

DraftFile::~DraftFile() {
  if (named_) ::unlink(hidden_.c_str());
}

void DraftFile::append(std::string_view bytes) {
  if (!file_.write(bytes)) fail();
}

void DraftFile::publish() {
  if (::fsync(file_.number()) != 0 && errno != EINVAL) fail();
  if (!named_) {
    const std::string self = fmt::format("/proc/self/fd/{}", file_.number());
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, hidden_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail();
    named_ = true;
  }
  if (::rename(hidden_.c_str(), path_.c_str()) != 0) fail();
  named_ = false;
}

void DraftFile::fail() const {
  const std::string cause = std::generic_category().message(errno);
  throw std::runtime_error(fmt::format("cannot write {}: {}.", path_.string(), cause));
}

}  // namespace aoe::runtime
