#include "python/bindings/graph/fold_check.h"

#include <bit>
#include <memory>
#include <utility>

#include "python/bindings/tensors.h"

namespace aoe::python {
namespace {

std::string decisions_text(const aten::Region& region, const WeightAddresses& addresses) {
  std::string text;
  for (const bool folded : graph::fold_decisions(region.graph, with_weights(region, addresses))) {
    text += folded ? '1' : '0';
  }
  return text;
}

}  // namespace

graph::OptimizeOptions with_weights(const aten::Region& region, const WeightAddresses& addresses) {
  graph::OptimizeOptions options = region.options;
  auto storage = region.inputs.begin();
  for (const graph::ValueId id : region.graph.inputs) {
    const graph::Role role = region.graph.values[id].role;
    const std::uintptr_t address = role == graph::Role::Constant ? addresses.at(*storage) : 0;
    options.weights.emplace_back(std::shared_ptr<void>(), std::bit_cast<const char*>(address));
    if (role != graph::Role::Scalar) ++storage;
  }
  return options;
}

void FoldCheck::add(const aten::Region& region, const WeightAddresses& addresses) {
  std::set<std::size_t> weights;
  for (const std::size_t storage : region.inputs) {
    if (addresses.contains(storage)) weights.insert(storage);
  }
  const std::string decisions = weights.empty() ? "" : decisions_text(region, addresses);
  if (decisions.empty()) return;
  regions_.push_back(region);
  weights_.merge(weights);
  planned_ += decisions + ';';
}

nanobind::bytes FoldCheck::operator()(const nanobind::list& arguments) {
  std::vector<std::uint64_t> stamp;
  for (const std::size_t position : weights_) append_weight_stamp(arguments[position], stamp);
  const nanobind::object first = arguments[*weights_.begin()];
  for (const Answer& known : answers_) {
    if (known.stamp == stamp && known.owner().is(first)) return nanobind::bytes(known.key.c_str());
  }
  std::erase_if(answers_, [&](const Answer& known) {
    const nanobind::object owner = known.owner();
    return owner.is_none() || owner.is(first);
  });

  WeightAddresses addresses;
  for (const std::size_t position : weights_) {
    addresses[position] = std::bit_cast<std::uintptr_t>(address_of(arguments[position]));
  }
  std::string key;
  for (const aten::Region& region : regions_) key += decisions_text(region, addresses) + ';';
  if (key == planned_) key.clear();
  answers_.push_back({nanobind::weakref(first), std::move(stamp), key});
  return nanobind::bytes(key.c_str());
}

}  // namespace aoe::python
