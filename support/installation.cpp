#include "support/installation.h"

#include <dlfcn.h>
#include <link.h>

#include <system_error>

namespace aoe::support {
namespace {

/// The file that this code was loaded from.
std::filesystem::path own_binary() {
  static const char kAnchor = 0;
  Dl_info info{};
  link_map* object = nullptr;
  ::dladdr1(&kAnchor, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool library = object != nullptr && *object->l_name != '\0';
  std::error_code ignored;
  return std::filesystem::canonical(library ? object->l_name : "/proc/self/exe", ignored);
}

}  // namespace

std::filesystem::path find_shipped(const std::filesystem::path& relative) {
  // Enough to get from lib/python3.N/site-packages/aoe up to the installation's prefix.
  constexpr int kFolders = 5;
  std::filesystem::path folder = own_binary();
  for (int level = 0; level < kFolders && folder.has_relative_path(); ++level) {
    folder = folder.parent_path();
    std::error_code ignored;
    if (std::filesystem::exists(folder / relative, ignored)) return folder / relative;
  }
  return {};
}

std::vector<std::filesystem::path> python_package_folders() {
  std::vector<std::filesystem::path> found;
  if (const auto own = find_shipped("aoe/_launch.py"); !own.empty()) {
    found.push_back(own.parent_path().parent_path());
  }
  std::vector<std::filesystem::path> libraries{find_shipped("lib")};
  if (const auto build = find_shipped("CMakeCache.txt").parent_path(); !build.empty()) {
    libraries.push_back(build.parent_path() / ".venv/lib");
  }
  for (const std::filesystem::path& lib : libraries) {
    std::error_code error;
    for (std::filesystem::directory_iterator python(lib, error), end; python != end;
         python.increment(error)) {
      if (!python->path().filename().string().starts_with("python3")) continue;
      found.push_back(python->path() / "site-packages");
    }
  }
  return found;
}

}  // namespace aoe::support
