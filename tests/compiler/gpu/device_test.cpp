// The drivers: OpenCL on a real implementation, and CUDA on the mock.
#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>
#include <thread>

#include "runtime/device/compile.h"
#include "runtime/device/drivers.h"
#include "target/gpu_names.h"
#include "tests/catch.h"
#include "tests/compiler/gpu/harness.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/samples.h"
#include "tests/mock_cuda/mock.h"

namespace aoe::test {
namespace {

using target::GpuApi;

constexpr std::int64_t kFloats = 1000;
constexpr std::int64_t kFloatBytes = kFloats * 4;

std::string scaling_source(const compiler::Target& target) {
  graph::Graph g;
  g.output(g.add(Opcode::Mul, {g.input(planar({kFloats})), g.scalar()}), {1});
  return default_source(g, target).text();
}

/// Multiplies 0, 1, 2, … by `factor` in place.
std::vector<float> scaled(runtime::Device& device, const runtime::DeviceKernel& kernel,
                          float factor, runtime::Stream stream = {}) {
  std::vector<float> values(kFloats);
  std::iota(values.begin(), values.end(), 0.0F);
  const runtime::DeviceMemory memory = device.allocate(kFloatBytes);
  device.upload(memory.pointer(), values.data(), kFloatBytes, stream);
  const std::array buffers{memory.pointer(), memory.pointer()};
  const runtime::DeviceCall call{.buffers = buffers, .scalars = {&factor, 1}, .stream = stream};
  device.flush_l2(stream);
  device.time_us([&] { kernel.enqueue(call); }, stream);
  device.copy(memory.pointer(), memory.pointer() + 8, 4, stream);
  device.download(values.data(), memory.pointer(), kFloatBytes, stream);
  return values;
}

std::shared_ptr<runtime::Device> mock_device(int index = 0) {
  return runtime::open_device(GpuApi::Cuda, index, AOE_MOCK_CUDA);
}

TEST_CASE("the error for a missing driver or device says how to fix it") {
  for (const GpuApi api : {GpuApi::Cuda, GpuApi::OpenCl}) {
    CHECK_THROWS_AS(runtime::list_devices(api, "libabsent.so"), std::invalid_argument);
    CHECK_THROWS_WITH(runtime::open_device(api, 0, "libabsent.so"), mentions("Install"));
    CHECK_THROWS_WITH(runtime::open_device(api, 0, "libm.so.6"), mentions("too old"));
  }
  CHECK_THROWS_WITH(mock_device(2), mentions("ASCEND_DEVICE_ID from 0 to 1"));
  CHECK_THROWS_AS(runtime::open_device(GpuApi::OpenCl, -1), std::invalid_argument);
  mock::driver() = {.failing = "cuInit", .failure = 100};
  CHECK_THROWS_WITH(mock_device(), mentions("finds no GPU"));
  mock::driver().failure = 803;
  CHECK_THROWS_WITH(mock_device(), mentions("does not start (error 803)"));
  mock::driver() = {};
}

TEST_CASE("a GPU's name is its chip's, whatever the board") {
  const auto name = [](const char* text, int capability) {
    return target::soc_version_of(
        {capability > 0 ? GpuApi::Cuda : GpuApi::OpenCl, text, capability});
  };
  CHECK(name("NVIDIA A100-SXM4-40GB", 80) == "nvidia-a100-sm80");
  CHECK(name("NVIDIA GeForce RTX 4070 Ti", 89) == "nvidia-rtx-4070-ti-sm89");
  CHECK(name("Tesla T4", 75) == "nvidia-t4-sm75");
  CHECK(name("Intel(R) Arc(TM) A770 ../Graphics", 0) == "opencl-intel-arc-a770-graphics");
  const std::vector<target::Chip> chips = runtime::list_devices(GpuApi::Cuda, AOE_MOCK_CUDA);
  REQUIRE(chips.size() == 2);
  CHECK(chips[0].soc_version == "nvidia-h100-sm90");
  CHECK(chips[1].soc_version == "nvidia-h100-sm90");
  CHECK(mock_device(1)->chip().gpu.value_or(target::Gpu{}).multiprocessors == 114);
  CHECK_FALSE(target::known_gpu("nvidia-h100-sm80"));
}

TEST_CASE("a launch round-trips through text, and damaged text is refused") {
  const runtime::Launch launch{GpuApi::Cuda,
                               90,
                               128,
                               256,
                               2,
                               {{40, 16, false}, {8, 4, true}},
                               {{"a", 3, 32, 0, true}, {"b", 70000, 256, 1024, false}}};
  const std::string text = runtime::launch_text(launch);
  const std::string image = "// a title\n\n" + text + std::string{"\0\n//", 4};
  CHECK(runtime::read_image(image).launch == launch);
  CHECK(runtime::read_image(image).code.size() == 4);
  for (std::size_t size = 0; size < text.size(); ++size) {
    CHECK_THROWS_AS(runtime::read_image(text.substr(0, size)), std::runtime_error);
  }
  CHECK_THROWS_WITH(runtime::read_image("// aoe-launch 2 cuda 90\n// end\n"),
                    mentions("later release"));
  CHECK_THROWS_WITH(runtime::read_image("// aoe-launch 1 cuda 90\n// buffer 4 0 in\n// end\n"),
                    mentions("damaged"));
}

TEST_CASE("an image for another kind of device is refused before it is loaded") {
  const compiler::Target a100{target::known_gpu("nvidia-a100-sm80").value_or(target::Chip{})};
  CHECK_THROWS_WITH(runtime::DeviceKernel(mock_device(), scaling_source(a100)),
                    mentions("sm_80 does not run"));
  CHECK_THROWS_AS(runtime::DeviceKernel(GpuHarness::opencl().device, scaling_source(a100)),
                  std::invalid_argument);
}

TEST_CASE("OpenCL runs one kernel from several threads, and reports its failures") {
  const GpuHarness harness = GpuHarness::opencl();
  const std::string source = scaling_source(harness.target);
  const runtime::DeviceKernel kernel = harness.load(source);
  std::array<std::vector<float>, 3> results;
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back(
          [&, i] { results.at(i) = scaled(*harness.device, kernel, static_cast<float>(i + 2)); });
    }
  }
  for (int i = 0; i < 3; ++i) {
    CHECK(results.at(i).back() == static_cast<float>((kFloats - 1) * (i + 2)));
    CHECK(results.at(i).front() == results.at(i)[2]);
  }
  const runtime::DeviceMemory memory = harness.device->allocate(1 << 20);
  const auto fill = [&](std::int64_t bytes) {
    harness.device->fill(memory.pointer(), {}, bytes, {});
  };
  CHECK(harness.device->time_us([&] { fill(memory.bytes); }, {}) > 0);
  CHECK_THROWS_WITH(fill(memory.bytes + 16), mentions("CL_INVALID_VALUE"));
  CHECK_THROWS_WITH(harness.device->allocate(std::int64_t{1} << 50), mentions("bytes at once"));
  CHECK_THROWS_WITH(harness.load(source + "nonsense x;"), mentions("nonsense"));
}

TEST_CASE("an OpenCL device's cache is flushed even if its driver reports none, or a small one") {
  const auto flushed = [](std::int64_t reported, std::int64_t memory) {
    const target::Gpu gpu{.api = GpuApi::OpenCl, .memory_bytes = memory};
    return runtime::cache_flush_bytes({.l2_bytes = reported, .gpu = gpu});
  };
  CHECK(flushed(0, std::int64_t{4} << 30) == 64 << 20);
  CHECK(flushed(16 << 10, std::int64_t{24} << 30) == 192 << 20);
  CHECK(flushed(256 << 20, 1 << 30) == 256 << 20);
}

TEST_CASE("CUDA works on the given stream, and leaves nothing behind") {
  const std::string image = mock_image(scaling_source({mock_device()->chip()}));
  {
    runtime::DeviceMemory survivor;
    const auto device = mock_device();
    survivor = device->allocate(0);
    const runtime::DeviceKernel kernel{device, image};
    int stream = 0;
    CHECK(scaled(*device, kernel, 3, {&stream}).back() == 3 * (kFloats - 1));
    CHECK(mock::driver().filled_bytes == 100 << 20);

    const runtime::DeviceMemory memory = device->allocate(kFloatBytes);
    const std::array buffers{memory.pointer(), memory.pointer()};
    const std::array scalars{1.0F};
    int other = 0;
    const auto launch = [&] {
      kernel.enqueue({.buffers = buffers, .scalars = scalars, .stream = {&other}});
    };
    CHECK(device->time_us(launch, {&other}) == 1000 * mock::kLaunchMs);
    CHECK(mock::driver().last_stream == &other);
    CHECK_THROWS_WITH(device->allocate(std::int64_t{1} << 40),
                      mentions("CUDA_ERROR_OUT_OF_MEMORY"));
  }
  CHECK(mock::driver().live_objects == 0);
  CHECK(mock::driver().pushed_contexts == 0);
}

TEST_CASE("each status that the CUDA driver gives is checked") {
  const std::string image = mock_image(scaling_source({mock_device()->chip()}));
  for (const char* name :
       {"cuDeviceGetCount",     "cuDeviceGet",          "cuDeviceGetName",
        "cuDeviceGetAttribute", "cuDeviceTotalMem_v2",  "cuDevicePrimaryCtxRetain",
        "cuCtxPushCurrent_v2",  "cuMemAlloc_v2",        "cuMemcpyHtoDAsync_v2",
        "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2", "cuMemsetD8Async",
        "cuModuleLoadData",     "cuModuleGetFunction",  "cuFuncSetAttribute",
        "cuLaunchKernel",       "cuStreamSynchronize",  "cuEventCreate",
        "cuEventRecord",        "cuEventSynchronize",   "cuEventElapsedTime"}) {
    INFO(name);
    mock::driver() = {.failing = name, .failure = 719};
    const auto work = [&] {
      const auto device = mock_device();
      scaled(*device, {device, image}, 2);
    };
    CHECK_THROWS_WITH(work(), mentions("CUDA_ERROR_LAUNCH_FAILED"));
    CHECK(mock::driver().live_objects == 0);
    CHECK(mock::driver().pushed_contexts == 0);
  }
  mock::driver() = {};
}

// Hidden, and so not counted as passed, where there is no toolkit to compare with.
TEST_CASE("our declarations of CUDA and NVRTC agree with the toolkit's headers",
          std::filesystem::exists("/usr/local/cuda/include/cuda.h") ? "" : "[.]") {
  run_program({"clang++", "-std=c++20", "-fsyntax-only", "-I", AOE_SOURCE_DIR,
               "-idirafter/usr/local/cuda/include",
               std::string{AOE_SOURCE_DIR} + "/tests/mock_cuda/declarations.cc"});
}

}  // namespace
}  // namespace aoe::test
