#include "python/bindings/eager/router.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "graph/analysis/bucket.h"
#include "graph/key.h"

namespace aoe::python {
namespace {

/// Bounds the stats, as shapes may change in every step.
constexpr std::size_t kMaxStatsEntries = 4096;

KernelLaunch make_launch(AnyKernel kernel, const aten::Part& part) {
  KernelLaunch launch{std::move(kernel), {}, part.scalars};
  launch.description = graph::describe(part.subgraph);
  const auto* on_cpu = std::get_if<runtime::Kernel>(&launch.kernel);
  if (on_cpu != nullptr && on_cpu->serves_bucket())
    launch.sizes = graph::bucket_of(part.subgraph).value().sizes;
  const std::vector<graph::ValueId> ids = graph::buffer_values(part.subgraph);
  const std::size_t inputs = part.inputs.size();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const graph::TensorType& type = part.subgraph.type(ids[i]);
    const std::int64_t element = graph::element_bytes(type.dtype);
    const aten::Slot slot = i < inputs ? part.inputs[i] : part.outputs[i - inputs];
    launch.buffers.push_back({slot, type.span() * element, element});
    launch.reads_indices |= i < inputs && type.dtype == graph::DType::Int64;
    if (i < inputs || slot.kind != aten::Slot::Argument) continue;
    for (std::size_t other = 0; other < i; ++other) {
      if (launch.buffers[other].slot.kind != aten::Slot::Argument) continue;
      launch.hazards.push_back(
          {i, other, other < inputs && part.subgraph.type(ids[other]) == type});
    }
  }
  return launch;
}

}  // namespace

bool KernelLaunch::accepts(void* const* addresses) const {
  const auto begin = [&](std::size_t i) { return std::bit_cast<std::intptr_t>(addresses[i]); };
  const auto end = [&](std::size_t i) { return begin(i) + buffers[i].bytes; };
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (begin(i) == 0 || (begin(i) & (buffers[i].alignment - 1)) != 0) return false;
  }
  return std::ranges::all_of(hazards, [&](const Hazard& hazard) {
    const std::size_t a = hazard.updated;
    const std::size_t b = hazard.other;
    return end(a) <= begin(b) || end(b) <= begin(a) ||
           (hazard.may_coincide && begin(a) == begin(b));
  });
}

std::int64_t& Router::count(StatsEntry entry) {
  if (stats_.size() >= kMaxStatsEntries && !stats_.contains(entry)) {
    entry = {entry.generated, entry.op, "other shapes", "", "there are too many to list"};
  }
  return stats_[std::move(entry)];
}

Route Router::route(const aten::Call& call, Placement placement) {
  Route route;
  const std::string described = aten::describe(call);
  const auto lowered = aten::lower(call);
  if (const auto* refusal = std::get_if<aten::Refusal>(&lowered)) {
    route.counts.push_back(&count({false, call.op, described, "", refusal->reason}));
    return route;
  }
  const auto& lowering = std::get<aten::Lowering>(lowered);
  route.results = lowering.results;
  route.mask = lowering.mask.value_or(0);
  route.nan_means_bad_index = lowering.nan_means_bad_index;

  for (std::size_t index = 0; index < lowering.parts.size(); ++index) {
    const aten::Part& part = lowering.parts[index];
    const bool pytorch_computes_it =
        part.bias_axes && !route.from_pytorch.empty() && route.from_pytorch[1];
    KernelChoice choice = pytorch_computes_it
                              ? KernelChoice{.note = "PyTorch gives it with the weight gradient"}
                              : chooser_(part.subgraph, index, placement);
    route.counts.push_back(
        &count({choice.kernel.has_value(), call.op, described, choice.key, choice.note}));
    if (choice.kernel) {
      route.launches.push_back(make_launch(std::move(*choice.kernel), part));
      continue;
    }
    for (const aten::Slot& slot : part.outputs) {
      if (slot.kind != aten::Slot::Result) continue;
      route.results[slot.index] = {};
      if (part.bias_axes && !pytorch_computes_it) {
        route.bias_axes = part.bias_axes;
      } else {
        route.from_pytorch.resize(route.results.size());
        route.from_pytorch[slot.index] = true;
      }
    }
  }
  return route;
}

std::shared_ptr<Router> single_kernel_router(AnyKernel kernel) {
  return std::make_shared<Router>(
      [kernel = std::move(kernel)](const graph::Subgraph&, std::size_t part, Placement) {
        return part == 0 ? KernelChoice{kernel} : KernelChoice{};
      });
}

}  // namespace aoe::python
