// A rotary embedding is x · cos + concat(−x₂, x₁) · sin, where x₁ and x₂ are the halves of x's last
// axis. Its gradient is dy · cos + concat(t₂, −t₁), where t = dy · sin. Moving the concat to the
// end leaves only pointwise operators on halves, which are one kernel.
#include <algorithm>
#include <optional>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// Matches a concat of two equal slices of one value, of which one is negated.
std::optional<Node> swapped_halves(Rewriter& rewriter, ValueId id) {
  auto node = rewriter.exclusive_producer(id, Opcode::Concat);
  if (!node || node->inputs.size() != 2 ||
      node->ints("axis")[0] + 1 != std::ssize(rewriter.shape(id)) ||
      rewriter.shape(node->inputs[0]) != rewriter.shape(node->inputs[1])) {
    return std::nullopt;
  }
  for (const std::size_t side : {0, 1}) {
    const auto negated = rewriter.exclusive_producer(node->inputs[side], Opcode::Neg);
    const auto one = negated ? rewriter.producer(negated->inputs[0], Opcode::View) : std::nullopt;
    const auto other = rewriter.producer(node->inputs[1 - side], Opcode::View);
    if (one && other && one->inputs == other->inputs) return node;
  }
  return std::nullopt;
}

ValueId half_slice(Rewriter& rewriter, ValueId id, std::int64_t side) {
  const Dims shape = rewriter.shape(id);
  if (shape.empty() || shape.back() == 1) return id;
  return slice(rewriter.graph, id, shape.size() - 1, side * (shape.back() / 2), shape.back() / 2);
}

/// Adds a pointwise node like `node`, on the operands that `half` gives, for half of its result.
ValueId on_halves(Rewriter& rewriter, Node node, const std::function<ValueId(ValueId)>& half) {
  const TensorType whole = rewriter.graph.type(node.outputs[0]);
  Dims shape = whole.shape;
  shape.back() /= 2;
  std::ranges::transform(node.inputs, node.inputs.begin(), half);
  return rewriter.graph.add(node.op, node.inputs, node.attributes, {contiguous(shape, whole.dtype)})
      .front();
}

/// An operand of `swapped_halves`. If it is half of a product that nothing else reads, only that
/// half is multiplied.
ValueId swapped_part(Rewriter& rewriter, ValueId id) {
  if (const auto negated = rewriter.exclusive_producer(id, Opcode::Neg)) {
    const TensorType type = rewriter.graph.type(id);
    return rewriter.graph.add(Opcode::Neg, {swapped_part(rewriter, negated->inputs[0])}, {}, {type})
        .front();
  }
  const auto part = rewriter.exclusive_producer(id, Opcode::View);
  const auto product =
      part ? rewriter.exclusive_producer(part->inputs[0], Opcode::Mul, 2) : std::nullopt;
  if (!product) return id;
  const View mapping = view_of(rewriter.graph, *part);
  Dims whole = mapping.shape;
  whole.back() *= 2;
  const std::int64_t side = mapping.offset == 0 ? 0 : 1;
  if (rewriter.shape(part->inputs[0]) != whole ||
      mapping != View{mapping.shape, row_major(whole).strides, side * mapping.shape.back()}) {
    return id;
  }
  return on_halves(rewriter, *product,
                   [&](ValueId factor) { return half_slice(rewriter, factor, side); });
}

std::optional<ValueId> split_rotation(Rewriter& rewriter, ValueId id) {
  const auto sum = rewriter.producer(id, Opcode::Add);
  if (!sum || rewriter.is_constant(id)) return std::nullopt;
  const Dims shape = rewriter.shape(id);
  const auto product_of = [&](ValueId term) {
    return rewriter.shape(term) == shape ? rewriter.exclusive_producer(term, Opcode::Mul)
                                         : std::nullopt;
  };
  const auto is_swapped = [&](ValueId value) {
    return swapped_halves(rewriter, value).has_value();
  };
  const auto rotates = [&](ValueId term) {
    const auto product = product_of(term);
    return product ? std::ranges::any_of(product->inputs, is_swapped) : is_swapped(term);
  };
  if (std::ranges::none_of(sum->inputs, rotates)) return std::nullopt;

  std::vector<ValueId> halves;
  for (const std::int64_t side : {0, 1}) {
    const auto half = [&](ValueId value) {
      const auto swapped = swapped_halves(rewriter, value);
      return swapped ? swapped_part(rewriter, swapped->inputs[side])
                     : half_slice(rewriter, value, side);
    };
    halves.push_back(on_halves(rewriter, *sum, [&](ValueId term) {
      const auto product = product_of(term);
      return product ? on_halves(rewriter, *product, half) : half(term);
    }));
  }
  return concat(rewriter.graph, halves, shape.size() - 1);
}

}  // namespace

Graph split_rotations(const Graph& graph) {
  bool changed = false;
  Graph split = Rewriter::apply(graph, [&](Rewriter& rewriter, ValueId id) {
    const std::optional<ValueId> replacement = split_rotation(rewriter, id);
    changed = changed || replacement.has_value();
    return replacement;
  });
  // Both halves must read the same views, or they would not fuse.
  return changed ? simplify(tidy(split)) : split;
}

}  // namespace aoe::graph::passes
