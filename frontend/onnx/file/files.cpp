#include "frontend/onnx/file/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

namespace fs = std::filesystem;

MappedFile map_file(const fs::path& path) {
  const auto unreadable = [](int error) {
    return std::invalid_argument("it cannot be read: " + std::generic_category().message(error));
  };
  // Opening a pipe would otherwise wait for its writer.
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) throw unreadable(errno);
  struct stat status{};
  const bool regular = ::fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  const std::int64_t bytes = regular ? status.st_size : 0;
  void* const memory =
      bytes > 0 ? ::mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0) : nullptr;
  const int error = errno;
  ::close(file);
  if (!regular) throw std::invalid_argument("it is not a regular file");
  if (memory == MAP_FAILED) throw unreadable(error);
  if (bytes == 0) return {};
  return {{static_cast<const char*>(memory), [=](const char*) { ::munmap(memory, bytes); }}, bytes};
}

// Also allow the folder of the model's real path: in a model hub's cache, the model and its data
// are both symbolic links into that folder.
ExternalFiles::ExternalFiles(const fs::path& model)
    : folder_(fs::canonical(fs::absolute(model).parent_path())),
      allowed_{folder_, fs::canonical(model).parent_path()} {}

const MappedFile& ExternalFiles::open(const std::string& location) {
  if (const auto found = mapped_.find(location); found != mapped_.end()) return found->second;
  const auto refuse = [&](std::string_view why) {
    return std::invalid_argument(fmt::format("its data is in {}, but {}", quote(location), why));
  };
  constexpr std::string_view kOutside = "that is outside the model's folder";
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string::npos)
    throw refuse("that is not a file name");
  if (relative.is_absolute() || *relative.begin() == "..") throw refuse(kOutside);
  std::error_code error;
  const fs::path real = fs::canonical(folder_ / relative, error);
  if (error) {
    throw refuse(fmt::format("that cannot be read: {}. Keep it beside the model", error.message()));
  }
  const auto holds = [&](const fs::path& folder) {
    return std::ranges::mismatch(folder, real).in1 == folder.end();
  };
  if (std::ranges::none_of(allowed_, holds)) throw refuse(kOutside);
  try {
    return mapped_.emplace(location, map_file(real)).first->second;
  } catch (const std::invalid_argument& cause) {
    throw refuse(cause.what());
  }
}

}  // namespace aoe::onnx
