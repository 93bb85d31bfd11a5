#include "runtime/device/nvrtc.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "runtime/device/drivers.h"
#include "support/installation.h"

namespace aoe::runtime {
namespace {

/// Where to look for NVRTC: the library path, the toolkit, and the wheels that PyTorch brings.
std::vector<std::filesystem::path> nvrtc_folders() {
  std::vector<std::filesystem::path> folders{"", "/usr/local/cuda/lib64"};
  for (const std::filesystem::path& packages : support::python_package_folders()) {
    for (const char* wheel : {"cu13", "cuda_nvrtc"}) {
      folders.push_back(packages / "nvidia" / wheel / "lib");
    }
  }
  return folders;
}

/// NVRTC's file names, newest first, but none that is newer than the driver, which could not load
/// its code.
std::vector<std::string> nvrtc_names() {
  constexpr int kNewest = 13;
  constexpr int kOldest = 12;
  const int driver = cuda_driver_release();
  const std::vector<std::filesystem::path> folders = nvrtc_folders();
  std::vector<std::string> names;
  for (int release = driver > 0 ? std::max(driver, kOldest) : kNewest; release >= kOldest;
       --release) {
    for (const std::filesystem::path& folder : folders) {
      names.push_back(folder / fmt::format("libnvrtc.so.{}", release));
    }
  }
  return names;
}

/// In ascending order.
std::vector<int> capabilities_of(const Nvrtc& compiler) {
  int count = 0;
  compiler.check(compiler.nvrtcGetNumSupportedArchs(&count));
  std::vector<int> capabilities(static_cast<std::size_t>(count));
  compiler.check(compiler.nvrtcGetSupportedArchs(capabilities.data()));
  return capabilities;
}

/// NVRTC opens its built-in functions by their bare file name, and pip's NVRTC 13 has no run path
/// that leads to its own folder. A library that is already loaded is found by that name.
void load_builtins(const Nvrtc& compiler) {
  Dl_info loaded{};
  if (::dladdr(reinterpret_cast<void*>(compiler.nvrtcVersion), &loaded) == 0) return;
  const auto [major, minor] = compiler.version();
  const std::filesystem::path file = std::filesystem::path(loaded.dli_fname).parent_path() /
                                     fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

Nvrtc find_nvrtc(int compute_capability) {
  const std::string advice =
      "Install a CUDA toolkit that is no newer than the driver, or add the folder of libnvrtc to "
      "LD_LIBRARY_PATH.";
  const std::vector<std::string> names = nvrtc_names();
  std::string unsuitable;
  for (const std::string& name : names) {
    if (::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) continue;
    Nvrtc compiler{SharedLibrary("NVRTC", {name}, advice)};
    const std::vector<int> capabilities = capabilities_of(compiler);
    if (std::ranges::count(capabilities, compute_capability) > 0) {
      load_builtins(compiler);
      return compiler;
    }
    if (!unsuitable.empty() || capabilities.empty()) continue;
    const auto [major, minor] = compiler.version();
    unsuitable = fmt::format(
        "NVRTC {}.{} cannot compile for sm_{}. Install {} NVRTC, with pip or a CUDA toolkit.",
        major, minor, compute_capability,
        compute_capability < capabilities.front() ? "an older" : "a newer");
  }
  if (!unsuitable.empty()) throw std::invalid_argument(unsuitable);
  return {SharedLibrary("NVRTC", names, advice)};  // This throws, with the loader's reason.
}

}  // namespace

void Nvrtc::check(int status) const {
  if (status != 0) throw std::runtime_error(fmt::format("NVRTC: {}", nvrtcGetErrorString(status)));
}

std::pair<int, int> Nvrtc::version() const {
  std::pair<int, int> found;
  check(nvrtcVersion(&found.first, &found.second));
  return found;
}

std::string Nvrtc::fetch(void* program, int (*size_of)(void*, std::size_t*),
                         int (*get)(void*, char*)) const {
  std::size_t size = 0;
  check(size_of(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

const Nvrtc& nvrtc_for(int compute_capability) {
  static std::mutex mutex;
  static std::map<int, Nvrtc> chosen;
  const std::scoped_lock lock(mutex);
  if (!chosen.contains(compute_capability)) {
    chosen.emplace(compute_capability, find_nvrtc(compute_capability));
  }
  return chosen.at(compute_capability);
}

}  // namespace aoe::runtime
