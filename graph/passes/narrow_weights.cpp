// Keeps dequantised weights narrow where they are multiplied by floats, or used as a table.
#include <algorithm>
#include <functional>
#include <utility>

#include "graph/composites.h"
#include "graph/passes/magnitudes.h"
#include "graph/passes/nibbles.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/quantization.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// A constant matrix of bytes whose scales and zero points are the same within each block of rows.
struct BlockedMatrix {
  ValueId bytes = 0;
  ValueId scales = 0;  ///< This and `zeros` broadcast to [blocks, columns].
  ValueId zeros = 0;
  std::int64_t block = 0;
  std::int64_t bits = 8;
};

class NarrowRewriter {
 public:
  NarrowRewriter(Rewriter& rewriter, ConstantValues& constants)
      : rewriter_(rewriter), graph_(rewriter.graph), constants_(constants) {}

  std::optional<ValueId> rewrite(const Node& node) {
    if (node.op != Opcode::Matmul && node.op != Opcode::Take) return std::nullopt;
    if (graph_.type(node.outputs[0]).dtype != DType::Float32 ||
        rewriter_.is_constant(node.outputs[0])) {
      return std::nullopt;
    }
    return node.op == Opcode::Matmul ? multiply(node) : look_up(node);
  }

 private:
  /// Describes the matrix that `mapping` takes from `id`, if that is a dequantised constant.
  std::optional<BlockedMatrix> blocked_matrix(ValueId id, View mapping) {
    if (const auto inner = rewriter_.producer(id, Opcode::View)) {
      const std::optional<View> both = compose(view_of(graph_, *inner), mapping);
      if (!both) return std::nullopt;
      mapping = *both;
      id = inner->inputs[0];
    }
    const auto node = rewriter_.producer(id, Opcode::Dequantize);
    if (!node || !rewriter_.is_constant(id)) return std::nullopt;
    const TensorType bytes = graph_.type(node->inputs[0]);
    const auto has_dtype = [&](ValueId of, DType dtype) { return graph_.type(of).dtype == dtype; };
    if (!is_byte(bytes.dtype) || bytes.shape != rewriter_.shape(id) ||
        !has_dtype(id, DType::Float32) || !has_dtype(node->inputs[1], DType::Float32) ||
        !has_dtype(node->inputs[2], bytes.dtype)) {
      return std::nullopt;
    }
    // A front end gives a block an axis of its own.
    Dims sizes = bytes.shape;
    std::erase_if(sizes, [&](std::int64_t size) { return size > mapping.shape[0]; });
    sizes.insert(sizes.end(), {mapping.shape[0], 1});
    std::ranges::sort(sizes, std::greater<>());
    for (const std::int64_t block : sizes) {
      const auto scales = by_block(node->inputs[1], bytes.shape, mapping, block);
      auto zeros = by_block(node->inputs[2], bytes.shape, mapping, block);
      if (!scales || !zeros) continue;
      const auto zero_range = constants_.range(rewriter_, node->inputs[2]);
      if (zero_range && zero_range->first == zero_range->second) zeros = View{{1, 1}, {0, 0}};
      const bool nibbles = has_four_bits(node->inputs[2]) && has_four_bits(node->inputs[0]);
      return BlockedMatrix{view(graph_, node->inputs[0], mapping),
                           view(graph_, node->inputs[1], *scales),
                           view(graph_, node->inputs[2], *zeros), block, nibbles ? 4 : 8};
    }
    return std::nullopt;
  }

  /// The view of a scale or a zero point that has a row for each block, if it is the same within
  /// each.
  std::optional<View> by_block(ValueId parameter, const Dims& whole, const View& mapping,
                               std::int64_t block) {
    if (graph_.type(parameter).elements() == 1) return View{{1, 1}, {0, 0}};
    const View split{{(mapping.shape[0] + block - 1) / block, block, mapping.shape[1]},
                     {block * mapping.strides[0], mapping.strides[0], mapping.strides[1]},
                     mapping.offset};
    const std::optional<View> seen = operand_view(rewriter_.shape(parameter), whole, split);
    if (!seen || seen->shape[1] > 1) return std::nullopt;
    return View{
        {seen->shape[0], seen->shape[2]}, {seen->strides[0], seen->strides[2]}, seen->offset};
  }

  bool has_four_bits(ValueId id) {
    while (const auto seen = rewriter_.producer(id, Opcode::View)) id = seen->inputs[0];
    // Looking at the parts of a padded weight saves evaluating it.
    const auto joined = rewriter_.producer(id, Opcode::Concat);
    const IntegerRange allowed = weight_range(graph_.type(id).dtype, 4);
    return std::ranges::all_of(joined ? joined->inputs : std::vector{id}, [&](ValueId part) {
      return constants_.share_outside(rewriter_, part, allowed) == 0;
    });
  }

  std::optional<ValueId> multiply(const Node& node) {
    // With shorter blocks, the packed scales would be larger than the weights.
    constexpr std::int64_t kShortestBlock = 4;
    const Dims shape = rewriter_.shape(node.inputs[1]);
    const std::int64_t depth = shape[shape.size() - 2];
    const std::int64_t columns = shape.back();
    const TensorType left = graph_.type(node.inputs[0]);
    if (left.dtype != DType::Float32 || graph_.type(node.inputs[1]).elements() != depth * columns)
      return std::nullopt;
    const auto w = blocked_matrix(node.inputs[1], row_major({depth, columns}));
    if (!w || w->block < std::min(depth, kShortestBlock)) return std::nullopt;
    const std::int64_t rows = left.elements() / depth;
    const ValueId a = reshape(graph_, node.inputs[0], {rows, depth});
    const ValueId scales = expand(graph_, w->scales, {(depth + w->block - 1) / w->block, columns});
    Attributes attributes{{"block", Dims{w->block}}, {"bits", Dims{w->bits}}};
    if (node.attributes.contains("activation_bits") && w->bits == 4)
      attributes["activation_bits"] = node.ints("activation_bits");
    const ValueId product = graph_.add(Opcode::DequantizeMatmul, {a, w->bytes, scales, w->zeros},
                                       attributes, {contiguous({rows, columns})})[0];
    return reshape(graph_, product, rewriter_.shape(node.outputs[0]));
  }

  /// Takes a table's bytes, scales and zero points, and dequantises only those.
  std::optional<ValueId> look_up(const Node& node) {
    const std::int64_t axis = node.ints("axis")[0];
    View mapping = row_major(rewriter_.shape(node.inputs[0]));
    if (mapping.shape.size() != 2 || rewriter_.shape(node.inputs[1])[1 - axis] != 1)
      return std::nullopt;
    if (axis == 0) {
      std::ranges::reverse(mapping.shape);
      std::ranges::reverse(mapping.strides);
    }
    const auto table = blocked_matrix(node.inputs[0], mapping);
    if (!table) return std::nullopt;
    const std::int64_t width = mapping.shape[0];
    const std::int64_t count = graph_.type(node.inputs[1]).elements();
    const ValueId ids = reshape(graph_, node.inputs[1], {count, 1});
    const auto parameter = [&](ValueId id) {
      id = transpose(graph_, id);
      if (rewriter_.shape(id)[0] > 1) id = take(graph_, id, ids, 0);
      const Dims shape = rewriter_.shape(id);
      if (shape[1] == 1) return id;
      id = expand(graph_, reshape(graph_, id, {shape[0], shape[1], 1}),
                  {shape[0], shape[1], table->block});
      return slice(graph_, reshape(graph_, id, {shape[0], shape[1] * table->block}), 1, 0, width);
    };
    const ValueId entries = transpose(graph_, table->bytes);
    const ValueId bytes = table->bits == 4 && width % 2 == 0 ? take_nibbles(entries, ids)
                                                             : take(graph_, entries, ids, 0);
    const ValueId scales = parameter(table->scales);
    const ValueId rows = dequantize(graph_, bytes, scales, parameter(table->zeros));
    return axis == 0 ? rows : transpose(graph_, rows);
  }

  /// Takes rows of 4-bit values from a table that holds each row's two halves in the same bytes.
  /// That table is a constant, so it is computed once and stored in place of `entries`.
  ValueId take_nibbles(ValueId entries, ValueId ids) {
    const DType dtype = graph_.type(entries).dtype;
    const std::int64_t half = rewriter_.shape(entries)[1] / 2;
    const auto least = static_cast<double>(weight_range(dtype, 4).least);
    const auto with = [&](Opcode op, ValueId x, double number) {
      return graph_.add(op, {x, graph_.constant(number)});
    };
    const auto nibbles = [&](std::int64_t first) {
      return with(Opcode::Sub, slice(graph_, entries, 1, first, half), least);
    };
    const ValueId high_half = with(Opcode::Mul, nibbles(half), 16);
    const ValueId both = graph_.add(Opcode::Add, {high_half, nibbles(0)});
    const ValueId taken =
        take(graph_, typed_pointwise(graph_, Opcode::Copy, {both}, DType::Uint8), ids, 0);
    return unpack_nibbles(graph_, taken, dtype);
  }

  Rewriter& rewriter_;
  Graph& graph_;
  ConstantValues& constants_;
};

}  // namespace

Graph keep_weights_narrow(const Graph& graph,
                          std::span<const std::shared_ptr<const char>> weights) {
  ConstantValues constants(weights);
  return Rewriter::apply(tidy(graph), [&](Rewriter& rewriter, ValueId id) {
    return NarrowRewriter(rewriter, constants).rewrite(*rewriter.producer(id));
  });
}

}  // namespace aoe::graph::passes
