#include <bit>
#include <cmath>
#include <map>
#include <tuple>

#include "graph/operators.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

std::optional<ValueId> drop_identity(Rewriter& to, const Node& node) {
  const auto unchanged = [&](ValueId id) -> std::optional<ValueId> {
    const TensorType& type = to.graph.type(id);
    const TensorType& result = to.graph.type(node.outputs[0]);
    return type.shape == result.shape && type.dtype == result.dtype ? std::optional{id}
                                                                    : std::nullopt;
  };
  const bool sum = node.op == "add" || node.op == "sub";
  if (sum || node.op == "mul" || node.op == "div") {
    const auto neutral = [&](ValueId id) {
      const std::optional<double> number = to.number(id);
      if (number != (sum ? 0 : 1)) return false;
      // −0 + 0 is +0, so among floats only x − 0 and x + −0 are x.
      return !sum || !is_float(to.graph.type(node.outputs[0]).dtype) ||
             std::signbit(*number) == (node.op == "add");
    };
    if (neutral(node.inputs[1])) return unchanged(node.inputs[0]);
    const bool commutes = node.op == "add" || node.op == "mul";
    if (commutes && neutral(node.inputs[0])) return unchanged(node.inputs[1]);
  }
  if (node.op != "neg" && node.op != "relu" && node.op != "abs") return std::nullopt;
  const auto inner = to.producer(node.inputs[0], node.op);
  if (!inner || !unchanged(node.inputs[0])) return std::nullopt;
  return unchanged(node.op == "neg" ? inner->inputs[0] : node.inputs[0]);
}

/// The gradient of a split is a sum of its parts, each padded with zeros. That is one concat.
std::optional<ValueId> join_padded(Rewriter& to, const Node& node) {
  // Each join lists all parts so far, so without a limit the time would grow as their square.
  constexpr std::size_t kMostParts = 256;
  // Without the addition, a part's −0 does not become +0.
  if (node.op != "add" || to.before_jump(node.outputs[0])) return std::nullopt;
  const auto left = to.own(node.inputs[0], "concat");
  const auto right = to.own(node.inputs[1], "concat");
  const TensorType type = to.graph.type(node.outputs[0]);
  if (!left || !right || left->attributes != right->attributes ||
      left->inputs.size() + right->inputs.size() > kMostParts)
    return std::nullopt;
  const std::int64_t axis = left->ints("axis")[0];
  std::multimap<std::int64_t, ValueId> starts;
  for (const Node& padded : {*left, *right}) {
    const TensorType& whole = to.graph.type(padded.outputs[0]);
    if (whole.shape != type.shape || whole.dtype != type.dtype) return std::nullopt;
    std::int64_t start = 0;
    for (const ValueId part : padded.inputs) {
      const auto fill = to.producer(part, "copy");
      if (!fill || to.number(fill->inputs[0]) != 0.0) starts.emplace(start, part);
      start += to.shape(part)[axis];
    }
  }
  std::vector<ValueId> parts;
  std::int64_t end = 0;
  const auto pad_up_to = [&](std::int64_t start) {
    if (start == end) return;
    Dims gap = type.shape;
    gap[axis] = start - end;
    const ValueId zero = to.graph.constant(0);
    parts.push_back(to.graph.add("copy", {zero}, {}, {contiguous(gap, type.dtype)}).front());
  };
  for (const auto& [start, part] : starts) {
    if (start < end) return std::nullopt;
    pad_up_to(start);
    parts.push_back(part);
    end = start + to.shape(part)[axis];
  }
  pad_up_to(type.shape[axis]);
  return concat(to.graph, std::move(parts), axis);
}

/// All that decides a node's result. Numbers are their bits, so that NaNs and zeros compare.
using Signature =
    std::tuple<std::string, std::vector<ValueId>, std::map<std::string, Dims>, Dims, DType>;

Signature signature_of(const Graph& graph, const Node& node) {
  std::map<std::string, Dims> attributes;
  for (const auto& [name, value] : node.attributes) {
    const auto* real = std::get_if<double>(&value);
    attributes[name] =
        real != nullptr ? Dims{std::bit_cast<std::int64_t>(*real)} : std::get<Dims>(value);
  }
  const TensorType& type = graph.type(node.outputs[0]);
  return {node.op, node.inputs, std::move(attributes), type.shape, type.dtype};
}

}  // namespace

Graph simplify(const Graph& graph) {
  std::map<Signature, ValueId> seen;
  return Rewriter::apply(graph, [&](Rewriter& to, ValueId id) -> std::optional<ValueId> {
    const Node node = *to.producer(id);
    if (kind_of(node) == OpKind::Opaque) return std::nullopt;
    if (const auto same = drop_identity(to, node)) return same;
    if (const auto joined = join_padded(to, node)) return joined;
    return seen.try_emplace(signature_of(to.graph, node), id).first->second;
  });
}

}  // namespace aoe::graph::passes
