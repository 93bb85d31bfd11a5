// The functions of libcuda that AOE calls, for two H100s. With MOCK_CUDA_SMALL set, each has one
// multiprocessor and little L2, so that a tuning run can afford their peak kernel and flushes.
// MOCK_CUDA_EXCLUSIVE names a file whose lock stands for the compute mode EXCLUSIVE_PROCESS. Each
// refused process adds a line to it.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <type_traits>
#include <vector>

#include "runtime/device/cuda_api.h"
#include "tests/mock_cuda/mock.h"

namespace {

using Address = unsigned long long;
using aoe::mock::driver;
namespace cuda = aoe::runtime::cuda;

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kInvalidImage = 200;
constexpr int kInvalidContext = 201;
constexpr int kNotFound = 500;
constexpr int kLaunchFailed = 719;
constexpr int kMostShared = 227 << 10;

struct Function {
  void (*stage)(void**) = nullptr;
  unsigned allowed_shared = 48 << 10;
};
struct LoadedModule {
  void* library = nullptr;
  std::map<std::string, Function> functions;
  std::vector<Address> variables;
};

std::map<Address, std::size_t> allocations;
float clock_ms = 0;

int injected(const char* name) { return driver().failing == name ? driver().failure : 0; }

/// Runs `body`, which gives the status, unless the call must fail.
template <typename Body>
int in_context(const char* name, const Body& body) {
  if (injected(name) != 0) return injected(name);
  return driver().pushed_contexts > 0 ? body() : kInvalidContext;
}

/// Null unless all of it lies in one allocation.
char* host_address(Address address, std::size_t bytes) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  --found;
  return address + bytes <= found->first + found->second ? reinterpret_cast<char*>(address)
                                                         : nullptr;
}

int transfer(const char* name, void* to, const void* from, std::size_t bytes, void* stream) {
  return in_context(name, [&] {
    if (to == nullptr || from == nullptr) return kInvalidValue;
    driver().last_stream = stream;
    std::memcpy(to, from, bytes);
    return 0;
  });
}

int counted(int change) {
  driver().live_objects += change;
  return 0;
}

int retained_contexts = 0;
int exclusive_lock = -1;

bool take_exclusive_lock() {
  const char* file = std::getenv("MOCK_CUDA_EXCLUSIVE");
  if (file == nullptr) return true;
  if (exclusive_lock < 0)
    exclusive_lock = open(file, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (flock(exclusive_lock, LOCK_EX | LOCK_NB) == 0) return true;
  dprintf(exclusive_lock, "refused\n");
  return false;
}

int finished(const char* name) {
  return in_context(name, [] { return driver().crash.empty() ? 0 : kLaunchFailed; });
}

const auto kPage = static_cast<std::size_t>(getpagesize());
std::size_t whole_pages(std::size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

/// Like a cubin, the image is an ELF file, and its section headers come last.
void* load_library(const void* image) {
  if (std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) != 0) return nullptr;
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  const auto bytes = static_cast<ssize_t>(header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr));
  std::string path = std::filesystem::temp_directory_path() / "mock-cuda-XXXXXX";
  const int file = mkstemp(path.data());
  const bool written = write(file, image, bytes) == bytes;
  close(file);
  void* library = written ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  unlink(path.c_str());
  return library;
}

}  // namespace

aoe::mock::Driver& aoe::mock::driver() {
  static Driver state;
  return state;
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

#define AOE_DECLARE(result, name, ...) result name(__VA_ARGS__);
AOE_CUDA_FUNCTIONS(AOE_DECLARE)

/// For tests in Python.
void* mock_last_stream() { return driver().last_stream; }
int mock_live_objects() { return driver().live_objects; }

int cuInit(unsigned /*flags*/) { return injected(__func__); }
int cuGetErrorName(int status, const char** name) {
  *name = status == kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_LAUNCH_FAILED";
  return status == kOutOfMemory || status == kLaunchFailed ? 0 : kInvalidValue;
}
int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}
int cuDeviceGetCount(int* count) {
  *count = 2;
  return injected(__func__);
}
int cuDeviceGet(int* device, int index) {
  *device = index;
  return injected(__func__);
}
int cuDeviceGetName(char* name, int size, int device) {
  std::snprintf(name, size, "NVIDIA H100 %s", device == 0 ? "80GB HBM3" : "PCIe");
  return injected(__func__);
}
int cuDeviceGetAttribute(int* value, int which, int device) {
  const bool exclusive = std::getenv("MOCK_CUDA_EXCLUSIVE") != nullptr;
  const std::map<int, int> values{{cuda::kComputeMode, exclusive ? cuda::kExclusiveProcess : 0},
                                  {cuda::kThreadsPerBlock, 1024},
                                  {cuda::kWarpSize, 32},
                                  {cuda::kMultiprocessors, device == 0 ? 132 : 114},
                                  {cuda::kL2Bytes, 50 << 20},
                                  {cuda::kThreadsPerMultiprocessor, 2048},
                                  {cuda::kCapabilityMajor, 9},
                                  {cuda::kCapabilityMinor, 0},
                                  {cuda::kSharedPerMultiprocessor, 228 << 10},
                                  {cuda::kRegistersPerMultiprocessor, 65536},
                                  {cuda::kSharedPerBlock, kMostShared}};
  *value = values.at(which);
  if (std::getenv("MOCK_CUDA_SMALL") != nullptr) {
    if (which == cuda::kMultiprocessors) *value = 1;
    if (which == cuda::kL2Bytes) *value = 4096;
  }
  return injected(__func__);
}
int cuDeviceTotalMem_v2(std::size_t* bytes, int /*device*/) {
  *bytes = std::size_t{80} << 30;
  return injected(__func__);
}
int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &allocations;
  if (injected(__func__) != 0) return injected(__func__);
  if (!take_exclusive_lock()) return cuda::kDeviceUnavailable;
  ++retained_contexts;
  return counted(1);
}
int cuDevicePrimaryCtxRelease_v2(int /*device*/) {
  if (--retained_contexts == 0 && exclusive_lock >= 0) flock(exclusive_lock, LOCK_UN);
  return counted(-1);
}
int cuCtxPushCurrent_v2(void* context) {
  if (injected(__func__) != 0) return injected(__func__);
  ++driver().pushed_contexts;
  return context == &allocations ? 0 : kInvalidContext;
}
int cuCtxPopCurrent_v2(void** /*context*/) {
  return driver().pushed_contexts-- > 0 ? 0 : kInvalidContext;
}

// An allocation ends within 16 bytes of a page that cannot be touched.
int cuMemAlloc_v2(Address* address, std::size_t bytes) {
  return in_context(__func__, [&] {
    if (bytes == 0) return kInvalidValue;
    if (bytes > std::size_t{80} << 30) return kOutOfMemory;
    const std::size_t mapped = whole_pages(bytes);
    auto* pages = static_cast<char*>(mmap(nullptr, mapped + kPage, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    mprotect(pages + mapped, kPage, PROT_NONE);
    *address = reinterpret_cast<Address>(pages + (mapped - bytes) / 16 * 16);
    allocations[*address] = bytes;
    return counted(1);
  });
}
int cuMemFree_v2(Address address) {
  return in_context(__func__, [&] {
    munmap(reinterpret_cast<void*>(address / kPage * kPage),
           whole_pages(allocations.at(address)) + kPage);
    allocations.erase(address);
    return counted(-1);
  });
}
int cuMemcpyHtoDAsync_v2(Address to, const void* from, std::size_t bytes, void* stream) {
  return transfer(__func__, host_address(to, bytes), from, bytes, stream);
}
int cuMemcpyDtoHAsync_v2(void* to, Address from, std::size_t bytes, void* stream) {
  return transfer(__func__, to, host_address(from, bytes), bytes, stream);
}
int cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t bytes, void* stream) {
  return transfer(__func__, host_address(to, bytes), host_address(from, bytes), bytes, stream);
}
int cuMemsetD8Async(Address to, unsigned char value, std::size_t bytes, void* stream) {
  return in_context(__func__, [&] {
    char* place = host_address(to, bytes);
    if (place == nullptr) return kInvalidValue;
    driver().last_stream = stream;
    driver().filled_bytes = bytes;
    std::memset(place, value, bytes);
    return 0;
  });
}

int cuModuleLoadData(void** module, const void* image) {
  return in_context(__func__, [&] {
    void* library = load_library(image);
    if (library == nullptr) return kInvalidImage;
    *module = new LoadedModule{library};
    return counted(1);
  });
}
int cuModuleUnload(void* module) {
  return in_context(__func__, [&] {
    for (const Address variable : static_cast<LoadedModule*>(module)->variables) {
      allocations.erase(variable);
    }
    dlclose(static_cast<LoadedModule*>(module)->library);
    delete static_cast<LoadedModule*>(module);
    return counted(-1);
  });
}
int cuModuleGetFunction(void** function, void* module, const char* name) {
  return in_context(__func__, [&] {
    LoadedModule& loaded = *static_cast<LoadedModule*>(module);
    void* stage = dlsym(loaded.library, (std::string{name} + "_packed").c_str());
    *function = &(loaded.functions[name] = {reinterpret_cast<void (*)(void**)>(stage)});
    return stage != nullptr ? 0 : kNotFound;
  });
}
int cuModuleGetGlobal_v2(Address* address, std::size_t* bytes, void* module, const char* name) {
  return in_context(__func__, [&] {
    LoadedModule& loaded = *static_cast<LoadedModule*>(module);
    const auto* variable = static_cast<const std::size_t*>(dlsym(loaded.library, name));
    if (variable == nullptr) return kNotFound;
    *address = loaded.variables.emplace_back(variable[0]);
    *bytes = allocations[*address] = variable[1];
    return 0;
  });
}
int cuFuncSetAttribute(void* function, int which, int value) {
  return in_context(__func__, [&] {
    if (which != cuda::kMostDynamicShared || value > kMostShared) return kInvalidValue;
    static_cast<Function*>(function)->allowed_shared = value;
    return 0;
  });
}
int cuLaunchKernel(void* function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                   unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                   void* stream, void** arguments, void** extra) {
  return in_context(__func__, [&] {
    const Function& launched = *static_cast<Function*>(function);
    if (threads * block_y * block_z > 1024 || extra != nullptr ||
        shared > launched.allowed_shared) {
      return kInvalidValue;
    }
    driver().last_stream = stream;
    driver().crash += aoe::mock::run_grid(launched.stage, arguments, {blocks, grid_y, grid_z},
                                          {threads, block_y, block_z}, shared);
    clock_ms += aoe::mock::kLaunchMs;
    return 0;
  });
}

int cuStreamSynchronize(void* /*stream*/) { return finished(__func__); }
int cuEventSynchronize(void* /*event*/) { return finished(__func__); }
int cuEventCreate(void** event, unsigned /*flags*/) {
  return in_context(__func__, [&] {
    *event = new float{};
    return counted(1);
  });
}
int cuEventRecord(void* event, void* /*stream*/) {
  *static_cast<float*>(event) = clock_ms;
  return in_context(__func__, [] { return 0; });
}
int cuEventElapsedTime(float* ms, void* start, void* end) {
  *ms = *static_cast<float*>(end) - *static_cast<float*>(start);
  return in_context(__func__, [] { return 0; });
}
int cuEventDestroy_v2(void* event) {
  delete static_cast<float*>(event);
  return in_context(__func__, [] { return counted(-1); });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
