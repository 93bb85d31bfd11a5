// Folds per-channel factors and terms into the weight and bias of a convolution or matmul.
//
// The arithmetic on the weights stays in the graph. It depends only on constants, so it runs once.
// A division is never folded: it is exact whenever its quotient is representable, and a sum of
// quotients is not.
#include <limits>
#include <utility>

#include "graph/passes/magnitudes.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// A larger factor could overflow terms that cancel in the sum. A batch norm's is at most its
/// weight divided by √eps.
constexpr double kLargestFactor = 1 << 12;
/// Larger terms could overflow when combined, or could exist to round the sum, as in (y + 2²³) −
/// 2²³.
constexpr double kLargestTerm = 1 << 20;

/// A convolution or matmul with a constant weight, an optional constant bias, and a single reader.
struct LinearLayer {
  Node product;
  std::optional<ValueId> bias;
  std::size_t channel_axis = 0;
};

/// Whether `id` is constant, and varies only along that axis of `whole`.
bool per_channel(Rewriter& rewriter, ValueId id, ValueId whole, std::size_t axis) {
  const TensorType type = rewriter.graph.type(id);
  return rewriter.is_constant(id) && type.dtype == DType::Float32 &&
         type.rank() == rewriter.graph.type(whole).rank() && type.elements() == type.shape[axis];
}

std::optional<Node> exclusive_float_producer(Rewriter& rewriter, ValueId id) {
  if (rewriter.is_constant(id) || rewriter.graph.type(id).dtype != DType::Float32)
    return std::nullopt;
  return rewriter.exclusive_producer(id);
}

std::optional<LinearLayer> product_at(Rewriter& rewriter, ValueId id) {
  const auto node = exclusive_float_producer(rewriter, id);
  if (!node) return std::nullopt;
  const bool weighted = node->op == Opcode::Matmul || node->op == Opcode::Conv ||
                        (node->op == Opcode::ConvInputGrad && node->ints("groups")[0] == 1);
  if (!weighted || !rewriter.is_constant(node->inputs[1]) ||
      rewriter.graph.type(node->inputs[1]).dtype != DType::Float32)
    return std::nullopt;
  return LinearLayer{*node, std::nullopt,
                     node->op == Opcode::Matmul ? rewriter.graph.type(id).rank() - 1 : 1};
}

std::optional<LinearLayer> layer_at(Rewriter& rewriter, ValueId id) {
  const auto node = exclusive_float_producer(rewriter, id);
  if (!node || node->op != Opcode::Add) return product_at(rewriter, id);
  const std::size_t side = rewriter.is_constant(node->inputs[0]) ? 1 : 0;
  auto layer = product_at(rewriter, node->inputs[side]);
  if (!layer || rewriter.shape(node->inputs[side]) != rewriter.shape(id) ||
      !per_channel(rewriter, node->inputs[1 - side], id, layer->channel_axis))
    return std::nullopt;
  layer->bias = node->inputs[1 - side];
  return layer;
}

class NormFolder {
 public:
  explicit NormFolder(std::span<const std::shared_ptr<const char>> weights) : values_(weights) {}

  std::optional<ValueId> fold(Rewriter& rewriter, ValueId id) {
    const Node node = *rewriter.producer(id);
    const bool commutes = node.op == Opcode::Add || node.op == Opcode::Mul;
    if ((!commutes && node.op != Opcode::Sub) || rewriter.graph.type(id).dtype != DType::Float32 ||
        rewriter.feeds_discontinuity(id))
      return std::nullopt;
    for (std::size_t side = 0; side < (commutes ? 2 : 1); ++side) {
      const ValueId operand = node.inputs[1 - side];
      const auto layer =
          rewriter.is_constant(operand) ? layer_at(rewriter, node.inputs[side]) : std::nullopt;
      if (layer && rewriter.shape(node.inputs[side]) == rewriter.shape(id) &&
          per_channel(rewriter, operand, id, layer->channel_axis)) {
        const auto folded = node.op == Opcode::Mul ? fold_factor(rewriter, *layer, operand)
                                                   : fold_term(rewriter, *layer, node.op, operand);
        if (node.op == Opcode::Mul || layer->bias) decisions.push_back(folded.has_value());
        return folded;
      }
    }
    return std::nullopt;
  }

  std::vector<bool> decisions;

 private:
  bool at_most(Rewriter& rewriter, ValueId id, double limit) {
    return values_.magnitudes(rewriter, id).value_or(Magnitudes{}).max <= limit;
  }

  std::optional<ValueId> fold_term(Rewriter& rewriter, const LinearLayer& layer, Opcode op,
                                   ValueId term) {
    Graph& graph = rewriter.graph;
    if (layer.bias) {
      if (!at_most(rewriter, *layer.bias, kLargestTerm) || !at_most(rewriter, term, kLargestTerm)) {
        return std::nullopt;
      }
      term = graph.add(op, {*layer.bias, term});
    } else if (op == Opcode::Sub) {
      term = graph.add(Opcode::Neg, {term});
    }
    return graph.add(Opcode::Add, {layer.product.outputs[0], term});
  }

  std::optional<ValueId> fold_factor(Rewriter& rewriter, LinearLayer layer, ValueId factor) {
    Node& product = layer.product;
    if (!at_most(rewriter, factor, kLargestFactor) ||
        (layer.bias && !at_most(rewriter, *layer.bias, kLargestTerm))) {
      return std::nullopt;
    }
    const std::optional<Magnitudes> factors = values_.magnitudes(rewriter, factor);
    const std::optional<Magnitudes> weights = values_.magnitudes(rewriter, product.inputs[1]);
    std::optional<Magnitudes> scaled;
    if (factors && weights) {
      // A weight that became infinite or zero would make NaN of an input that is zero or infinite.
      scaled = {weights->min * factors->min, weights->max * factors->max};
      if (!(scaled->max <= std::numeric_limits<float>::max()) ||
          scaled->min < std::numeric_limits<float>::min()) {
        return std::nullopt;
      }
    }
    Graph& graph = rewriter.graph;
    Dims axes = all_axes(graph.type(factor).rank());
    if (product.op == Opcode::Conv) std::swap(axes[0], axes[1]);
    const ValueId along = permute(graph, factor, axes);
    product.inputs[1] = graph.add(Opcode::Mul, {product.inputs[1], along});
    values_.set_magnitudes(product.inputs[1], scaled);
    const TensorType type = graph.type(product.outputs[0]);
    const ValueId result =
        graph.add(product.op, product.inputs, product.attributes, {type}).front();
    if (!layer.bias) return result;
    return graph.add(Opcode::Add, {result, graph.add(Opcode::Mul, {*layer.bias, factor})});
  }

  ConstantValues values_;
};

}  // namespace

FoldedNorms fold_norms(const Graph& graph, std::span<const std::shared_ptr<const char>> weights) {
  NormFolder folder(weights);
  Graph folded = Rewriter::apply(
      graph, [&](Rewriter& rewriter, ValueId id) { return folder.fold(rewriter, id); });
  return {std::move(folded), std::move(folder.decisions)};
}

}  // namespace aoe::graph::passes
