// A device through the CUDA driver API. It uses the primary context, as PyTorch does, so the two
// share memory and streams.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "runtime/device/compute_mode.h"
#include "runtime/device/cuda_api.h"
#include "runtime/device/drivers.h"
#include "runtime/device/shared_library.h"
#include "runtime/device/user_kernel.h"
#include "target/gpu_names.h"

namespace aoe::runtime {
namespace {

using CudaAddress = unsigned long long;

struct CudaDriver {
  explicit CudaDriver(const std::string& name)
      : library("the CUDA driver", {name.empty() ? "libcuda.so.1" : name},
                "Install NVIDIA's driver, or choose another --device_target.") {}

  [[nodiscard]] std::string error_name(int status) const {
    const char* name = nullptr;
    return cuGetErrorName(status, &name) == 0 ? name : fmt::format("error {}", status);
  }
  void check(int status, std::string_view doing) const {
    if (status == 0) return;
    throw std::runtime_error(fmt::format("CUDA failed to {}: {}", doing, error_name(status)));
  }

  /// Initialises the driver, and returns the number of devices.
  [[nodiscard]] int start() const {
    const int status = cuInit(0);
    if (status == cuda::kNoDevice) return 0;
    if (status != 0) {
      throw std::invalid_argument(fmt::format(
          "the CUDA driver does not start ({}). Check that nvidia-smi works.", error_name(status)));
    }
    int count = 0;
    check(cuDeviceGetCount(&count), "count its devices");
    return count;
  }
  [[nodiscard]] int device(int index) const {
    int found = 0;
    check(cuDeviceGet(&found, index), "find a device");
    return found;
  }

  SharedLibrary library;
  AOE_CUDA_FUNCTIONS(AOE_LIBRARY_FUNCTION)  // NOLINT(readability-identifier-naming)
};

target::Chip describe_cuda(const CudaDriver& driver, int index) {
  const int device = driver.device(index);
  const auto attribute = [&](int which) {
    int value = 0;
    driver.check(driver.cuDeviceGetAttribute(&value, which, device), "describe a device");
    return value;
  };
  std::array<char, 256> name{};
  driver.check(driver.cuDeviceGetName(name.data(), name.size() - 1, device), "name a device");
  std::size_t memory = 0;
  driver.check(driver.cuDeviceTotalMem_v2(&memory, device), "describe a device");
  const target::Gpu gpu{
      .name = name.data(),
      .compute_capability =
          attribute(cuda::kCapabilityMajor) * 10 + attribute(cuda::kCapabilityMinor),
      .warp_size = attribute(cuda::kWarpSize),
      .multiprocessors = attribute(cuda::kMultiprocessors),
      .threads_per_block = attribute(cuda::kThreadsPerBlock),
      .threads_per_multiprocessor = attribute(cuda::kThreadsPerMultiprocessor),
      .registers_per_multiprocessor = attribute(cuda::kRegistersPerMultiprocessor),
      .shared_bytes_per_block = attribute(cuda::kSharedPerBlock),
      .shared_bytes_per_multiprocessor = attribute(cuda::kSharedPerMultiprocessor),
      .memory_bytes = static_cast<std::int64_t>(memory),
      .index = index,
      .devices = driver.start()};
  return {.soc_version = target::soc_version_of(gpu),
          .l2_bytes = attribute(cuda::kL2Bytes),
          .gpu = gpu};
}

CudaAddress cuda_address(DevicePointer pointer) {
  return reinterpret_cast<CudaAddress>(pointer.base) + static_cast<CudaAddress>(pointer.offset);
}

/// A device's primary context. Memory, modules and events each keep it alive.
class CudaContext : public std::enable_shared_from_this<CudaContext> {
 public:
  CudaContext(int index, const std::string& library) : driver(library) {
    static_cast<void>(driver.start());
    device = driver.device(index);
    const int status = driver.cuDevicePrimaryCtxRetain(&handle_, device);
    if (status == cuda::kDeviceUnavailable) {
      throw std::runtime_error(
          fmt::format("CUDA device {} is in use, and its compute mode admits no further process. "
                      "See nvidia-smi, or choose another with --device.",
                      index));
    }
    driver.check(status, "open a device");
  }
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;
  ~CudaContext() { driver.cuDevicePrimaryCtxRelease_v2(device); }

  /// Calls the driver with this context current, and then restores the thread's previous context.
  template <typename Function, typename... Arguments>
  int attempt(Function* CudaDriver::* function, Arguments... arguments) const {
    if (const int status = driver.cuCtxPushCurrent_v2(handle_); status != 0) return status;
    const int status = (driver.*function)(arguments...);
    void* popped = nullptr;
    const int pop_status = driver.cuCtxPopCurrent_v2(&popped);
    return status != 0 ? status : pop_status;
  }
  template <typename... Arguments>
  void call(std::string_view doing, Arguments... arguments) const {
    driver.check(attempt(arguments...), doing);
  }
  /// A failure to release is ignored: it follows a crash that was already reported, or an exit.
  std::shared_ptr<void> own(void* handle, int (*CudaDriver::*release)(void*)) const {
    return {handle,
            [self = shared_from_this(), release](void* owned) { self->attempt(release, owned); }};
  }

  /// `cubin` is a string because the driver wants it aligned.
  [[nodiscard]] std::shared_ptr<void> load(const std::string& cubin) const {
    void* module = nullptr;
    call("load a kernel", &CudaDriver::cuModuleLoadData, &module, cubin.data());
    return own(module, &CudaDriver::cuModuleUnload);
  }

  double time_us(const std::function<void()>& enqueue, Stream stream) const {
    const std::shared_ptr<void> start = event();
    const std::shared_ptr<void> end = event();
    call("record an event", &CudaDriver::cuEventRecord, start.get(), stream.handle);
    enqueue();
    call("record an event", &CudaDriver::cuEventRecord, end.get(), stream.handle);
    call("finish its work", &CudaDriver::cuEventSynchronize, end.get());
    float ms = 0;
    call("read its clock", &CudaDriver::cuEventElapsedTime, &ms, start.get(), end.get());
    return 1e3 * ms;
  }

  CudaDriver driver;
  int device = 0;

 private:
  [[nodiscard]] std::shared_ptr<void> event() const {
    void* handle = nullptr;
    call("create an event", &CudaDriver::cuEventCreate, &handle, 0U);
    return own(handle, &CudaDriver::cuEventDestroy_v2);
  }

  void* handle_ = nullptr;
};

class CudaModule final : public Module {
 public:
  CudaModule(std::shared_ptr<const CudaContext> context, const Image& image)
      : context_(std::move(context)),
        stages_(image.launch.stages),
        module_(context_->load(std::string{image.code})) {
    for (const Launch::Stage& stage : stages_) {
      void*& function = functions_.emplace_back();
      context_->call("find a kernel's stage", &CudaDriver::cuModuleGetFunction, &function,
                     module_.get(), stage.name.c_str());
      // A kernel must opt in to more than 48 KB of shared memory.
      context_->call("reserve shared memory", &CudaDriver::cuFuncSetAttribute, function,
                     cuda::kMostDynamicShared, static_cast<int>(stage.block_bytes));
    }
  }

  void enqueue(std::size_t index, std::span<const DevicePointer> pointers,
               std::span<const float> scalars, Stream stream) override {
    std::vector<CudaAddress> addresses(pointers.size());
    std::ranges::transform(pointers, addresses.begin(), cuda_address);
    std::vector<void*> arguments;
    arguments.reserve(pointers.size() + scalars.size());
    for (CudaAddress& address : addresses) arguments.push_back(&address);
    for (const float& scalar : scalars) arguments.push_back(const_cast<float*>(&scalar));
    const Launch::Stage& stage = stages_[index];
    context_->call(
        "launch a kernel", &CudaDriver::cuLaunchKernel, functions_[index],
        static_cast<unsigned>(stage.blocks), 1U, 1U, static_cast<unsigned>(stage.threads), 1U, 1U,
        static_cast<unsigned>(stage.block_bytes), stream.handle, arguments.data(), nullptr);
  }

 private:
  std::shared_ptr<const CudaContext> context_;
  std::vector<Launch::Stage> stages_;
  std::shared_ptr<void> module_;
  std::vector<void*> functions_;
};

class CudaUserKernel final : public UserKernel {
 public:
  CudaUserKernel(std::shared_ptr<const CudaContext> context, const UserCode& code)
      : context_(std::move(context)), module_(context_->load(code.code)) {
    context_->call("find " + code.name, &CudaDriver::cuModuleGetFunction, &function_, module_.get(),
                   code.name.c_str());
  }

  void set_variable(const std::string& name, std::string_view bytes) override {
    CudaAddress address = 0;
    std::size_t room = 0;
    context_->call("find " + name, &CudaDriver::cuModuleGetGlobal_v2, &address, &room,
                   module_.get(), name.c_str());
    if (bytes.size() > room) {
      throw std::runtime_error(
          fmt::format("{} has {} bytes, and cannot take {}", name, room, bytes.size()));
    }
    context_->call("copy to the device", &CudaDriver::cuMemcpyHtoDAsync_v2, address,
                   bytes.data(),  // NOLINT(bugprone-suspicious-stringview-data-usage)
                   bytes.size(), nullptr);
    context_->call("finish its work", &CudaDriver::cuStreamSynchronize, nullptr);
  }

  double run_us(const Grid& grid, std::span<const KernelArgument> arguments) override {
    std::vector<CudaAddress> addresses(arguments.size());
    std::vector<void*> places;
    std::int64_t shared_bytes = 0;
    for (const KernelArgument& argument : arguments) {
      if (const auto* memory = std::get_if<DeviceMemory>(&argument)) {
        addresses[places.size()] = cuda_address(memory->pointer());
        places.push_back(&addresses[places.size()]);
      } else if (const auto* scalar = std::get_if<std::string>(&argument)) {
        places.push_back(const_cast<char*>(scalar->data()));
      } else {
        shared_bytes += std::get<LocalBytes>(argument).count;
      }
    }
    if (shared_bytes > 0) {
      context_->call("reserve shared memory", &CudaDriver::cuFuncSetAttribute, function_,
                     cuda::kMostDynamicShared, static_cast<int>(shared_bytes));
    }
    const auto narrow = [](std::int64_t count) { return static_cast<unsigned>(count); };
    const auto launch = [&] {
      context_->call("launch a kernel", &CudaDriver::cuLaunchKernel, function_,
                     narrow(grid.blocks[0]), narrow(grid.blocks[1]), narrow(grid.blocks[2]),
                     narrow(grid.threads[0]), narrow(grid.threads[1]), narrow(grid.threads[2]),
                     narrow(shared_bytes), nullptr, places.data(), nullptr);
    };
    return context_->time_us(launch, {});
  }

 private:
  std::shared_ptr<const CudaContext> context_;
  std::shared_ptr<void> module_;
  void* function_ = nullptr;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const std::string& library)
      : context_(std::make_shared<CudaContext>(index, library)),
        chip_(describe_cuda(context_->driver, index)) {}

  [[nodiscard]] const target::Chip& chip() const override { return chip_; }

  DeviceMemory allocate(std::int64_t bytes) override {
    CudaAddress address = 0;
    context_->call(fmt::format("allocate {} bytes", bytes), &CudaDriver::cuMemAlloc_v2, &address,
                   std::max<std::int64_t>(bytes, 1));
    const auto release = [context = context_, address](void*) {
      context->attempt(&CudaDriver::cuMemFree_v2, address);
    };
    return {{reinterpret_cast<void*>(address), release}, bytes};
  }

  void upload(DevicePointer to, const void* from, std::int64_t bytes, Stream stream) override {
    context_->call("copy to the device", &CudaDriver::cuMemcpyHtoDAsync_v2, cuda_address(to), from,
                   bytes, stream.handle);
    wait(stream);
  }
  void download(void* to, DevicePointer from, std::int64_t bytes, Stream stream) override {
    context_->call("copy from the device", &CudaDriver::cuMemcpyDtoHAsync_v2, to,
                   cuda_address(from), bytes, stream.handle);
    wait(stream);
  }
  void copy(DevicePointer to, DevicePointer from, std::int64_t bytes, Stream stream) override {
    context_->call("copy within the device", &CudaDriver::cuMemcpyDtoDAsync_v2, cuda_address(to),
                   cuda_address(from), bytes, stream.handle);
  }
  void fill(DevicePointer to, std::byte value, std::int64_t bytes, Stream stream) override {
    context_->call("fill memory", &CudaDriver::cuMemsetD8Async, cuda_address(to),
                   static_cast<unsigned char>(value), bytes, stream.handle);
  }
  void wait(Stream stream) override {
    context_->call("finish its work", &CudaDriver::cuStreamSynchronize, stream.handle);
  }

  std::unique_ptr<Module> load(const Image& image) override {
    return std::make_unique<CudaModule>(context_, image);
  }
  std::unique_ptr<UserKernel> load(const UserCode& code) override {
    return std::make_unique<CudaUserKernel>(context_, code);
  }

  double time_us(const std::function<void()>& enqueue, Stream stream) override {
    return context_->time_us(enqueue, stream);
  }

 private:
  std::shared_ptr<const CudaContext> context_;
  target::Chip chip_;
};

}  // namespace

std::vector<target::Chip> list_cuda_devices(const std::string& library) {
  const CudaDriver driver{library};
  std::vector<target::Chip> chips(static_cast<std::size_t>(driver.start()));
  int index = 0;
  for (target::Chip& chip : chips) chip = describe_cuda(driver, index++);
  return chips;
}

std::shared_ptr<Device> open_cuda_device(int index, const std::string& library) {
  return std::make_shared<CudaDevice>(index, library);
}

bool admits_one_process(const target::Chip& chip) {
  if (!chip.gpu || chip.gpu->api != target::GpuApi::Cuda || chip.gpu->devices == 0) return false;
  const CudaDriver driver{""};
  static_cast<void>(driver.start());
  int mode = 0;
  const int device = driver.device(chip.gpu->index);
  driver.check(driver.cuDeviceGetAttribute(&mode, cuda::kComputeMode, device), "describe a device");
  return mode == cuda::kExclusiveProcess;
}

int cuda_driver_release() {
  try {
    int version = 0;
    return CudaDriver{""}.cuDriverGetVersion(&version) == 0 ? version / 1000 : 0;
  } catch (const std::invalid_argument&) {
    return 0;
  }
}

}  // namespace aoe::runtime
