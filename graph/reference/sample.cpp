// Random inputs for which a subgraph's results are well defined.
#include <cmath>
#include <cstring>
#include <optional>

#include "graph/analysis/integers.h"
#include "graph/quantization.h"
#include "graph/reference/array.h"
#include "graph/reference/random.h"
#include "graph/reference/reference.h"
#include "graph/reference/window.h"

namespace aoe::graph {
namespace {

/// How many steps from the zero point a sample's quantised results typically lie.
constexpr double kTypicalSteps = 25;

/// SplitMix64. The standard's distributions differ between libraries, and are several times slower.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::int64_t below(std::int64_t limit) {
    return limit > 0 ? static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(limit)) : 0;
  }
  float between(float low, float high) {
    return low + (high - low) * (static_cast<float>(static_cast<int>(next() >> 40U)) * 0x1p-24F);
  }
  std::uint64_t next() { return split_mix(state_ += kSplitMixStep); }

 private:
  std::uint64_t state_;
};

/// Marks the operands that must be positive for a root, a logarithm or a quotient to be well
/// defined. With `wanted`, also marks those that make the formula itself positive.
void mark_positive(const Formula& formula, bool wanted, const Node& node,
                   std::vector<bool>& marks) {
  const Primitive kind = formula.primitive;
  if (kind == Primitive::Operand && wanted) {
    marks[node.inputs[static_cast<std::size_t>(formula.number)]] = true;
  }
  const bool square = node.op == Opcode::Mul && node.inputs[0] == node.inputs[1];
  const bool keeps_sign =
      kind == Primitive::Add || kind == Primitive::Div || (kind == Primitive::Mul && !square);
  for (std::size_t i = 0; i < formula.operands.size(); ++i) {
    const bool needed =
        i == 0 ? kind == Primitive::Sqrt || kind == Primitive::Log || kind == Primitive::Pow
               : kind == Primitive::Div || kind == Primitive::Fmod;
    mark_positive(formula.operands[i], needed || (wanted && keeps_sign), node, marks);
  }
}

std::vector<bool> positive_values(const Subgraph& subgraph) {
  std::vector<bool> marks(subgraph.values.size());
  for (std::size_t n = subgraph.nodes.size(); n-- > 0;) {
    const Node* node = &subgraph.nodes[n];
    if (node->op == Opcode::Opaque) continue;
    const bool wanted = marks[node->outputs[0]];
    if (const auto& formula = operator_of(node->op).formula)
      mark_positive(*formula, wanted, *node, marks);
    if (wanted && node->op == Opcode::Sum) marks[node->inputs[0]] = true;
  }
  return marks;
}

/// The bound for random integers, which index the rows of a table or are compared with an iota.
std::int64_t integer_limit(const Subgraph& subgraph) {
  for (const Node& node : subgraph.nodes) {
    if (node.op == Opcode::Embedding) return subgraph.type(node.inputs[0]).shape[0];
    if (node.op == Opcode::EmbeddingGrad) return subgraph.type(node.outputs[0]).shape[0];
    if (node.op == Opcode::Iota) return subgraph.type(node.outputs[0]).shape[node.ints("axis")[0]];
  }
  return 4;
}

template <typename Draw>
std::vector<std::byte> fill(std::int64_t count, Draw draw) {
  using Element = decltype(draw());
  std::vector<std::byte> bytes(count * sizeof(Element));
  for (std::int64_t i = 0; i < count; ++i) {
    const Element element = draw();
    std::memcpy(bytes.data() + i * sizeof(Element), &element, sizeof(Element));
  }
  return bytes;
}

/// Draws every element that the strides span, and stores it in the tensor's dtype.
template <typename Draw>
std::vector<std::byte> fill_as(const TensorType& type, Draw draw) {
  exact::Array array = exact::zeros({type.span()});
  std::ranges::generate(array.values, draw);
  std::vector<std::byte> bytes(type.span_bytes());
  exact::write(array, contiguous(array.shape, type.dtype), bytes.data());
  return bytes;
}

std::vector<std::byte> sample_integers(const Subgraph& subgraph, ValueId id, Random& random) {
  const TensorType& type = subgraph.type(id);
  std::int64_t end = type.dtype == DType::Bool ? 2 : integer_limit(subgraph);
  const bool is_signed = type.dtype != DType::Bool && type.dtype != DType::Uint8;
  const bool indexes = type.dtype == DType::Int64 && !is_integer_chain(subgraph);
  const Node* heavy = heavy_node(subgraph);
  const bool rows = heavy != nullptr && kind_of(*heavy) != OpKind::Indexing;
  std::int64_t first = is_signed && !indexes && !rows ? -end : 0;
  for (const Node& node : subgraph.nodes) {
    // Attention's only integer is its seed.
    if ((node.op == Opcode::Uniform && node.inputs[0] == id) ||
        kind_of(node) == OpKind::Attention) {
      return fill(type.span(), [&] { return random.next(); });
    }
    if (node.op == Opcode::Take && node.inputs[1] == id) {
      end = subgraph.type(node.inputs[0]).shape[node.ints("axis")[0]];
      first = -end;
    }
  }
  return fill_as(type, [&] { return static_cast<double>(first + random.below(end - first)); });
}

std::vector<std::byte> sample_between(const TensorType& type, IntegerRange range, Random& random) {
  return fill(type.span(), [&] {
    return static_cast<std::uint8_t>(range.least + random.below(range.most - range.least + 1));
  });
}

/// Small multiples of a power of two, near `typical`. Float32 arithmetic with them is exact, so a
/// kernel must round every tie as the reference does.
std::vector<std::byte> sample_scales(const TensorType& type, double typical, Random& random) {
  const double unit = std::exp2(std::round(std::log2(typical / 5)));
  return fill_as(type, [&] { return static_cast<double>(3 + random.below(5)) * unit; });
}

/// The number of terms in each sum of an integer product.
double term_count(const Subgraph& subgraph, const Node& product) {
  const Dims& weights = subgraph.type(product.inputs[1]).shape;
  return static_cast<double>(product.op == Opcode::IntegerConv
                                 ? weights[1] * weights[2] * weights[3]
                                 : weights[weights.size() - 2]);
}

/// The speed of some kernels depends on the weights' sizes. Those of trained layers fall off
/// exponentially, and the largest of each sum's terms fills the range.
double mean_weight(const Subgraph& subgraph, const Node& product) {
  const std::int64_t bits = product.attributes.contains("outliers") ? 7 : weight_bits(product);
  return std::exp2(static_cast<double>(bits - 1)) /
         (0.7 * std::log(term_count(subgraph, product)) + 1);
}

std::vector<std::byte> sample_weights(const TensorType& type, IntegerRange range, double mean,
                                      Random& random) {
  return fill(type.span(), [&] {
    const float draw = random.between(-1, 1);
    const auto weight = std::lround(std::copysign(mean * std::log(std::abs(draw) + 1e-6F), draw));
    return static_cast<std::uint8_t>(std::clamp(range.middle() + weight, range.least, range.most));
  });
}

/// The typical size of what the subgraph's quantisers get. One whose scale is a number gets steps.
double typical_result(const Subgraph& subgraph) {
  const bool in_steps = std::ranges::any_of(subgraph.nodes, [&](const Node& node) {
    return node.op == Opcode::Quantize && constant_value(subgraph, node.inputs[1]);
  });
  return in_steps ? kTypicalSteps : 1;
}

/// Samples an input that `node` reads as operand `place`, if that gives it a part in quantisation.
/// Scales and zero points are such that few results saturate.
std::optional<std::vector<std::byte>> sample_quantized(const Subgraph& subgraph, const Node& node,
                                                       std::size_t place, Random& random) {
  const TensorType& type = subgraph.type(node.inputs[place]);
  const Node* heavy = heavy_node(subgraph);
  if (node.op == Opcode::Mul && heavy != nullptr && is_integer_product(*heavy) &&
      node.inputs[1 - place] == heavy->outputs[0] && is_float(type.dtype)) {
    constexpr double kTypicalByte = 100;
    const double typical_sum =
        std::sqrt(term_count(subgraph, *heavy)) * mean_weight(subgraph, *heavy) * kTypicalByte;
    return sample_scales(type, typical_result(subgraph) / typical_sum, random);
  }
  const bool has_weights = is_integer_product(node) || node.op == Opcode::DequantizeMatmul;
  if (!has_weights && !has_zero_point(node) && !reads_bytes(subgraph, node)) return std::nullopt;
  const std::size_t first_parameter = has_weights || node.op == Opcode::AddDequantized ? 2 : 1;
  if (!is_byte(type.dtype)) {
    if (place != first_parameter) return std::nullopt;
    return sample_scales(type, typical_result(subgraph) / kTypicalSteps, random);
  }
  const IntegerRange range =
      weight_range(type.dtype, has_weights && place % 2 == 1 ? weight_bits(node) : 8);
  if (place >= first_parameter) {
    const std::int64_t reach = has_weights ? 3 : 40;
    return sample_between(type, {range.middle() - reach, range.middle() + reach}, random);
  }
  return is_integer_product(node) && place == 1
             ? sample_weights(type, range, mean_weight(subgraph, node), random)
             : sample_between(type, range, random);
}

std::optional<std::vector<std::byte>> sample_quantized(const Subgraph& subgraph, ValueId id,
                                                       Random& random) {
  for (const Node& node : subgraph.nodes) {
    const std::size_t place = std::ranges::find(node.inputs, id) - node.inputs.begin();
    if (place == node.inputs.size()) continue;
    if (auto bytes = sample_quantized(subgraph, node, place, random)) return bytes;
  }
  return std::nullopt;
}

void replace(const Subgraph& subgraph, ValueId id, const exact::Array& array, Inputs& inputs) {
  const std::vector<ValueId> ids = buffer_values(subgraph);
  const auto place = std::ranges::find(ids, id) - ids.begin();
  exact::write(array, subgraph.type(id), inputs.buffers.at(place).data());
}

void choose_pool_indices(const Subgraph& subgraph, const Node& node, Random& random,
                         Inputs& inputs) {
  const exact::Windows windows(subgraph, node);
  exact::Array indices = exact::zeros(windows.shapes.result);
  Dims pixels;
  for (std::int64_t i = 0; i < std::ssize(indices.values); ++i) {
    pixels.clear();
    windows.each_tap(i % windows.count(),
                     [&](std::int64_t, std::int64_t pixel) { pixels.push_back(pixel); });
    indices.values[i] =
        pixels.empty() ? -1 : static_cast<double>(pixels[random.below(std::ssize(pixels))]);
  }
  replace(subgraph, node.inputs[1], indices, inputs);
}

/// With larger weights than PyTorch starts from, a recurrence is chaotic and magnifies rounding.
void damp_recurrence(const Subgraph& subgraph, const Node& node, Inputs& inputs) {
  exact::Array weights = exact::leaf(subgraph, exact::addresses(subgraph, inputs), node.inputs[1]);
  for (double& weight : weights.values) weight /= std::sqrt(static_cast<double>(weights.shape[1]));
  replace(subgraph, node.inputs[1], weights, inputs);
}

void run_forward_attention(const Subgraph& subgraph, const Node& gradient, Inputs& inputs) {
  const std::vector<const void*> given = exact::addresses(subgraph, inputs);
  std::vector<exact::Array> arrays;
  for (std::size_t i = 1; i < gradient.inputs.size(); ++i) {
    if (i != 4 && i != 5) arrays.push_back(exact::leaf(subgraph, given, gradient.inputs[i]));
  }
  exact::Operands operands;
  for (const exact::Array& array : arrays) operands.push_back(&array);
  const Node forward{
      Opcode::Attention, std::vector<ValueId>(operands.size()), {}, gradient.attributes};
  const auto results = exact::attention(forward, operands);
  replace(subgraph, gradient.inputs[4], results[0], inputs);
  replace(subgraph, gradient.inputs[5], results[1], inputs);
}

}  // namespace

Inputs sample_inputs(const Subgraph& subgraph, std::uint64_t seed) {
  Random random(seed);
  const Node* heavy = heavy_node(subgraph);
  const std::vector<bool> positive = positive_values(subgraph);
  // A chain needs inputs large enough to reach every branch of an activation. A heavy operator's
  // sums get that large by themselves.
  const float reach = heavy != nullptr ? 1 : 4;
  // Floats of few bits keep the arithmetic before a quantiser exact.
  const bool quantizes = std::ranges::count(subgraph.nodes, Opcode::Quantize, &Node::op) > 0;

  Inputs inputs;
  for (const ValueId id : subgraph.inputs) {
    const TensorType& type = subgraph.type(id);
    if (subgraph.values[id].role == Role::Scalar) {
      inputs.scalars.push_back(random.between(0.05F, 0.45F));
    } else if (auto bytes = sample_quantized(subgraph, id, random)) {
      inputs.buffers.push_back(std::move(*bytes));
    } else if (!is_float(type.dtype)) {
      inputs.buffers.push_back(sample_integers(subgraph, id, random));
    } else {
      const float low = positive[id] ? reach / 8 : -reach;
      const auto draw = [&] {
        const float value = random.between(low, reach);
        return quantizes ? std::round(value * 64) / 64 : value;
      };
      inputs.buffers.push_back(type.dtype == DType::Float32 ? fill(type.span(), draw)
                                                            : fill_as(type, draw));
    }
  }
  if (heavy == nullptr) return inputs;
  if (kind_of(*heavy) == OpKind::Recurrence) damp_recurrence(subgraph, *heavy, inputs);
  if (heavy->op == Opcode::MaxPoolGrad) choose_pool_indices(subgraph, *heavy, random, inputs);
  if (heavy->op == Opcode::AttentionGrad) run_forward_attention(subgraph, *heavy, inputs);
  return inputs;
}

}  // namespace aoe::graph
