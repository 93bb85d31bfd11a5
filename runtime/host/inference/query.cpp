#include "runtime/host/inference/query.h"

#include <algorithm>

#include "runtime/host/by_rule.h"

namespace aoe::host {

ElementType Query::type(std::size_t index) const {
  if (call().has(index)) return constants[index]->type;
  return index < inputs.size() ? inputs[index].type : 0;
}

Dims Query::shape(std::size_t index) const {
  if (call().has(index)) return call().input(index).shape;
  if (index >= inputs.size() || !inputs[index].shape) throw UnknownRank{};
  return *inputs[index].shape;
}

Dims Query::shape(std::size_t index, std::size_t rank) const {
  const bool ranked = call().has(index) || (index < inputs.size() && inputs[index].shape);
  Dims sizes = ranked ? shape(index) : Dims(rank, kOpen);
  if (sizes.size() != rank) throw UnknownRank{};
  return sizes;
}

std::size_t Query::length(std::size_t index) const {
  const int64_t count = open_product(shape(index));
  if (count < 0 || count > int64_t{2 * graph::kMaxRank}) throw UnknownRank{};
  return count;
}

std::optional<Dims> Query::known(std::size_t index) const {
  return call().has(index) ? std::optional(call().integers(index)) : std::nullopt;
}

int64_t Query::known_size(std::size_t index) const {
  return call().has(index) ? call().integer(index) : kOpen;
}

Dims Query::sizes(std::size_t index) const {
  return known(index).value_or(Dims(length(index), kOpen));
}

std::optional<Dims> Query::known_list(Name name, std::size_t index, int64_t since) {
  return list(name, index, since).find(call());
}

int64_t open_product(const Dims& shape, std::size_t first, std::size_t last) {
  int64_t count = 1;
  for (std::size_t axis = first; axis < std::min(last, shape.size()); ++axis) {
    if (shape[axis] < 0 || __builtin_mul_overflow(count, shape[axis], &count)) return kOpen;
  }
  return count;
}

Dims open_broadcast(Dims a, Dims b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1 || (a[axis] == kOpen && b[axis] != 1)) a[axis] = b[axis];
  }
  return a;
}

std::vector<StaticType> infer_outputs(const onnx::NodeDef& node, std::span<const StaticType> inputs,
                                      std::span<const Value* const> constants) {
  static const Inferences table = [] {
    Inferences all;
    add_movement_inferences(all);
    add_computing_inferences(all);
    return all;
  }();
  const auto& [domain, name, overload] = node.op;
  const auto found = table.find(domain.empty() ? name : domain + '.' + name);
  if (found == table.end()) return infer_by_rule(node, inputs, constants);
  Query query{Node(node), inputs, constants};
  query.outputs.resize(node.outputs.size(), {query.type(0)});
  try {
    found->second(query);
  } catch (const UnknownRank&) {
    return query.outputs;
  } catch (const std::invalid_argument&) {
    return {};  // The node's first run says why it is not valid.
  }
  for (StaticType& output : query.outputs) {
    if (!output.shape) continue;
    for (int64_t& size : *output.shape) {
      if (size < 0 || size > graph::kMaxElements) size = kOpen;
    }
    if (output.shape->size() > graph::kMaxRank) output.shape.reset();
  }
  return query.outputs;
}

}  // namespace aoe::host
