#include "frontend/aten/traced_graph/bound_call.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/optimize.h"

namespace aoe::aten {
namespace {

using Bases = std::map<std::size_t, LocatedTensor>;

void check_part(const Part& part, const Bases& bases, BoundCall& bound) {
  const auto base_of = [&](const LocatedTensor& tensor) -> const LocatedTensor& {
    require(bases.contains(tensor.storage), "it reads a view of a tensor that is not plain");
    return bases.at(tensor.storage);
  };
  for (const Slot& slot : part.inputs) {
    const LocatedTensor& tensor = bound[slot].value();
    require(relative_view(base_of(tensor), tensor).has_value(),
            "it reads a view that strides cannot express");
    bound.reads.insert(tensor.storage);
  }
  for (std::size_t i = 0; i < part.outputs.size(); ++i) {
    const Slot& slot = part.outputs[i];
    if (slot.kind == Slot::Result) {
      require(slot.index < bound.results.size());
      if (bound.call.results[slot.index].none()) continue;
    }
    const std::optional<LocatedTensor>& tensor = bound[slot];
    const graph::TensorType& computed = part.subgraph.type(part.subgraph.outputs[i]);
    require(tensor && tensor->type.dtype == computed.dtype &&
                tensor->type.elements() == computed.elements(),
            "its result's dtype or size differs from AOE's");
    require(cover_each_other(base_of(*tensor), *tensor), "it writes to part of a tensor");
    bound.writes.insert(tensor->storage);
  }
  for (const std::size_t argument : part.scalars) {
    const double number = bound.call.arguments[argument].value.get<Scalar>()->value;
    require(!std::isfinite(number) || std::abs(number) <= std::numeric_limits<float>::max(),
            "a number is too large for float32");
  }
}

/// Throws `std::invalid_argument`, with the reason, if the call is left to PyTorch.
void bind_call(const Event& event, const Bases& bases, const Veto& veto, const TracedGraph& traced,
               BoundCall& bound) {
  require(!event.call.op.empty(), "its operator file is missing");
  flatten_call(event, bound);
  auto lowered = lower_in_graph(bound.call);
  if (const auto* refusal = std::get_if<Refusal>(&lowered)) require(false, refusal->reason);
  bound.lowering = std::get<Lowering>(std::move(lowered));
  for (const Part& part : bound.lowering.parts) {
    check_part(part, bases, bound);
    const auto has_buckets = [&](const graph::Node& node) {
      return graph::runs_on_buckets(part.subgraph, node);
    };
    require(traced.sizing != Sizing::OnlyBuckets ||
                std::ranges::all_of(part.subgraph.nodes, has_buckets),
            "its shapes change, and it needs a kernel for each");
    if (const auto why = veto ? veto(part.subgraph) : std::nullopt) require(false, *why);
  }
  for (std::size_t i = 0; i < bound.results.size(); ++i) {
    const std::optional<LocatedTensor>& result = bound.results[i];
    require(bound.call.results[i].none() || (result && (bound.writes.contains(result->storage) ||
                                                        result->type.elements() == 0)),
            "AOE does not compute all of its results");
  }
}

}  // namespace

std::optional<LocatedTensor> locate(const Tensor& tensor, const Place& place) {
  try {
    return LocatedTensor{place.storage, place.offset, plain_type(tensor)};
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

void flatten_call(const Event& event, BoundCall& bound) {
  auto place = event.places.begin();
  const auto flatten = [&](Value value, std::vector<std::optional<LocatedTensor>>& places) {
    places.emplace_back();
    if (auto* tensor = std::get_if<Tensor>(&value.data)) {
      places.back() = locate(*tensor, *place++);
      if (places.back()) tensor->strides = graph::contiguous(tensor->shape).strides;
    } else {
      place += std::ssize(tensors_of({.results = {value}}));
    }
    return value;
  };
  bound.call.op = event.call.op;
  for (const auto& [name, value] : event.call.arguments) {
    const List* list = value.get<List>();
    if (list == nullptr || list->empty() || list->front().get<Tensor>() == nullptr) {
      bound.call.arguments.push_back({name, flatten(value, bound.arguments)});
      continue;
    }
    for (std::size_t i = 0; i < list->size(); ++i) {
      bound.call.arguments.push_back(
          {fmt::format("{}.{}", name, i), flatten((*list)[i], bound.arguments)});
    }
  }
  for (const Value& result : event.call.results) {
    bound.call.results.push_back(flatten(result, bound.results));
  }
}

BoundGraph bind_calls(const TracedGraph& traced, const Veto& veto) {
  BoundGraph bound_graph;
  std::set<std::size_t> seen;
  const auto note_base = [&](const Tensor& tensor, const Place& place) {
    if (!seen.insert(place.storage).second) return;
    if (auto base = locate(tensor, place))
      bound_graph.bases.emplace(place.storage, std::move(*base));
  };
  for (const TracedGraph::Input& input : traced.inputs) note_base(input.tensor, {input.storage});
  for (const Event& event : traced.events) {
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    for (std::size_t i = 0; i < tensors.size(); ++i) note_base(*tensors[i], event.places.at(i));
    BoundCall& bound = bound_graph.events.emplace_back();
    try {
      bind_call(event, bound_graph.bases, veto, traced, bound);
    } catch (const std::invalid_argument& refusal) {
      bound = {refusal.what()};
      for (const Place& place : event.places) {
        (place.written ? bound.writes : bound.reads).insert(place.storage);
      }
    }
  }
  return bound_graph;
}

}  // namespace aoe::aten
