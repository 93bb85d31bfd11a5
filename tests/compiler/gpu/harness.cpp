#include "tests/compiler/gpu/harness.h"

#include <algorithm>
#include <cstdlib>

#include "graph/key.h"
#include "runtime/device/compile.h"
#include "tests/catch.h"
#include "tests/mock_cuda/compile.h"
#include "tests/mock_cuda/mock.h"

namespace aoe::test {
namespace {

using target::GpuApi;
using Contents = std::vector<std::byte>;

constexpr std::byte kGarbage{0xff};

bool on_mock(const runtime::Device& device) {
  return device.chip().gpu.value_or(target::Gpu{}).api == GpuApi::Cuda &&
         std::getenv("AOE_TEST_CUDA") == nullptr;
}

/// A buffer between two guard zones. On the mock driver, the second is an unmapped page.
struct Guarded {
  Guarded(runtime::Device& device, const Contents& data, std::int64_t skew)
      : front(256 + skew),
        bytes(std::ssize(data)),
        memory(device.allocate(front + bytes + (on_mock(device) ? 0 : 256))) {
    device.fill(memory.pointer(), kGarbage, memory.bytes, {});
    if (bytes > 0) device.upload(pointer(), data.data(), bytes, {});
  }

  [[nodiscard]] runtime::DevicePointer pointer() const { return memory.pointer() + front; }

  Contents fetch(runtime::Device& device) const {
    Contents all(memory.bytes);
    device.download(all.data(), memory.pointer(), memory.bytes, {});
    const auto first = all.begin() + front;
    CHECK(std::count(all.begin(), first, kGarbage) +
              std::count(first + bytes, all.end(), kGarbage) ==
          memory.bytes - bytes);
    return {first, first + bytes};
  }

  std::int64_t front;
  std::int64_t bytes;
  runtime::DeviceMemory memory;
};

/// Whether the gaps between a tensor's elements are unchanged.
bool gaps_untouched(const graph::TensorType& type, Contents data) {
  const std::int64_t size = graph::element_bytes(type.dtype);
  for (std::int64_t i = 0; type.span() > type.elements() && i < type.elements(); ++i) {
    std::int64_t offset = 0;
    std::int64_t rest = i;
    for (std::size_t axis = 0; axis < type.rank(); rest /= type.shape[axis++]) {
      offset += rest % type.shape[axis] * type.strides[axis];
    }
    std::fill_n(data.begin() + offset * size, size, kGarbage);
  }
  return type.span() == type.elements() || std::ranges::count(data, kGarbage) == std::ssize(data);
}

}  // namespace

std::string mock_image(const std::string& source) {
  const runtime::Image image = runtime::read_image(source);
  return runtime::launch_text(image.launch) + mock::compile_for_host(std::string{image.code});
}

GpuHarness GpuHarness::opencl() {
  // PoCL 3.1's optimiser makes some tilings crash, and which ones depends on the CPU. The tuner and
  // atc survive that in their worker, but these tests run kernels in this process.
  setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable", 0);
  static const auto device = runtime::open_device(GpuApi::OpenCl, 0);
  return {device, {device->chip()}};
}

GpuHarness GpuHarness::cuda() {
  const auto device = runtime::open_device(
      GpuApi::Cuda, 0, std::getenv("AOE_TEST_CUDA") != nullptr ? "" : AOE_MOCK_CUDA);
  return {device, {.chip = device->chip(), .tf32 = true}};
}

GpuHarness GpuHarness::for_seed(int seed, int period) {
  return seed % period == 0 ? opencl() : cuda();
}

runtime::DeviceKernel GpuHarness::load(const std::string& source) const {
  return {device, on_mock(*device) ? mock_image(source) : runtime::compile_image(source).image};
}

GpuHarness::Outcome GpuHarness::run(const graph::Subgraph& subgraph, const compiler::Source& source,
                                    const graph::Inputs& inputs, std::int64_t skew) const {
  const runtime::DeviceKernel kernel = load(source.text());
  const std::vector<graph::ValueId> ids = graph::buffer_values(subgraph);
  std::vector<Guarded> buffers;
  std::vector<runtime::DevicePointer> pointers;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const Contents blank(kernel.launch().buffers[i].bytes, kGarbage);
    buffers.emplace_back(*device, i < inputs.buffers.size() ? inputs.buffers[i] : blank,
                         skew * graph::element_bytes(subgraph.type(ids[i]).dtype));
    pointers.push_back(buffers.back().pointer());
  }
  const Guarded fault{*device, Contents(sizeof(std::int64_t)), 0};
  runtime::DeviceCall call{pointers, inputs.scalars, {}, fault.pointer()};
  const Guarded scratch{*device, Contents(kernel.scratch_bytes(call), kGarbage), 0};
  const Guarded prepared{*device, Contents(source.prepared_bytes, kGarbage), 0};
  call.scratch = scratch.pointer();
  if (skew == 0) {
    // After preparing, the kernel must not touch the buffers that it reports as unused.
    call.prepared = prepared.pointer();
    kernel.prepare(call);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (!source.used[i]) pointers[i] = {};
    }
  }
  kernel.enqueue(call);
  if (!mock::driver().crash.empty()) FAIL(std::exchange(mock::driver().crash, {}));

  scratch.fetch(*device);
  prepared.fetch(*device);
  Outcome outcome{{}, fault.fetch(*device) != Contents(sizeof(std::int64_t))};
  for (std::size_t i = 0; i < ids.size(); ++i) {
    Contents after = buffers[i].fetch(*device);
    const bool inputs_kept = i >= inputs.buffers.size() || after == inputs.buffers[i];
    CHECK(inputs_kept);
    if (i >= inputs.buffers.size()) outcome.outputs.push_back(std::move(after));
  }
  return outcome;
}

void GpuHarness::check(const graph::Subgraph& subgraph, const search::Tiling& tiling,
                       const graph::Inputs& inputs, std::int64_t skew) const {
  const compiler::Source source = compiler::KernelGenerator(subgraph, target).generate(tiling);
  INFO(source.header << graph::make_key(subgraph, 1).text() << " on " << target.chip.soc_version);
  const Outcome outcome = run(subgraph, source, inputs, skew);
  CHECK_FALSE(outcome.fault);
  const std::vector<graph::Expected> expected = graph::reference(subgraph, inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const graph::TensorType& type = subgraph.type(subgraph.outputs[i]);
    CHECK(graph::relative_error(type, outcome.outputs[i].data(), expected[i]) <=
          expected[i].tolerance + source.properties.tolerance);
    CHECK(gaps_untouched(type, outcome.outputs[i]));
  }
}

void GpuHarness::check_drawn(const graph::Subgraph& subgraph, Draw& draw,
                             const std::string& fixed) const {
  const search::Space space = compiler::KernelGenerator(subgraph, target).space();
  const search::Tiling tiling =
      fixed.empty() && draw.one_in(4) ? space.default_tiling() : draw_tiling(space, draw, fixed);
  const std::int64_t skew = draw.one_in(5) ? 1 : 0;
  check(subgraph, tiling, graph::sample_inputs(subgraph, draw.random.bits()), skew);
}

}  // namespace aoe::test
