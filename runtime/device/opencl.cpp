// A device through OpenCL 1.2.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "runtime/device/drivers.h"
#include "runtime/device/shared_library.h"
#include "runtime/device/user_kernel.h"
#include "target/gpu_names.h"

namespace aoe::runtime {
namespace {

/// Shares one OpenCL object, such as a `cl_kernel`, and releases it in the end.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

void check_opencl(cl_int status, std::string_view doing) {
  if (status == CL_SUCCESS) return;
  std::string_view name = "error";
#define AOE_NAME_STATUS(code) \
  if (status == (code)) name = #code
  AOE_NAME_STATUS(CL_DEVICE_NOT_FOUND);
  AOE_NAME_STATUS(CL_MEM_OBJECT_ALLOCATION_FAILURE);
  AOE_NAME_STATUS(CL_OUT_OF_RESOURCES);
  AOE_NAME_STATUS(CL_OUT_OF_HOST_MEMORY);
  AOE_NAME_STATUS(CL_INVALID_VALUE);
  AOE_NAME_STATUS(CL_INVALID_WORK_GROUP_SIZE);
  AOE_NAME_STATUS(CL_INVALID_WORK_ITEM_SIZE);
  AOE_NAME_STATUS(CL_INVALID_BUFFER_SIZE);
  AOE_NAME_STATUS(CL_INVALID_KERNEL_NAME);
  AOE_NAME_STATUS(CL_INVALID_KERNEL_ARGS);
  AOE_NAME_STATUS(CL_INVALID_ARG_INDEX);
  AOE_NAME_STATUS(CL_INVALID_ARG_SIZE);
  AOE_NAME_STATUS(CL_INVALID_ARG_VALUE);
#undef AOE_NAME_STATUS
  throw std::runtime_error(fmt::format("OpenCL failed to {}: {} ({})", doing, name, status));
}

/// Calls one of the functions that return a handle, and take the status last.
template <typename Handle, typename Create, typename... Arguments>
Owned<Handle> create_opencl(std::string_view doing, cl_int (*release)(Handle), Create* create,
                            Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  Handle handle = create(arguments..., &status);
  check_opencl(status, doing);
  return {handle, release};
}

cl_mem buffer_of(DevicePointer pointer) { return static_cast<cl_mem>(pointer.base); }

/// Calls one of the functions that are asked for a text's size, and then for the text.
template <typename Ask, typename... Arguments>
std::string opencl_text(Ask* ask, Arguments... arguments) {
  std::size_t size = 0;
  check_opencl(ask(arguments..., 0, nullptr, &size), "return a string");
  std::string text(size, '\0');
  check_opencl(ask(arguments..., size, text.data(), nullptr), "return a string");
  std::erase(text, '\0');
  return text;
}

struct OpenClDriver {
  explicit OpenClDriver(const std::string& name)
      : library("OpenCL", {name.empty() ? "libOpenCL.so.1" : name},
                "Install ocl-icd-libopencl1 and your GPU's OpenCL driver, or pocl-opencl-icd to "
                "run on the CPU.") {}

  /// GPUs come first, so that device 0 is the one that a user would mean.
  [[nodiscard]] std::vector<cl_device_id> devices() const {
    constexpr unsigned kMost = 64;
    std::array<cl_platform_id, kMost> platforms{};
    unsigned count = 0;
    const int status = clGetPlatformIDs(kMost, platforms.data(), &count);
    if (status == CL_PLATFORM_NOT_FOUND_KHR) return {};
    check_opencl(status, "list its platforms");
    std::vector<cl_device_id> all;
    for (const cl_device_type type :
         {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU}) {
      for (cl_platform_id platform : std::span{platforms}.first(std::min(count, kMost))) {
        std::array<cl_device_id, kMost> ids{};
        unsigned found = 0;
        const int listed = clGetDeviceIDs(platform, type, kMost, ids.data(), &found);
        if (listed == CL_DEVICE_NOT_FOUND) continue;
        check_opencl(listed, "list its devices");
        for (cl_device_id id : std::span{ids}.first(std::min(found, kMost))) {
          if (std::ranges::count(all, id) == 0) all.push_back(id);
        }
      }
    }
    return all;
  }

  template <typename Number>
  std::int64_t device_info(cl_device_id device, cl_device_info which) const {
    Number value{};
    check_opencl(clGetDeviceInfo(device, which, sizeof value, &value, nullptr),
                 "describe a device");
    return static_cast<std::int64_t>(value);
  }

  [[nodiscard]] target::Chip describe(const std::vector<cl_device_id>& all, int index) const {
    cl_device_id device = all.at(static_cast<std::size_t>(index));
    target::Gpu gpu{
        .api = target::GpuApi::OpenCl,
        .name = opencl_text(clGetDeviceInfo, device, CL_DEVICE_NAME),
        .is_cpu = (device_info<std::uint64_t>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0,
        .multiprocessors = device_info<unsigned>(device, CL_DEVICE_MAX_COMPUTE_UNITS),
        .shared_bytes_per_block = device_info<std::uint64_t>(device, CL_DEVICE_LOCAL_MEM_SIZE),
        .memory_bytes = device_info<std::uint64_t>(device, CL_DEVICE_GLOBAL_MEM_SIZE),
        .index = index,
        .devices = static_cast<int>(all.size())};
    gpu.threads_per_block = std::min(
        gpu.threads_per_block, device_info<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE));
    gpu.shared_bytes_per_multiprocessor = gpu.shared_bytes_per_block;
    return {.soc_version = target::soc_version_of(gpu),
            .l2_bytes = device_info<std::uint64_t>(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE),
            .gpu = gpu};
  }

  SharedLibrary library;
  // NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
#define AOE_OPENCL(name) decltype(::name)* name = library.find<decltype(::name)>(#name)
  AOE_OPENCL(clGetPlatformIDs);
  AOE_OPENCL(clGetDeviceIDs);
  AOE_OPENCL(clGetDeviceInfo);
  AOE_OPENCL(clCreateContext);
  AOE_OPENCL(clReleaseContext);
  AOE_OPENCL(clCreateCommandQueue);
  AOE_OPENCL(clReleaseCommandQueue);
  AOE_OPENCL(clCreateBuffer);
  AOE_OPENCL(clReleaseMemObject);
  AOE_OPENCL(clEnqueueWriteBuffer);
  AOE_OPENCL(clEnqueueReadBuffer);
  AOE_OPENCL(clEnqueueCopyBuffer);
  AOE_OPENCL(clEnqueueFillBuffer);
  AOE_OPENCL(clCreateProgramWithSource);
  AOE_OPENCL(clBuildProgram);
  AOE_OPENCL(clGetProgramBuildInfo);
  AOE_OPENCL(clReleaseProgram);
  AOE_OPENCL(clCreateKernel);
  AOE_OPENCL(clSetKernelArg);
  AOE_OPENCL(clReleaseKernel);
  AOE_OPENCL(clEnqueueNDRangeKernel);
  AOE_OPENCL(clEnqueueMarkerWithWaitList);
  AOE_OPENCL(clGetEventProfilingInfo);
  AOE_OPENCL(clReleaseEvent);
  AOE_OPENCL(clFinish);
#undef AOE_OPENCL
  // NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)
};

/// A device, its context and its default queue. OpenCL counts references, so objects made from them
/// may outlive this.
struct OpenClQueue {
  OpenClDriver driver;
  cl_device_id device = nullptr;
  Owned<cl_context> context;
  Owned<cl_command_queue> own_queue;

  cl_command_queue operator()(Stream stream) const {
    return stream.handle != nullptr ? static_cast<cl_command_queue>(stream.handle)
                                    : own_queue.get();
  }

  [[nodiscard]] Owned<cl_program> build(std::string_view source, const std::string& options) const {
    const char* text = source.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
    const std::size_t size = source.size();
    Owned<cl_program> program =
        create_opencl("read a kernel", driver.clReleaseProgram, driver.clCreateProgramWithSource,
                      context.get(), 1U, &text, &size);
    if (driver.clBuildProgram(program.get(), 1, &device, options.c_str(), nullptr, nullptr) != 0) {
      throw std::runtime_error(
          "OpenCL failed to compile a kernel: " +
          opencl_text(driver.clGetProgramBuildInfo, program.get(), device, CL_PROGRAM_BUILD_LOG));
    }
    return program;
  }

  std::int64_t clock_ns(cl_event event, cl_profiling_info moment) const {
    std::int64_t ns = 0;
    check_opencl(driver.clGetEventProfilingInfo(event, moment, sizeof ns, &ns, nullptr),
                 "read its clock");
    return ns;
  }
};

class OpenClModule final : public Module {
 public:
  OpenClModule(OpenClQueue queue, const Image& image)
      : queue_(std::move(queue)), stages_(image.launch.stages) {
    const OpenClDriver& cl = queue_.driver;
    // A quotient may otherwise be 2.5 ulp off, so that x / x is not 1. A device that cannot round
    // it correctly refuses the option.
    const auto abilities =
        cl.device_info<cl_device_fp_config>(queue_.device, CL_DEVICE_SINGLE_FP_CONFIG);
    const char* options = (abilities & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0
                              ? "-w -cl-fp32-correctly-rounded-divide-sqrt"
                              : "-w";
    const Owned<cl_program> program = queue_.build(image.code, options);
    for (const Launch::Stage& stage : stages_) {
      kernels_.push_back(create_opencl("find a kernel's stage", cl.clReleaseKernel,
                                       cl.clCreateKernel, program.get(), stage.name.c_str()));
    }
  }

  void enqueue(std::size_t index, std::span<const DevicePointer> pointers,
               std::span<const float> scalars, Stream stream) override {
    // Arguments are state of the kernel object, so setting them and enqueuing must not interleave.
    const std::scoped_lock lock{mutex_};
    cl_kernel kernel = kernels_[index].get();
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
  std::vector<Owned<cl_kernel>> kernels_;
  std::mutex mutex_;
};

class OpenClUserKernel final : public UserKernel {
 public:
  OpenClUserKernel(OpenClQueue queue, const UserCode& code) : queue_(std::move(queue)) {
    const Owned<cl_program> program =
        queue_.build(code.code, fmt::to_string(fmt::join(code.options, " ")));
    kernel_ = create_opencl("find " + code.name, queue_.driver.clReleaseKernel,
                            queue_.driver.clCreateKernel, program.get(), code.name.c_str());
  }

  void set_variable(const std::string& name, std::string_view /*bytes*/) override {
    throw std::runtime_error("OpenCL cannot set the variable " + name);
  }

  double run_us(const Grid& grid, std::span<const KernelArgument> arguments) override {
    for (unsigned i = 0; i < arguments.size(); ++i) pass(i, arguments[i]);
    std::array<std::size_t, 3> threads{};
    std::array<std::size_t, 3> all{};
    for (std::size_t axis = 0; axis < all.size(); ++axis) {
      threads[axis] = static_cast<std::size_t>(grid.threads[axis]);
      all[axis] = threads[axis] * static_cast<std::size_t>(grid.blocks[axis]);
    }
    const unsigned rank = all[2] > 1 ? 3 : 1 + unsigned{all[1] > 1};
    const OpenClDriver& cl = queue_.driver;
    cl_event event = nullptr;
    check_opencl(cl.clEnqueueNDRangeKernel(queue_({}), kernel_.get(), rank, nullptr, all.data(),
                                           threads.data(), 0, nullptr, &event),
                 "launch a kernel");
    const Owned<cl_event> owner{event, cl.clReleaseEvent};
    check_opencl(cl.clFinish(queue_({})), "finish its work");
    return 1e-3 * static_cast<double>(queue_.clock_ns(event, CL_PROFILING_COMMAND_END) -
                                      queue_.clock_ns(event, CL_PROFILING_COMMAND_START));
  }

 private:
  void pass(unsigned position, const KernelArgument& argument) const {
    void* buffer = nullptr;
    std::size_t bytes = sizeof buffer;
    const void* value = nullptr;
    if (const auto* memory = std::get_if<DeviceMemory>(&argument)) {
      buffer = memory->base.get();
      value = static_cast<const void*>(&buffer);
    } else if (const auto* scalar = std::get_if<std::string>(&argument)) {
      bytes = scalar->size();
      value = scalar->data();
    } else {
      bytes = static_cast<std::size_t>(std::get<LocalBytes>(argument).count);
    }
    const cl_int status = queue_.driver.clSetKernelArg(kernel_.get(), position, bytes, value);
    if (status != CL_SUCCESS) check_opencl(status, fmt::format("pass argument {}", position));
  }

  OpenClQueue queue_;
  Owned<cl_kernel> kernel_;
};

class OpenClDevice final : public Device {
 public:
  OpenClDevice(int index, const std::string& library) : queue_{OpenClDriver{library}} {
    const std::vector<cl_device_id> all = cl().devices();
    chip_ = cl().describe(all, index);
    queue_.device = all[static_cast<std::size_t>(index)];
    queue_.context = create_opencl("open a device", cl().clReleaseContext, cl().clCreateContext,
                                   nullptr, 1U, &queue_.device, nullptr, nullptr);
    queue_.own_queue =
        create_opencl("open a queue", cl().clReleaseCommandQueue, cl().clCreateCommandQueue,
                      queue_.context.get(), queue_.device, CL_QUEUE_PROFILING_ENABLE);
  }

  [[nodiscard]] const target::Chip& chip() const override { return chip_; }

  DeviceMemory allocate(std::int64_t bytes) override {
    const auto most = cl().device_info<cl_ulong>(queue_.device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    if (bytes > most) {
      throw std::runtime_error(fmt::format(
          "{} allocates at most {} bytes at once (CL_DEVICE_MAX_MEM_ALLOC_SIZE), and {} "
          "are needed. Use smaller sizes, such as a smaller batch.",
          chip_.soc_version, most, bytes));
    }
    return {create_opencl(fmt::format("allocate {} bytes", bytes), cl().clReleaseMemObject,
                          cl().clCreateBuffer, queue_.context.get(), CL_MEM_READ_WRITE,
                          std::max<std::int64_t>(bytes, 1), nullptr),
            bytes};
  }

  // OpenCL refuses to move 0 bytes.
  void upload(DevicePointer to, const void* from, std::int64_t bytes, Stream stream) override {
    if (bytes > 0) {
      submit("copy to the device", cl().clEnqueueWriteBuffer, stream, buffer_of(to), CL_TRUE,
             to.offset, bytes, from);
    }
    wait(stream);
  }
  void download(void* to, DevicePointer from, std::int64_t bytes, Stream stream) override {
    if (bytes > 0) {
      submit("copy from the device", cl().clEnqueueReadBuffer, stream, buffer_of(from), CL_TRUE,
             from.offset, bytes, to);
    }
    wait(stream);
  }
  void copy(DevicePointer to, DevicePointer from, std::int64_t bytes, Stream stream) override {
    if (bytes == 0) return;
    submit("copy within the device", cl().clEnqueueCopyBuffer, stream, buffer_of(from),
           buffer_of(to), from.offset, to.offset, bytes);
  }
  void fill(DevicePointer to, std::byte value, std::int64_t bytes, Stream stream) override {
    if (bytes == 0) return;
    std::array<std::byte, 16> pattern{};
    pattern.fill(value);
    const std::size_t width = (to.offset | bytes) % std::ssize(pattern) == 0 ? pattern.size() : 1;
    submit("fill memory", cl().clEnqueueFillBuffer, stream, buffer_of(to), pattern.data(), width,
           to.offset, bytes);
  }
  void wait(Stream stream) override {
    check_opencl(cl().clFinish(queue_(stream)), "finish its work");
  }

  std::unique_ptr<Module> load(const Image& image) override {
    return std::make_unique<OpenClModule>(queue_, image);
  }
  std::unique_ptr<UserKernel> load(const UserCode& code) override {
    return std::make_unique<OpenClUserKernel>(queue_, code);
  }

  double time_us(const std::function<void()>& enqueue, Stream stream) override {
    const Owned<cl_event> start = mark(stream);
    enqueue();
    const Owned<cl_event> end = mark(stream);
    wait(stream);
    return 1e-3 * static_cast<double>(queue_.clock_ns(end.get(), CL_PROFILING_COMMAND_END) -
                                      queue_.clock_ns(start.get(), CL_PROFILING_COMMAND_END));
  }

 private:
  [[nodiscard]] const OpenClDriver& cl() const { return queue_.driver; }

  template <typename Enqueue, typename... Arguments>
  void submit(std::string_view doing, Enqueue* enqueue, Stream stream, Arguments... arguments) {
    check_opencl(enqueue(queue_(stream), arguments..., 0, nullptr, nullptr), doing);
  }

  [[nodiscard]] Owned<cl_event> mark(Stream stream) const {
    cl_event event = nullptr;
    check_opencl(cl().clEnqueueMarkerWithWaitList(queue_(stream), 0, nullptr, &event),
                 "record an event");
    return {event, cl().clReleaseEvent};
  }

  OpenClQueue queue_;
  target::Chip chip_;
};

}  // namespace

std::vector<target::Chip> list_opencl_devices(const std::string& library) {
  const OpenClDriver driver{library};
  const std::vector<cl_device_id> all = driver.devices();
  std::vector<target::Chip> chips(all.size());
  int index = 0;
  for (target::Chip& chip : chips) chip = driver.describe(all, index++);
  return chips;
}

std::shared_ptr<Device> open_opencl_device(int index, const std::string& library) {
  return std::make_shared<OpenClDevice>(index, library);
}

}  // namespace aoe::runtime
