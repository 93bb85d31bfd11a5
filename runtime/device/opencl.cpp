// A device through OpenCL 1.2.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "runtime/device/drivers.h"
#include "runtime/device/opencl_api.h"
#include "runtime/device/shared_library.h"
#include "target/gpu_names.h"

namespace aoe::runtime {
namespace {

void check_opencl(int status, std::string_view doing) {
  if (status == 0) return;
  std::string_view name = "error";
#define AOE_NAME_STATUS(ours, theirs, value) \
  if (status == opencl::ours) name = #theirs;
  AOE_OPENCL_CONSTANTS(AOE_NAME_STATUS)
#undef AOE_NAME_STATUS
  throw std::runtime_error(fmt::format("OpenCL failed to {}: {} ({})", doing, name, status));
}

/// Calls one of the functions that return a handle, and take the status last.
template <typename Create, typename... Arguments>
std::shared_ptr<void> create_opencl(std::string_view doing, int (*release)(void*), Create* create,
                                    Arguments... arguments) {
  int status = 0;
  void* handle = create(arguments..., &status);
  check_opencl(status, doing);
  return {handle, release};
}

/// Calls one of the functions that are asked for a text's size, and then for the text.
template <typename Ask, typename... Arguments>
std::string opencl_text(Ask* ask, Arguments... arguments) {
  std::size_t size = 0;
  check_opencl(ask(arguments..., 0, nullptr, &size), "give a text");
  std::string text(size, '\0');
  check_opencl(ask(arguments..., size, text.data(), nullptr), "give a text");
  std::erase(text, '\0');
  return text;
}

struct OpenClDriver {
  explicit OpenClDriver(const std::string& name)
      : library("OpenCL", {name.empty() ? "libOpenCL.so.1" : name},
                "Install ocl-icd-libopencl1 and your GPU's OpenCL driver, or pocl-opencl-icd to "
                "run on the CPU.") {}

  /// GPUs come first, so that device 0 is the one that a user would mean.
  [[nodiscard]] std::vector<void*> devices() const {
    constexpr unsigned kMost = 64;
    std::array<void*, kMost> platforms{};
    unsigned count = 0;
    const int status = clGetPlatformIDs(kMost, platforms.data(), &count);
    if (status == opencl::kPlatformNotFound) return {};
    check_opencl(status, "list its platforms");
    std::vector<void*> all;
    for (const int type : {opencl::kGpu, opencl::kAccelerator, opencl::kCpu}) {
      for (void* platform : std::span{platforms}.first(std::min(count, kMost))) {
        std::array<void*, kMost> ids{};
        unsigned found = 0;
        const int listed = clGetDeviceIDs(platform, type, kMost, ids.data(), &found);
        if (listed == opencl::kDeviceNotFound) continue;
        check_opencl(listed, "list its devices");
        for (void* id : std::span{ids}.first(std::min(found, kMost))) {
          if (std::ranges::count(all, id) == 0) all.push_back(id);
        }
      }
    }
    return all;
  }

  template <typename Number>
  std::int64_t number(void* device, int which) const {
    Number value{};
    check_opencl(clGetDeviceInfo(device, which, sizeof value, &value, nullptr),
                 "describe a device");
    return static_cast<std::int64_t>(value);
  }

  [[nodiscard]] target::Chip describe(const std::vector<void*>& all, int index) const {
    void* device = all.at(static_cast<std::size_t>(index));
    target::Gpu gpu{.api = target::GpuApi::OpenCl,
                    .name = opencl_text(clGetDeviceInfo, device, opencl::kName),
                    .is_cpu = (number<std::uint64_t>(device, opencl::kType) & opencl::kCpu) != 0,
                    .multiprocessors = number<unsigned>(device, opencl::kComputeUnits),
                    .shared_bytes_per_block = number<std::uint64_t>(device, opencl::kLocalBytes),
                    .memory_bytes = number<std::uint64_t>(device, opencl::kGlobalBytes),
                    .index = index,
                    .devices = static_cast<int>(all.size())};
    gpu.threads_per_block =
        std::min(gpu.threads_per_block, number<std::size_t>(device, opencl::kWorkGroupSize));
    gpu.shared_bytes_per_multiprocessor = gpu.shared_bytes_per_block;
    return {.soc_version = target::soc_version_of(gpu),
            .l2_bytes = number<std::uint64_t>(device, opencl::kCacheBytes),
            .gpu = gpu};
  }

  SharedLibrary library;
  AOE_OPENCL_FUNCTIONS(AOE_LIBRARY_FUNCTION)  // NOLINT(readability-identifier-naming)
};

/// OpenCL's objects keep alive those that they were made from.
struct OpenClQueue {
  OpenClDriver driver;
  void* device = nullptr;
  std::shared_ptr<void> context;
  std::shared_ptr<void> own_queue;

  void* operator()(Stream stream) const {
    return stream.handle != nullptr ? stream.handle : own_queue.get();
  }
};

class OpenClModule final : public Module {
 public:
  OpenClModule(OpenClQueue queue, const Image& image)
      : queue_(std::move(queue)), stages_(image.launch.stages) {
    const OpenClDriver& cl = queue_.driver;
    const char* text = image.code.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
    const std::size_t size = image.code.size();
    const std::shared_ptr<void> program =
        create_opencl("read a kernel", cl.clReleaseProgram, cl.clCreateProgramWithSource,
                      queue_.context.get(), 1U, &text, &size);
    if (cl.clBuildProgram(program.get(), 1, &queue_.device, "-w", nullptr, nullptr) != 0) {
      throw std::runtime_error(
          "OpenCL failed to compile a kernel: " +
          opencl_text(cl.clGetProgramBuildInfo, program.get(), queue_.device, opencl::kBuildLog));
    }
    for (const Launch::Stage& stage : stages_) {
      kernels_.push_back(create_opencl("find a kernel's stage", cl.clReleaseKernel,
                                       cl.clCreateKernel, program.get(), stage.name.c_str()));
    }
  }

  void enqueue(std::size_t index, std::span<const DevicePointer> pointers,
               std::span<const float> scalars, Stream stream) override {
    // A kernel holds its arguments from when they are set until it is enqueued.
    const std::scoped_lock lock{mutex_};
    void* kernel = kernels_[index].get();
    unsigned position = 0;
    const auto pass = [&](const auto& value) {
      check_opencl(queue_.driver.clSetKernelArg(kernel, position++, sizeof value,
                                                static_cast<const void*>(&value)),
                   "pass an argument");
    };
    for (const DevicePointer& pointer : pointers) {
      pass(pointer.base);
      pass(pointer.offset);
    }
    for (const float scalar : scalars) pass(scalar);
    const auto threads = static_cast<std::size_t>(stages_[index].threads);
    const std::size_t all = threads * static_cast<std::size_t>(stages_[index].blocks);
    check_opencl(queue_.driver.clEnqueueNDRangeKernel(queue_(stream), kernel, 1, nullptr, &all,
                                                      &threads, 0, nullptr, nullptr),
                 "launch a kernel");
  }

 private:
  OpenClQueue queue_;
  std::vector<Launch::Stage> stages_;
  std::vector<std::shared_ptr<void>> kernels_;
  std::mutex mutex_;
};

class OpenClDevice final : public Device {
 public:
  OpenClDevice(int index, const std::string& library) : queue_{OpenClDriver{library}} {
    const std::vector<void*> all = cl().devices();
    chip_ = cl().describe(all, index);
    queue_.device = all[static_cast<std::size_t>(index)];
    queue_.context = create_opencl("open a device", cl().clReleaseContext, cl().clCreateContext,
                                   nullptr, 1U, &queue_.device, nullptr, nullptr);
    queue_.own_queue =
        create_opencl("open a queue", cl().clReleaseCommandQueue, cl().clCreateCommandQueue,
                      queue_.context.get(), queue_.device, opencl::kProfiling);
  }

  [[nodiscard]] const target::Chip& chip() const override { return chip_; }

  DeviceMemory allocate(std::int64_t bytes) override {
    return {create_opencl(fmt::format("allocate {} bytes", bytes), cl().clReleaseMemObject,
                          cl().clCreateBuffer, queue_.context.get(), opencl::kReadWrite,
                          std::max<std::int64_t>(bytes, 1), nullptr),
            bytes};
  }

  // OpenCL refuses to move 0 bytes.
  void upload(DevicePointer to, const void* from, std::int64_t bytes, Stream stream) override {
    if (bytes > 0) {
      submit("copy to the device", cl().clEnqueueWriteBuffer, stream, to.base, 1U, to.offset, bytes,
             from);
    }
    wait(stream);
  }
  void download(void* to, DevicePointer from, std::int64_t bytes, Stream stream) override {
    if (bytes > 0) {
      submit("copy from the device", cl().clEnqueueReadBuffer, stream, from.base, 1U, from.offset,
             bytes, to);
    }
    wait(stream);
  }
  void copy(DevicePointer to, DevicePointer from, std::int64_t bytes, Stream stream) override {
    if (bytes == 0) return;
    submit("copy within the device", cl().clEnqueueCopyBuffer, stream, from.base, to.base,
           from.offset, to.offset, bytes);
  }
  void fill(DevicePointer to, std::byte value, std::int64_t bytes, Stream stream) override {
    if (bytes == 0) return;
    std::array<std::byte, 16> pattern{};
    pattern.fill(value);
    const std::size_t width = (to.offset | bytes) % std::ssize(pattern) == 0 ? pattern.size() : 1;
    submit("fill memory", cl().clEnqueueFillBuffer, stream, to.base, pattern.data(), width,
           to.offset, bytes);
  }
  void wait(Stream stream) override {
    check_opencl(cl().clFinish(queue_(stream)), "finish its work");
  }

  std::unique_ptr<Module> load(const Image& image) override {
    return std::make_unique<OpenClModule>(queue_, image);
  }

  double time_us(const std::function<void()>& enqueue, Stream stream) override {
    const std::shared_ptr<void> start = mark(stream);
    enqueue();
    const std::shared_ptr<void> end = mark(stream);
    wait(stream);
    return 1e-3 * static_cast<double>(reached_ns(end.get()) - reached_ns(start.get()));
  }

 private:
  [[nodiscard]] const OpenClDriver& cl() const { return queue_.driver; }

  template <typename Enqueue, typename... Arguments>
  void submit(std::string_view doing, Enqueue* enqueue, Stream stream, Arguments... arguments) {
    check_opencl(enqueue(queue_(stream), arguments..., 0, nullptr, nullptr), doing);
  }

  [[nodiscard]] std::shared_ptr<void> mark(Stream stream) const {
    void* event = nullptr;
    check_opencl(cl().clEnqueueMarkerWithWaitList(queue_(stream), 0, nullptr, &event),
                 "record an event");
    return {event, cl().clReleaseEvent};
  }

  std::int64_t reached_ns(void* event) const {
    std::int64_t ns = 0;
    check_opencl(cl().clGetEventProfilingInfo(event, opencl::kCommandEnd, sizeof ns, &ns, nullptr),
                 "read its clock");
    return ns;
  }

  OpenClQueue queue_;
  target::Chip chip_;
};

}  // namespace

std::vector<target::Chip> list_opencl_devices(const std::string& library) {
  const OpenClDriver driver{library};
  const std::vector<void*> all = driver.devices();
  std::vector<target::Chip> chips(all.size());
  int index = 0;
  for (target::Chip& chip : chips) chip = driver.describe(all, index++);
  return chips;
}

std::shared_ptr<Device> open_opencl_device(int index, const std::string& library) {
  return std::make_shared<OpenClDevice>(index, library);
}

}  // namespace aoe::runtime
