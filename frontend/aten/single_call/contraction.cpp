// Matrix products, convolutions and attention.
#include <algorithm>
#include <cmath>
#include <utility>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "frontend/decompositions/window.h"
#include "graph/composites.h"
#include "graph/shapes.h"

namespace aoe::aten {
namespace {

/// Adds the attribute tf32 to a contraction's attributes, if PyTorch allowed TF32.
graph::Attributes with_precision(const CallBuilder& b, graph::Attributes attributes = {}) {
  if (b.call().tf32 && b.on_cuda() && !b.widened()) attributes["tf32"] = Dims{1};
  return attributes;
}

ValueId multiply(CallBuilder& b, Graph& g, Name left, Name right, std::size_t rank) {
  const TensorType x = b.tensor(left);
  const TensorType y = b.tensor(right);
  require(x.rank() == rank && y.rank() == rank && (rank == 2 || x.shape[0] == y.shape[0]));
  return g.add(Opcode::Matmul, {b.read(left, x), b.read(right, y)}, with_precision(b));
}

void plain_product(CallBuilder& b, std::size_t rank) {
  Graph& g = b.part();
  const ValueId y = multiply(b, g, "self", "mat2", rank);
  b.result(0, laid_out(g.type(y).shape, false), y);
}

/// beta * self + alpha * (left @ right), and the activation of `_addmm_activation`.
void biased_product(CallBuilder& b, Name left, Name right, std::size_t rank) {
  require(!b.equals("alpha", 0), "alpha is 0");
  Graph& g = b.part();
  ValueId y = multiply(b, g, left, right, rank);
  const Dims shape = g.type(y).shape;
  const TensorType bias = with_rank(b.tensor("self"), rank);
  require(graph::broadcast(bias.shape, shape) == shape);
  if (!b.equals("alpha", 1)) y = g.add(Opcode::Mul, {y, b.scalar("alpha")});
  // With a beta of 0 the bias is not read, so that its NaNs do not spread.
  if (!b.equals("beta", 0)) {
    ValueId term = b.read("self", bias);
    if (!b.equals("beta", 1))
      term = g.add(Opcode::Mul, {term, b.scalar("beta")}, {}, {g.type(y)})[0];
    y = g.add(Opcode::Add, {y, term});
  }
  const Opcode gelu =
      b.on_cuda() ? Opcode::GeluTanh : Opcode::Gelu;  // cuBLASLt has only the approximation.
  if (b.has("use_gelu")) y = g.add(b.flag("use_gelu") ? gelu : Opcode::Relu, {y});
  b.result(0, laid_out(shape, false), y);
}

/// Views a 1-D convolution's tensor as an image of height 1, with the strides of `unsqueeze(2)`.
TensorType as_image(TensorType type) {
  if (type.rank() == 3) {
    type.strides.insert(type.strides.begin() + 2, type.shape[2] * type.strides[2]);
    type.shape.insert(type.shape.begin() + 2, 1);
  }
  return type;
}

/// The geometry that a convolution and its gradients share. Its tensors have rank 4 or 5.
struct Convolution {
  TensorType input;
  TensorType weight;
  Dims output;
  graph::Attributes window;
  bool transposed = false;
  bool is_1d = false;
  bool channels_last = false;

  ValueId add(Graph& g, Opcode op, ValueId a, ValueId b, const Dims& shape) const {
    return g.add(op, {a, b}, window, {laid_out(shape, channels_last)}).front();
  }

  void result(CallBuilder& b, std::size_t index, ValueId value, const Dims& shape) const {
    const TensorType image = laid_out(shape, channels_last);
    TensorType type = image;
    if (is_1d) {
      type.shape.erase(type.shape.begin() + 2);
      type.strides.erase(type.strides.begin() + 2);
    }
    b.result(index, type, value, image.strides);
  }
};

/// PyTorch leaves one small volume of float32 to a kernel whose results are always contiguous.
bool is_small_volume(const CallBuilder& b, const Dims& input, const Dims& weight) {
  constexpr std::int64_t kMostLines = 20480;
  return input.size() == 5 && !b.widened() && b.integer("groups") == 1 && input[0] == 1 &&
         std::min(weight[3], weight[4]) <= 3 && input[1] * input[2] * input[3] <= kMostLines;
}

Convolution read_convolution(const CallBuilder& b) {
  const TensorType input = b.tensor("input");
  const TensorType weight = b.tensor("weight");
  require(input.rank() >= 3 && input.rank() <= 5);
  require(weight.rank() == input.rank());
  Convolution c{as_image(input), as_image(weight)};
  c.transposed = b.flag("transposed");
  c.is_1d = input.rank() == 3;
  // PyTorch makes a 1-D input contiguous before it looks at its layout.
  const bool copied = c.is_1d && !is_contiguous(input);
  c.channels_last =
      !is_small_volume(b, input.shape, weight.shape) &&
      ((!copied && suggests_channels_last(c.input)) || suggests_channels_last(c.weight));

  const auto by_axis = [&](Name name, std::int64_t least) {
    Dims values = b.integers(name, input.rank() - 2, least);
    if (c.is_1d) values.insert(values.begin(), least);
    require(std::ranges::max(values) < 4096, "its window is too large");
    return values;
  };
  const Dims stride = by_axis("stride", 1);
  const Dims dilation = by_axis("dilation", 1);
  const Dims pad = by_axis("padding", 0);
  const Dims extra = by_axis("output_padding", 0);
  const std::int64_t groups = b.integer("groups");
  require(groups > 0 && groups <= input.shape[1]);

  require(input.shape[1] == (c.transposed ? weight.shape[0] : weight.shape[1] * groups));
  c.output = {input.shape[0], c.transposed ? weight.shape[1] * groups : weight.shape[0]};
  std::vector<frontend::WindowAxis> axes;
  for (std::size_t i = 0; i < stride.size(); ++i) {
    const frontend::WindowAxis& axis = axes.emplace_back(frontend::WindowAxis{
        c.input.shape[2 + i], c.weight.shape[2 + i], stride[i], dilation[i], pad[i], pad[i]});
    if (c.transposed) {
      require(extra[i] < stride[i], "its output padding is not less than its stride");
      c.output.push_back(axis.transposed_extent() + extra[i] - 2 * pad[i]);
    } else {
      require(extra[i] == 0);
      c.output.push_back(axis.count_windows());
    }
    require(c.output.back() > 0);
  }
  c.window = with_precision(b, frontend::conv_attributes(axes, groups));
  return c;
}

void convolution(CallBuilder& b) {
  const Convolution c = read_convolution(b);
  Graph& g = b.part();
  const ValueId x = b.read("input", c.input);
  const ValueId w = b.read("weight", c.weight);
  ValueId y = c.add(g, c.transposed ? Opcode::ConvInputGrad : Opcode::Conv, x, w, c.output);
  if (b.has("bias")) {
    const TensorType bias = b.shaped("bias", {c.output[1]});
    y = g.add(Opcode::Add, {y, b.read("bias", along_channels(bias, c.output.size()))});
  }
  c.result(b, 0, y, c.output);
}

Dims all_but_channels(const TensorType& image) {
  Dims axes = graph::all_axes(image.rank());
  axes.erase(axes.begin() + 1);
  return axes;
}

void convolution_backward(CallBuilder& b) {
  const Convolution c = read_convolution(b);
  const TensorType given = b.tensor("grad_output");
  const TensorType gradient = as_image(given);
  require(gradient.shape == c.output && given.rank() == b.tensor("input").rank());
  const Dims mask = b.output_mask(3);
  if (mask[0] != 0) {
    Graph& g = b.part();
    const ValueId dy = b.read("grad_output", gradient);
    const ValueId w = b.read("weight", c.weight);
    const ValueId dx =
        c.add(g, c.transposed ? Opcode::Conv : Opcode::ConvInputGrad, dy, w, c.input.shape);
    c.result(b, 0, dx, c.input.shape);
  }
  if (mask[1] != 0) {
    Graph& g = b.part();
    // In a transposed convolution the input and the gradient swap roles.
    const ValueId dy = c.transposed ? b.read("input", c.input) : b.read("grad_output", gradient);
    const ValueId x = c.transposed ? b.read("grad_output", gradient) : b.read("input", c.input);
    c.result(b, 1, c.add(g, Opcode::ConvWeightGrad, dy, x, c.weight.shape), c.weight.shape);
  }
  if (mask[2] != 0) {
    Graph& g = b.part();
    const TensorType bias = laid_out({c.output[1]}, false);
    const ValueId db = graph::sum(g, b.read("grad_output", gradient), all_but_channels(gradient));
    b.result(2, bias, db, along_channels(bias, gradient.rank()).strides);
    b.lowering().parts.back().bias_axes = all_but_channels(given);
  }
}

/// A type of shape [batch, head, token, ...] that is stored as [batch, token, head, ...].
TensorType tokens_outside_heads(Dims shape) {
  std::swap(shape[1], shape[2]);
  TensorType type = laid_out(std::move(shape), false);
  std::swap(type.shape[1], type.shape[2]);
  std::swap(type.strides[1], type.strides[2]);
  return type;
}

/// PyTorch's flash kernel, which has no dropout, and `aoe::attention`, which has a seed for it.
void attention(CallBuilder& b, bool backward) {
  const bool drops = b.has("seed");
  require(drops || b.equals("dropout_p", 0));
  const TensorType q = b.tensor("query");
  const TensorType k = b.tensor("key");
  require(q.rank() == 4 && k.rank() == 4);
  const TensorType v = b.shaped("value", k.shape);
  Dims rows(q.shape.begin(), q.shape.end() - 1);
  if (drops) rows.push_back(2);

  Graph& g = b.part();
  std::vector<ValueId> operands;
  if (backward) operands.push_back(b.read("grad_out", b.shaped("grad_out", q.shape)));
  operands.insert(operands.end(), {b.read("query", q), b.read("key", k), b.read("value", v)});
  if (backward) {
    operands.push_back(b.read("out", b.shaped("out", q.shape)));
    operands.push_back(b.read("logsumexp", b.shaped("logsumexp", rows)));
  }
  operands.push_back(b.has("scale") ? b.scalar("scale")
                                    : g.constant(1 / std::sqrt(static_cast<double>(q.shape[3]))));
  if (b.has("attn_mask")) {
    const TensorType mask = b.tensor("attn_mask");
    require(mask.rank() == 2 || mask.rank() == 4);
    operands.push_back(b.read("attn_mask", with_rank(mask, 4)));
  }
  graph::Attributes attributes{{"causal", Dims{b.flag("is_causal") ? 1 : 0}}};
  if (drops) {
    operands.push_back(b.read("seed", b.tensor("seed", DType::Int64)));
    operands.push_back(b.scalar("dropout_p"));
    attributes["dropout"] = Dims{1};
  }

  const std::vector<TensorType> types =
      backward ? std::vector{tokens_outside_heads(q.shape), tokens_outside_heads(k.shape),
                             tokens_outside_heads(k.shape)}
               : std::vector{empty_like(q), tokens_outside_heads(rows)};
  const std::vector<ValueId> results = g.add(backward ? Opcode::AttentionGrad : Opcode::Attention,
                                             std::move(operands), std::move(attributes), types);
  for (std::size_t i = 0; i < types.size(); ++i) b.result(i, types[i], results[i]);
}

}  // namespace

void add_contraction_rules(Rules& rules) {
  rules["aten.mm.default"] = [](CallBuilder& b) { plain_product(b, 2); };
  rules["aten.bmm.default"] = [](CallBuilder& b) { plain_product(b, 3); };
  rules["aten.addmm.default"] = [](CallBuilder& b) { biased_product(b, "mat1", "mat2", 2); };
  rules["aten._addmm_activation.default"] = rules["aten.addmm.default"];
  rules["aten.baddbmm.default"] = [](CallBuilder& b) { biased_product(b, "batch1", "batch2", 3); };
  rules["aten.convolution.default"] = convolution;
  rules["aten.convolution_backward.default"] = convolution_backward;
  const std::string flash = "aten._scaled_dot_product_flash_attention_for_cpu";
  rules[flash + ".default"] = [](CallBuilder& b) { attention(b, false); };
  rules[flash + "_backward.default"] = [](CallBuilder& b) { attention(b, true); };
}

void add_graph_attention_rules(Rules& rules) {
  rules["aoe.attention.default"] = [](CallBuilder& b) { attention(b, false); };
  rules["aoe.attention_backward.default"] = [](CallBuilder& b) { attention(b, true); };
}

}  // namespace aoe::aten
