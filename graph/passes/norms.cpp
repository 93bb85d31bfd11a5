// The folding itself is left as nodes. They depend on constants alone, so they run once.
//
// A division is never folded: it is exact where its quotient can be, and a sum of quotients is not.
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
/// Larger terms could overflow each other, or be there to round the sum, as in (y + 2²³) − 2²³.
constexpr double kLargestTerm = 1 << 20;

/// A product with a constant weight, plus perhaps a constant bias, that has one reader.
struct Layer {
  Node product;
  std::optional<ValueId> bias;
  std::size_t channel_axis = 0;
};

/// Whether `id` is constant, and varies along that axis of `whole` at most.
bool per_channel(Rewriter& to, ValueId id, ValueId whole, std::size_t axis) {
  const TensorType type = to.graph.type(id);
  return to.fixed(id) && type.dtype == DType::Float32 &&
         type.rank() == to.graph.type(whole).rank() && type.elements() == type.shape[axis];
}

std::optional<Node> float_step(Rewriter& to, ValueId id) {
  if (to.fixed(id) || to.graph.type(id).dtype != DType::Float32) return std::nullopt;
  return to.own(id);
}

std::optional<Layer> product_at(Rewriter& to, ValueId id) {
  const auto node = float_step(to, id);
  if (!node) return std::nullopt;
  const bool weighted = node->op == "matmul" || node->op == "conv" ||
                        (node->op == "conv_input_grad" && node->ints("groups")[0] == 1);
  if (!weighted || !to.fixed(node->inputs[1]) ||
      to.graph.type(node->inputs[1]).dtype != DType::Float32)
    return std::nullopt;
  return Layer{*node, std::nullopt, node->op == "matmul" ? to.graph.type(id).rank() - 1 : 1};
}

std::optional<Layer> layer_at(Rewriter& to, ValueId id) {
  const auto node = float_step(to, id);
  if (!node || node->op != "add") return product_at(to, id);
  const std::size_t side = to.fixed(node->inputs[0]) ? 1 : 0;
  auto layer = product_at(to, node->inputs[side]);
  if (!layer || to.shape(node->inputs[side]) != to.shape(id) ||
      !per_channel(to, node->inputs[1 - side], id, layer->channel_axis))
    return std::nullopt;
  layer->bias = node->inputs[1 - side];
  return layer;
}

class NormFolder {
 public:
  explicit NormFolder(std::span<const std::shared_ptr<const char>> weights) : values_(weights) {}

  std::optional<ValueId> fold(Rewriter& to, ValueId id) {
    const Node node = *to.producer(id);
    const bool commutes = node.op == "add" || node.op == "mul";
    if ((!commutes && node.op != "sub") || to.graph.type(id).dtype != DType::Float32 ||
        to.before_jump(id))
      return std::nullopt;
    for (std::size_t side = 0; side < (commutes ? 2 : 1); ++side) {
      const ValueId operand = node.inputs[1 - side];
      const auto layer = to.fixed(operand) ? layer_at(to, node.inputs[side]) : std::nullopt;
      if (layer && to.shape(node.inputs[side]) == to.shape(id) &&
          per_channel(to, operand, id, layer->channel_axis)) {
        const auto folded = node.op == "mul" ? fold_factor(to, *layer, operand)
                                             : fold_term(to, *layer, node.op, operand);
        if (node.op == "mul" || layer->bias) decisions.push_back(folded.has_value());
        return folded;
      }
    }
    return std::nullopt;
  }

  std::vector<bool> decisions;

 private:
  bool at_most(Rewriter& to, ValueId id, double limit) {
    return values_.magnitudes(to, id).value_or(Magnitudes{}).most <= limit;
  }

  std::optional<ValueId> fold_term(Rewriter& to, const Layer& layer, std::string_view op,
                                   ValueId term) {
    Graph& graph = to.graph;
    if (layer.bias) {
      if (!at_most(to, *layer.bias, kLargestTerm) || !at_most(to, term, kLargestTerm)) {
        return std::nullopt;
      }
      term = graph.add(op, {*layer.bias, term});
    } else if (op == "sub") {
      term = graph.add("neg", {term});
    }
    return graph.add("add", {layer.product.outputs[0], term});
  }

  std::optional<ValueId> fold_factor(Rewriter& to, Layer layer, ValueId factor) {
    Node& product = layer.product;
    if (!at_most(to, factor, kLargestFactor) ||
        (layer.bias && !at_most(to, *layer.bias, kLargestTerm))) {
      return std::nullopt;
    }
    const std::optional<Magnitudes> factors = values_.magnitudes(to, factor);
    const std::optional<Magnitudes> weights = values_.magnitudes(to, product.inputs[1]);
    std::optional<Magnitudes> scaled;
    if (factors && weights) {
      // A weight that became infinite or zero would make NaN of an input that is zero or infinite.
      scaled = {weights->least * factors->least, weights->most * factors->most};
      if (!(scaled->most <= std::numeric_limits<float>::max()) ||
          scaled->least < std::numeric_limits<float>::min()) {
        return std::nullopt;
      }
    }
    Graph& graph = to.graph;
    const ValueId along = product.op == "conv" ? permute(graph, factor, {1, 0, 2, 3}) : factor;
    product.inputs[1] = graph.add("mul", {product.inputs[1], along});
    values_.set_magnitudes(product.inputs[1], scaled);
    const TensorType type = graph.type(product.outputs[0]);
    const ValueId result =
        graph.add(product.op, product.inputs, product.attributes, {type}).front();
    if (!layer.bias) return result;
    return graph.add("add", {result, graph.add("mul", {*layer.bias, factor})});
  }

  FixedValues values_;
};

}  // namespace

Folded fold_norms(const Graph& graph, std::span<const std::shared_ptr<const char>> weights) {
  NormFolder folder(weights);
  Graph folded =
      Rewriter::apply(graph, [&](Rewriter& to, ValueId id) { return folder.fold(to, id); });
  return {std::move(folded), std::move(folder.decisions)};
}

}  // namespace aoe::graph::passes
