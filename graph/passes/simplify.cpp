// Common subexpression elimination, and algebraic simplifications that keep results exact.
#include <bit>
#include <cmath>
#include <map>
#include <tuple>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

std::optional<ValueId> drop_identity(Rewriter& rewriter, const Node& node) {
  const auto unchanged = [&](ValueId id) -> std::optional<ValueId> {
    const TensorType& type = rewriter.graph.type(id);
    const TensorType& result = rewriter.graph.type(node.outputs[0]);
    return type.shape == result.shape && type.dtype == result.dtype ? std::optional{id}
                                                                    : std::nullopt;
  };
  const bool sum = node.op == Opcode::Add || node.op == Opcode::Sub;
  if (sum || node.op == Opcode::Mul || node.op == Opcode::Div) {
    const auto neutral = [&](ValueId id) {
      const std::optional<double> number = rewriter.literal(id);
      if (number != (sum ? 0 : 1)) return false;
      // −0 + 0 is +0, so among floats only x − 0 and x + −0 are x.
      return !sum || !is_float(rewriter.graph.type(node.outputs[0]).dtype) ||
             std::signbit(*number) == (node.op == Opcode::Add);
    };
    if (neutral(node.inputs[1])) return unchanged(node.inputs[0]);
    const bool commutes = node.op == Opcode::Add || node.op == Opcode::Mul;
    if (commutes && neutral(node.inputs[0])) return unchanged(node.inputs[1]);
  }
  if (node.op != Opcode::Neg && node.op != Opcode::Relu && node.op != Opcode::Abs)
    return std::nullopt;
  const auto inner = rewriter.producer(node.inputs[0], node.op);
  if (!inner || !unchanged(node.inputs[0])) return std::nullopt;
  return unchanged(node.op == Opcode::Neg ? inner->inputs[0] : node.inputs[0]);
}

/// The gradient of a split is a sum of its parts, each padded with zeros. Replaces that sum by a
/// concat.
std::optional<ValueId> join_padded(Rewriter& rewriter, const Node& node) {
  // Each join lists all parts so far, so without a limit the time would grow as their square.
  constexpr std::size_t kMaxParts = 256;
  // Without the addition, a part's −0 does not become +0.
  if (node.op != Opcode::Add || rewriter.feeds_discontinuity(node.outputs[0])) return std::nullopt;
  const auto left = rewriter.exclusive_producer(node.inputs[0], Opcode::Concat);
  const auto right = rewriter.exclusive_producer(node.inputs[1], Opcode::Concat);
  const TensorType type = rewriter.graph.type(node.outputs[0]);
  if (!left || !right || left->attributes != right->attributes ||
      left->inputs.size() + right->inputs.size() > kMaxParts)
    return std::nullopt;
  const std::int64_t axis = left->ints("axis")[0];
  std::multimap<std::int64_t, ValueId> starts;
  for (const Node& padded : {*left, *right}) {
    const TensorType& whole = rewriter.graph.type(padded.outputs[0]);
    if (whole.shape != type.shape || whole.dtype != type.dtype) return std::nullopt;
    std::int64_t start = 0;
    for (const ValueId part : padded.inputs) {
      const auto fill = rewriter.producer(part, Opcode::Copy);
      if (!fill || rewriter.literal(fill->inputs[0]) != 0.0) starts.emplace(start, part);
      start += rewriter.shape(part)[axis];
    }
  }
  std::vector<ValueId> parts;
  std::int64_t end = 0;
  const auto pad_up_to = [&](std::int64_t start) {
    if (start == end) return;
    Dims gap = type.shape;
    gap[axis] = start - end;
    const ValueId zero = rewriter.graph.constant(0);
    parts.push_back(
        rewriter.graph.add(Opcode::Copy, {zero}, {}, {contiguous(gap, type.dtype)}).front());
  };
  for (const auto& [start, part] : starts) {
    if (start < end) return std::nullopt;
    pad_up_to(start);
    parts.push_back(part);
    end = start + rewriter.shape(part)[axis];
  }
  pad_up_to(type.shape[axis]);
  return concat(rewriter.graph, std::move(parts), axis);
}

/// Everything that determines a node's result. Numbers are stored as their bits, so that NaNs and
/// signed zeros compare correctly.
using Signature =
    std::tuple<Opcode, std::vector<ValueId>, std::map<std::string, Dims>, Dims, DType>;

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
  return Rewriter::apply(graph, [&](Rewriter& rewriter, ValueId id) -> std::optional<ValueId> {
    const Node node = *rewriter.producer(id);
    if (kind_of(node) == OpKind::Opaque) return std::nullopt;
    if (const auto same = drop_identity(rewriter, node)) return same;
    if (const auto joined = join_padded(rewriter, node)) return joined;
    return seen.try_emplace(signature_of(rewriter.graph, node), id).first->second;
  });
}

}  // namespace aoe::graph::passes
