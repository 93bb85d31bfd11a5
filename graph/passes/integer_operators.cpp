// Rewrites float operators between `dequantize_linear` and `quantize_linear` to work on the bytes.
// Whatever matches no rule still runs in float32.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "graph/passes/magnitudes.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/quantization.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// Longer sums could overflow int32.
constexpr std::int64_t kMaxIntegerTerms = std::numeric_limits<std::int32_t>::max() / (255 * 255);

/// The operands of a `dequantize_linear`.
struct Quantized {
  ValueId bytes = 0;
  ValueId scale = 0;
  ValueId zero = 0;
};

class IntegerRewriter {
 public:
  IntegerRewriter(Rewriter& rewriter, ConstantValues& constants)
      : rewriter_(rewriter), graph_(rewriter.graph), constants_(constants) {}

  std::optional<ValueId> rewrite(const Node& node) {
    if (node.op == Opcode::View) return view_bytes(node);
    if (node.op == Opcode::Quantize) return requantize(node);
    if (is_integer_product(node)) return add_product(node, rewriter_.shape(node.outputs[0]));
    if (graph_.type(node.outputs[0]).dtype != DType::Float32 ||
        rewriter_.is_constant(node.outputs[0])) {
      return std::nullopt;
    }
    if (node.op == Opcode::Matmul || node.op == Opcode::Conv) return multiply_bytes(node);
    if (node.op == Opcode::MaxPool || node.op == Opcode::AvgPool) return pool_bytes(node);
    return node.op == Opcode::Add ? add_bytes(node) : std::nullopt;
  }

 private:
  std::optional<Quantized> quantized(ValueId id) {
    const auto node = rewriter_.producer(id, Opcode::Dequantize);
    if (!node || graph_.type(id).dtype != DType::Float32 ||
        !is_byte(graph_.type(node->inputs[0]).dtype)) {
      return std::nullopt;
    }
    return Quantized{node->inputs[0], node->inputs[1], node->inputs[2]};
  }

  [[nodiscard]] bool is_per_tensor(const Quantized& x) const {
    return graph_.type(x.scale).rank() == 0 && graph_.type(x.zero).rank() == 0;
  }

  /// Whether neither the scale nor the zero point varies along any of these axes.
  [[nodiscard]] bool is_uniform(const Quantized& x, const Dims& axes) const {
    return std::ranges::all_of(axes, [&](std::int64_t axis) {
      const auto varies = [&](ValueId id) {
        return graph_.type(id).rank() > 0 && graph_.type(id).shape[axis] > 1;
      };
      return !varies(x.scale) && !varies(x.zero);
    });
  }

  bool has_usual_scale(const Quantized& x) {
    const auto range = constants_.range(rewriter_, x.scale);
    return range && is_usual_scale(range->first) && is_usual_scale(range->second);
  }

  std::optional<ValueId> view_bytes(const Node& node) {
    std::optional<Quantized> x = quantized(node.inputs[0]);
    if (!x) return std::nullopt;
    const View mapping = view_of(graph_, node);
    for (ValueId* parameter : {&x->scale, &x->zero}) {
      if (graph_.type(*parameter).rank() == 0) continue;
      const auto seen =
          operand_view(rewriter_.shape(*parameter), rewriter_.shape(x->bytes), mapping);
      if (!seen) return std::nullopt;
      *parameter = view(graph_, *parameter, *seen);
    }
    return dequantize(graph_, view(graph_, x->bytes, mapping), x->scale, x->zero);
  }

  /// Drops a round trip through floats, and quantises the parts of a concat before they are joined.
  std::optional<ValueId> requantize(const Node& node) {
    const Quantized wanted{node.outputs[0], node.inputs[1], node.inputs[2]};
    if (!is_per_tensor(wanted)) return std::nullopt;
    const auto unchanged = [&](ValueId id) -> std::optional<ValueId> {
      const std::optional<Quantized> x = quantized(id);
      const bool same = x && x->scale == wanted.scale && x->zero == wanted.zero;
      return same && has_usual_scale(wanted) ? std::optional{x->bytes} : std::nullopt;
    };
    auto joined = rewriter_.exclusive_producer(node.inputs[0], Opcode::Concat);
    const auto simplified = [&](ValueId id) -> std::optional<ValueId> {
      if (const std::optional<ValueId> bytes = unchanged(id)) return bytes;
      const auto steps = has_long_scale(wanted) ? divided(id, wanted.scale) : std::nullopt;
      if (!steps) return std::nullopt;
      return quantize(graph_, *steps, graph_.constant(1), wanted.zero);
    };
    if (!joined) return simplified(node.inputs[0]);
    for (ValueId& part : joined->inputs) {
      const std::optional<ValueId> bytes = simplified(part);
      part = bytes ? *bytes : quantize(graph_, part, wanted.scale, wanted.zero);
    }
    return concat(graph_, joined->inputs, joined->ints("axis")[0]);
  }

  /// Whether a constant scale has so many bits that float32 cannot hold the inputs that lie halfway
  /// between two steps, as calibrated scales do. A division by it then has no ties to keep.
  bool has_long_scale(const Quantized& x) {
    constexpr int kShortBits = 16;
    if (!has_usual_scale(x)) return false;
    int exponent = 0;
    const double scale = constants_.range(rewriter_, x.scale).value().first;
    const double digits = std::ldexp(std::frexp(scale, &exponent), kShortBits);
    return digits != std::floor(digits);
  }

  /// Divides a sum of integers times constants by `scale`, by dividing those constants.
  std::optional<ValueId> divided(ValueId id, ValueId scale, int depth = 0) {
    constexpr int kMaxDepth = 8;
    if (graph_.type(id).dtype != DType::Float32 || depth > kMaxDepth) return std::nullopt;
    if (depth > 0 && rewriter_.is_constant(id)) {
      const ValueId quotient = graph_.add(Opcode::Div, {id, scale});
      const auto range = constants_.range(rewriter_, quotient);
      const bool fits = range && is_usual_scale(std::max({-range->first, range->second, 1.0}));
      return fits ? std::optional{quotient} : std::nullopt;
    }
    std::optional<Node> node = rewriter_.exclusive_producer(id);
    if (!node) return std::nullopt;
    const bool scales_sums =
        node->op == Opcode::Mul && !is_float(graph_.type(node->inputs[0]).dtype);
    Dims operands;
    if (scales_sums || node->op == Opcode::Dequantize) operands = {1};
    if (node->op == Opcode::Relu) operands = {0};
    if (node->op == Opcode::Add) operands = {0, 1};
    if (node->op == Opcode::AddDequantized) operands = {0, 2};
    for (const std::int64_t i : operands) {
      const std::optional<ValueId> part = divided(node->inputs[i], scale, depth + 1);
      if (!part) return std::nullopt;
      node->inputs[i] = *part;
    }
    if (operands.empty()) return std::nullopt;
    return graph_.add(node->op, node->inputs, {}, {TensorType{graph_.type(id)}}).front();
  }

  /// Adds an integer product, with what is known about its weights.
  ValueId add_product(Node node, const Dims& shape) {
    // With one scale for a whole tensor, few weights need the eighth bit.
    constexpr double kFewOutliers = 1.0 / 32;
    const ValueId weights = node.inputs[1];
    const DType dtype = graph_.type(weights).dtype;
    const std::int64_t middle = weight_range(dtype).middle();
    if (constants_.share_outside(rewriter_, weights, weight_range(dtype, 7)) == 0) {
      node.attributes["bits"] = Dims{7};
    } else if (constants_.share_outside(rewriter_, weights, {middle - 64, middle + 64}) <
               kFewOutliers) {
      node.attributes["outliers"] = Dims{1};
    }
    if (node.inputs.size() > 3 &&
        constants_.range(rewriter_, node.inputs[3]) == std::pair{0.0, 0.0})
      node.inputs.pop_back();
    return graph_.add(node.op, node.inputs, node.attributes, {contiguous(shape, DType::Int32)})[0];
  }

  std::optional<ValueId> multiply_bytes(Node node) {
    const std::optional<Quantized> x = quantized(node.inputs[0]);
    std::optional<Quantized> w = quantized(node.inputs[1]);
    // Packing the weights in every run would cost what the integers save.
    if (!x || !w || !rewriter_.is_constant(node.inputs[1])) return std::nullopt;
    const bool is_conv = node.op == Opcode::Conv;
    const Dims weights = rewriter_.shape(w->bytes);
    const std::int64_t last = std::ssize(weights) - 1;
    const Dims summed = is_conv ? Dims{1, 2, 3} : Dims{last - 1};
    std::int64_t terms = 1;
    for (const std::int64_t axis : summed) terms *= weights[axis];
    if (terms > kMaxIntegerTerms || !is_uniform(*w, summed) ||
        !is_uniform(*x, is_conv ? all_axes(4) : Dims{last})) {
      return std::nullopt;
    }
    for (ValueId* parameter : {&w->scale, &w->zero}) {
      if (is_conv && graph_.type(*parameter).rank() > 0)
        *parameter = permute(graph_, *parameter, {1, 0, 2, 3});
    }
    node.op = is_conv ? Opcode::IntegerConv : Opcode::IntegerMatmul;
    node.inputs = {x->bytes, w->bytes, x->zero, w->zero};
    node.attributes.erase("tf32");
    node.attributes.erase("activation_bits");
    const ValueId sums = add_product(node, rewriter_.shape(node.outputs[0]));
    if (!rewriter_.is_constant(x->scale) || graph_.type(x->scale).elements() > 1)
      return graph_.add(Opcode::Mul, {graph_.add(Opcode::Mul, {sums, w->scale}), x->scale});
    return graph_.add(Opcode::Mul, {sums, graph_.add(Opcode::Mul, {x->scale, w->scale})});
  }

  std::optional<ValueId> pool_bytes(const Node& node) {
    const std::optional<Quantized> x = quantized(node.inputs[0]);
    if (!x || !is_per_tensor(*x) || !has_usual_scale(*x)) return std::nullopt;
    // Counted padding would have to hold the zero point.
    if (node.op == Opcode::AvgPool && node.ints("counted") != Dims(4, 0)) return std::nullopt;
    const TensorType type = graph_.type(node.outputs[0]);
    const ValueId pooled = graph_.add(node.op, {x->bytes}, node.attributes, {type}).front();
    return dequantize(graph_, pooled, x->scale, x->zero);
  }

  /// Whether the value, and the bytes that it may come from, have no other reader.
  bool is_exclusive(ValueId id) {
    const std::optional<Quantized> x = quantized(id);
    return rewriter_.uses(id) == 1 && (!x || rewriter_.uses(x->bytes) == 1);
  }

  /// The cutter gives the addition to the first kernel that can take it as its epilogue. That
  /// kernel reads the other operand from memory, so the other operand stays bytes.
  std::optional<ValueId> add_bytes(const Node& node) {
    auto [own, other] = std::minmax({node.inputs[0], node.inputs[1]});
    if (!is_exclusive(own) || !quantized(other)) std::swap(own, other);
    const std::optional<Quantized> x = quantized(other);
    if (!x || rewriter_.is_constant(own) || rewriter_.is_constant(other)) return std::nullopt;
    return graph_.add(Opcode::AddDequantized, {own, x->bytes, x->scale, x->zero}, {},
                      {TensorType{graph_.type(node.outputs[0])}})[0];
  }

  Rewriter& rewriter_;
  Graph& graph_;
  ConstantValues& constants_;
};

}  // namespace

Graph use_integer_operators(const Graph& graph,
                            std::span<const std::shared_ptr<const char>> weights) {
  ConstantValues constants(weights);
  return Rewriter::apply(graph, [&](Rewriter& rewriter, ValueId id) {
    return IntegerRewriter(rewriter, constants).rewrite(*rewriter.producer(id));
  });
}

}  // namespace aoe::graph::passes
