#include "graph/passes/magnitudes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <utility>

#include "graph/reference/reference.h"

namespace aoe::graph::passes {
namespace {

Magnitudes measure(const void* floats, std::int64_t count) {
  Magnitudes bounds;
  for (std::int64_t i = 0; i < count; ++i) {
    float value = 0;  // A weight within a model's file may lie at any address.
    std::memcpy(&value, static_cast<const char*>(floats) + i * sizeof value, sizeof value);
    const double size =
        std::isnan(value) ? std::numeric_limits<float>::infinity() : std::abs(value);
    if (size != 0) bounds.min = std::min(bounds.min, size);
    bounds.max = std::max(bounds.max, size);
  }
  return bounds;
}

template <typename Element>
std::optional<std::pair<double, double>> range_of(const void* elements, std::int64_t count) {
  Element least = std::numeric_limits<Element>::max();
  Element most = std::numeric_limits<Element>::lowest();
  for (std::int64_t i = 0; i < count; ++i) {
    Element value{};
    std::memcpy(&value, static_cast<const char*>(elements) + i * sizeof value, sizeof value);
    if (std::isnan(value)) return std::nullopt;
    least = std::min(least, value);
    most = std::max(most, value);
  }
  return std::pair<double, double>{least, most};
}

}  // namespace

std::optional<std::pair<double, double>> ConstantValues::range(Rewriter& rewriter, ValueId id) {
  while (const auto seen = rewriter.producer(id, Opcode::View)) id = seen->inputs[0];
  const void* elements = rewriter.is_constant(id) ? contents(rewriter, id) : nullptr;
  if (elements == nullptr) return std::nullopt;
  const TensorType& type = rewriter.graph.type(id);
  if (type.dtype == DType::Int8) return range_of<std::int8_t>(elements, type.span());
  if (type.dtype == DType::Uint8) return range_of<std::uint8_t>(elements, type.span());
  return type.dtype == DType::Float32 ? range_of<float>(elements, type.span()) : std::nullopt;
}

double ConstantValues::share_outside(Rewriter& rewriter, ValueId id, IntegerRange inside) {
  while (const auto seen = rewriter.producer(id, Opcode::View)) id = seen->inputs[0];
  const void* elements = rewriter.is_constant(id) ? contents(rewriter, id) : nullptr;
  const std::int64_t count = rewriter.graph.type(id).span();
  if (elements == nullptr || count == 0) return 1;
  const auto* bytes = static_cast<const std::uint8_t*>(elements);
  const auto is_outside =
      [least = static_cast<std::uint8_t>(inside.least),
       width = static_cast<std::uint8_t>(inside.most - inside.least)](std::uint8_t byte) {
        return static_cast<std::uint8_t>(byte - least) > width;
      };
  // Compilers vectorise a loop of a constant length, and this one reads every quantised weight.
  constexpr std::int64_t kChunk = 128;
  std::int64_t outside = std::count_if(bytes + count / kChunk * kChunk, bytes + count, is_outside);
  for (std::int64_t first = 0; first + kChunk <= count; first += kChunk) {
    std::uint8_t in_chunk = 0;
    for (std::int64_t i = 0; i < kChunk; ++i) in_chunk += is_outside(bytes[first + i]) ? 1 : 0;
    outside += in_chunk;
  }
  return static_cast<double>(outside) / static_cast<double>(count);
}

std::optional<Magnitudes> ConstantValues::magnitudes(Rewriter& rewriter, ValueId id) {
  // The bounds of a view's operand hold for the view too, which saves copying a transposed weight.
  if (const auto seen = rewriter.producer(id, Opcode::View)) id = seen->inputs[0];
  const auto [known, added] = magnitudes_.try_emplace(id);
  if (const void* floats = added ? contents(rewriter, id) : nullptr) {
    known->second = measure(floats, rewriter.graph.type(id).span());
  }
  return known->second;
}

const void* ConstantValues::contents(Rewriter& rewriter, ValueId id) {
  std::set<ValueId> needed;
  for (std::vector<ValueId> open{id}; !open.empty();) {
    const ValueId next = open.back();
    open.pop_back();
    if (contents_.contains(next) || !needed.insert(next).second) continue;
    if (const auto node = rewriter.producer(next)) {
      open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  // A `Rewriter` numbers the inputs by their positions, and other values in topological order.
  for (const ValueId next : needed) {
    if (const auto node = rewriter.producer(next)) {
      evaluate_node(rewriter.graph, *node);
    } else {
      contents_[next] = next < weights_.size() ? weights_[next].get() : nullptr;
    }
  }
  return contents_.at(id);
}

void ConstantValues::evaluate_node(const Graph& graph, const Node& node) {
  Graph alone;
  std::vector<const void*> operands;
  Node copy = node;
  for (ValueId& id : copy.inputs) {
    operands.push_back(contents_.at(id));
    id = alone.input(graph.type(id));
  }
  for (ValueId& id : copy.outputs) {
    contents_[id] = nullptr;
    alone.values.push_back({graph.type(id)});
    id = alone.values.size() - 1;
  }
  if (std::ranges::count(operands, nullptr) > 0) return;
  alone.outputs = copy.outputs;
  alone.nodes.push_back(std::move(copy));
  std::vector<std::vector<std::byte>> results = evaluate(alone, operands);
  for (std::size_t i = 0; i < results.size(); ++i) {
    contents_[node.outputs[i]] = results_.emplace_back(std::move(results[i])).data();
  }
}

}  // namespace aoe::graph::passes
