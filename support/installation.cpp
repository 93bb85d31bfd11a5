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

}  // namespace aoe::support
