#include "frontend/aten/binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

#include "frontend/aten/lowering/builder.h"
#include "frontend/aten/lowering/strides.h"
#include "graph/analysis/bucket.h"

namespace aoe::aten {
namespace {

using Bases = std::map<std::size_t, Located>;

void check_part(const Part& part, const Bases& bases, Binding& binding) {
  const auto base_of = [&](const Located& tensor) -> const Located& {
    require(bases.contains(tensor.storage), "it reads a view of a tensor that is not plain");
    return bases.at(tensor.storage);
  };
  for (const Slot& slot : part.inputs) {
    const Located& tensor = binding[slot].value();
    require(sight(base_of(tensor), tensor).has_value(), "it reads an unusual view");
    binding.reads.insert(tensor.storage);
  }
  for (std::size_t i = 0; i < part.outputs.size(); ++i) {
    const Slot& slot = part.outputs[i];
    if (slot.kind == Slot::Result) {
      require(slot.index < binding.results.size());
      if (binding.call.results[slot.index].none()) continue;
    }
    const std::optional<Located>& tensor = binding[slot];
    const graph::TensorType& made = part.subgraph.type(part.subgraph.outputs[i]);
    require(
        tensor && tensor->type.dtype == made.dtype && tensor->type.elements() == made.elements(),
        "its result is not of the kind that AOE makes");
    require(cover_each_other(base_of(*tensor), *tensor), "it writes to part of a tensor");
    binding.writes.insert(tensor->storage);
  }
  for (const std::size_t argument : part.scalars) {
    const double number = binding.call.arguments[argument].value.get<Scalar>()->value;
    require(!std::isfinite(number) || std::abs(number) <= std::numeric_limits<float>::max(),
            "a number is too large for float32");
  }
}

bool multiplies_bfloat16(const graph::Graph& part) {
  return std::ranges::any_of(part.nodes, [&](const graph::Node& node) {
    const graph::OpKind kind = graph::kind_of(node);
    if (kind != graph::OpKind::Contraction && kind != graph::OpKind::Attention) return false;
    const graph::TensorType& first = part.type(node.inputs[0]);
    const bool depthwise =
        node.attributes.contains("groups") && node.ints("groups")[0] == first.shape[1];
    return first.dtype == graph::DType::BFloat16 && !depthwise;
  });
}

/// Throws the reason, if the call stays with the framework.
void bind_call(const Event& event, const Bases& bases, const Veto& veto, const Traced& traced,
               Binding& binding) {
  require(!event.call.op.empty(), "its file is lost");
  spell_out(event, binding);
  auto lowered = lower_in_graph(binding.call);
  if (const auto* refusal = std::get_if<Refusal>(&lowered)) require(false, refusal->reason);
  binding.lowering = std::get<Lowering>(std::move(lowered));
  for (const Part& part : binding.lowering.parts) {
    check_part(part, bases, binding);
    require(traced.products != Products::NoBFloat16 || !multiplies_bfloat16(part.subgraph),
            "PyTorch multiplies bfloat16 with AMX");
    require(traced.sizing != Sizing::OnlyBuckets ||
                std::ranges::all_of(part.subgraph.nodes, graph::has_buckets),
            "its shapes change, and it needs a kernel for each");
    if (const auto why = veto ? veto(part.subgraph) : std::nullopt) require(false, *why);
  }
  for (std::size_t i = 0; i < binding.results.size(); ++i) {
    const std::optional<Located>& result = binding.results[i];
    require(
        binding.call.results[i].none() ||
            (result && (binding.writes.contains(result->storage) || result->type.elements() == 0)),
        "AOE does not make all of its results");
  }
}

}  // namespace

std::optional<Located> located(const Tensor& tensor, const Place& place) {
  try {
    return Located{place.storage, place.offset, plain_type(tensor)};
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

void spell_out(const Event& event, Binding& binding) {
  auto place = event.places.begin();
  const auto take = [&](Value value, std::vector<std::optional<Located>>& places) {
    places.emplace_back();
    if (auto* tensor = std::get_if<Tensor>(&value.data)) {
      places.back() = located(*tensor, *place++);
      if (places.back()) tensor->strides = graph::contiguous(tensor->shape).strides;
    } else {
      place += std::ssize(tensors_of({.results = {value}}));
    }
    return value;
  };
  binding.call.op = event.call.op;
  for (const auto& [name, value] : event.call.arguments) {
    const List* list = value.get<List>();
    if (list == nullptr || list->empty() || list->front().get<Tensor>() == nullptr) {
      binding.call.arguments.push_back({name, take(value, binding.arguments)});
      continue;
    }
    for (std::size_t i = 0; i < list->size(); ++i) {
      binding.call.arguments.push_back(
          {fmt::format("{}.{}", name, i), take((*list)[i], binding.arguments)});
    }
  }
  for (const Value& result : event.call.results) {
    binding.call.results.push_back(take(result, binding.results));
  }
}

Bindings bind_calls(const Traced& traced, const Veto& veto) {
  Bindings bindings;
  std::set<std::size_t> met;
  const auto meet = [&](const Tensor& tensor, const Place& place) {
    if (!met.insert(place.storage).second) return;
    if (auto base = located(tensor, place)) bindings.bases.emplace(place.storage, std::move(*base));
  };
  for (const Traced::Input& input : traced.inputs) meet(input.tensor, {input.storage});
  for (const Event& event : traced.events) {
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    for (std::size_t i = 0; i < tensors.size(); ++i) meet(*tensors[i], event.places.at(i));
    Binding& binding = bindings.events.emplace_back();
    try {
      bind_call(event, bindings.bases, veto, traced, binding);
    } catch (const std::invalid_argument& refusal) {
      binding = {refusal.what()};
      for (const Place& place : event.places) {
        (place.written ? binding.writes : binding.reads).insert(place.storage);
      }
    }
  }
  return bindings;
}

}  // namespace aoe::aten
