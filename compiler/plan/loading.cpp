#include "compiler/plan/loading.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <string>

#include "graph/reference/reference.h"
#include "runtime/device/device_kernel.h"
#include "support/read_file.h"

namespace aoe::plan {
namespace {

bool run_on_host(const std::filesystem::path& library, HostBuffers& buffers,
                 std::span<const float> scalars) {
  std::vector<void*> addresses;
  addresses.reserve(buffers.size());
  for (auto& buffer : buffers) addresses.push_back(buffer.data());
  return runtime::Kernel(library).run(addresses.data(), scalars.data(), {runtime::Pool::OpenMp, 1});
}

bool run_on_device(const std::shared_ptr<runtime::Device>& device,
                   const std::filesystem::path& image, HostBuffers& buffers,
                   std::span<const float> scalars) {
  const runtime::DeviceKernel kernel(device, support::read_file(image));
  std::vector<runtime::DeviceMemory> memories;
  std::vector<runtime::DevicePointer> pointers;
  for (const auto& buffer : buffers) {
    pointers.push_back(memories.emplace_back(device->allocate(std::ssize(buffer))).pointer());
    device->upload(pointers.back(), buffer.data(), std::ssize(buffer), {});
  }
  const runtime::FaultFlag fault(device);
  runtime::DeviceCall call{.buffers = pointers, .scalars = scalars, .fault = fault.pointer()};
  const runtime::DeviceMemory scratch = device->allocate(kernel.scratch_bytes(call));
  call.scratch = scratch.pointer();
  kernel.enqueue(call);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    device->download(buffers[i].data(), pointers[i], std::ssize(buffers[i]), {});
  }
  return !fault.take();
}

bool is_right(const std::filesystem::path& library, const KernelRequest& request,
              const compiler::Target& target) {
  const std::shared_ptr<runtime::Device> device = runtime::open_device(target.chip);
  if (target.chip.gpu && !device) return true;
  const graph::Subgraph& subgraph = *request.subgraph;
  const compiler::TilingProperties properties =
      request.source != nullptr
          ? request.source->properties
          : compiler::KernelGenerator(subgraph, target).properties(request.selection.tiling);
  const auto run = [&](HostBuffers& buffers, std::span<const float> scalars) {
    return device ? run_on_device(device, library, buffers, scalars)
                  : run_on_host(library, buffers, scalars);
  };
  return matches_reference(subgraph, run, properties.tolerance);
}

std::vector<toolchain::LoadedKernel> load_batch(std::span<const KernelRequest> requests,
                                                const compiler::Target& target,
                                                const toolchain::KernelCache& cache,
                                                const toolchain::Compiler& compiler,
                                                const support::Deadline& deadline) {
  std::vector<std::string> sources;
  for (const auto& [subgraph, selection, source] : requests) {
    sources.push_back(
        source != nullptr
            ? source->body
            : compiler::KernelGenerator(*subgraph, target).generate(selection.tiling).body);
  }
  const auto inspect = [&](std::size_t index, const std::filesystem::path& library) -> std::string {
    const std::optional<bank::Record>& record = requests[index].selection.record;
    if (!record || record->compiler == compiler.identity()) return "";
    if (is_right(library, requests[index], target)) return "";
    return fmt::format("a kernel tuned with {} gives wrong results with {}", record->compiler,
                       compiler.identity());
  };
  return cache.load_all(sources, compiler, deadline, inspect);
}

}  // namespace

bool matches_reference(const graph::Subgraph& subgraph, const KernelRun& run, double slack) {
  graph::Inputs inputs = graph::sample_inputs(subgraph, 0);
  const std::vector<graph::Expected> expected = graph::reference(subgraph, inputs);
  const std::size_t first_output = inputs.buffers.size();
  for (const graph::ValueId id : subgraph.outputs) {
    const graph::TensorType& type = subgraph.type(id);
    inputs.buffers.emplace_back(type.span_bytes(), std::byte{0xff});
  }
  if (!run(inputs.buffers, inputs.scalars)) return false;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const graph::TensorType& type = subgraph.type(subgraph.outputs[i]);
    const double error =
        graph::relative_error(type, inputs.buffers[first_output + i].data(), expected[i]);
    if (!(error <= expected[i].tolerance + slack)) return false;
  }
  return true;
}

std::vector<toolchain::LoadedKernel> load_kernels(std::span<const KernelRequest> requests,
                                                  const compiler::Target& target,
                                                  const toolchain::KernelCache& cache,
                                                  const toolchain::Compiler& compiler,
                                                  const support::Deadline& deadline) {
  // Only compiling checks the deadline, but generating and fetching thousands of kernels also takes
  // seconds. Load them in batches, and check the deadline between batches.
  constexpr std::size_t kBatch = 256;
  std::vector<toolchain::LoadedKernel> loaded;
  while (loaded.size() < requests.size() && (loaded.empty() || !deadline.passed())) {
    const auto batch =
        requests.subspan(loaded.size(), std::min(kBatch, requests.size() - loaded.size()));
    std::ranges::move(load_batch(batch, target, cache, compiler, deadline),
                      std::back_inserter(loaded));
  }
  loaded.resize(requests.size(), {.error = "there was no time to compile it"});
  return loaded;
}

}  // namespace aoe::plan
