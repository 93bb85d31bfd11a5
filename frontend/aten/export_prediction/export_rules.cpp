#include "frontend/aten/export_prediction/export_rules.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "frontend/decompositions/layout.h"
#include "frontend/decompositions/pointwise.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::aten {
namespace {

bool by_torchscript(const ExportBuilder& b) {
  return b.style.exporter == ExportStyle::Exporter::TorchScript;
}

/// Whether the input of `linear` had rank 2. A dump shows that input only after it was flattened.
bool had_matrix_input(const ExportBuilder& b, const LocatedTensor& rows) {
  const Dims& result = b.result().type.shape;
  if (result[0] == b.batch) return !b.result_is_read_as({b.batch, 1, result[1]});
  // nn.MultiheadAttention flattens [token, batch, head, width] itself for its output projection.
  const std::optional<LocatedTensor>& source = b.pass.values[rows.storage].written;
  if (!source || source->type.rank() != 4) return false;
  const Dims& shape = source->type.shape;
  const bool copied = is_contiguous(source->type) && shape[1] == b.batch;
  return copied && shape[0] != b.batch && shape[2] * shape[3] == rows.type.shape[1];
}

/// A linear layer is exported as a Gemm, which transposes the weight as it reads it, or as a
/// MatMul, for which both exporters store the weight already transposed.
ValueId linear(ExportBuilder& b) {
  const bool biased = b.find("mat1") != nullptr;
  const LocatedTensor& rows = b.tensor(biased ? "mat1" : "self");
  const LocatedTensor& weight = b.tensor("mat2");
  require(rows.type.rank() == 2 && weight.type.rank() == 2 && b.result().type.rank() == 2);
  if (!b.is_constant(weight) || is_contiguous(weight.type) ||
      (biased && (b.number_argument("alpha") != 1 || b.number_argument("beta") != 1))) {
    return b.lower(b.call());
  }
  const Dims& shape = weight.type.shape;
  const bool gemm = had_matrix_input(b, rows) && (biased || !by_torchscript(b));
  // Dynamo does not fold the transpose of a weight that an embedding shares.
  const bool shared = !by_torchscript(b) && std::ranges::any_of(b.pass.calls, [&](const Event& e) {
    return e.call.op == "aten.embedding.default" && e.places[0].storage == weight.storage;
  });
  const ValueId right =
      gemm || shared ? graph::transpose(b.graph, b.weight({shape[1], shape[0]}, weight.type.dtype))
                     : b.weight(shape, weight.type.dtype);
  const ValueId product = b.graph.add(Opcode::Matmul, {b.read(rows), right});
  if (!biased) return product;
  const ValueId bias = b.with_rank(b.read("self"), 2);
  return !gemm && by_torchscript(b) ? b.graph.add(Opcode::Add, {bias, product})
                                    : b.graph.add(Opcode::Add, {product, bias});
}

/// A norm over all axes from the third on, with a weight and a bias along the second.
ValueId instance_norm(ExportBuilder& b, ValueId x) {
  const Dims shape = b.shape(x);
  require(shape.size() > 2);
  const Dims channels = frontend::shape_along(shape[1], 1, shape.size());
  const graph::Affine affine{b.weight(channels), b.weight(channels)};
  return graph::layer_norm(b.graph, x, axis_range(2, shape.size()), affine,
                           b.literal(b.number_argument("eps")))
      .y;
}

ValueId batch_norm(ExportBuilder& b) {
  const LocatedTensor& input = b.tensor("input");
  const std::optional<LocatedTensor>& source = b.pass.values[input.storage].written;
  if (b.find("running_mean") != nullptr) {
    Call evaluated = b.call();
    for (auto& [name, value] : evaluated.arguments) {
      if (name == "training") value = {false};
    }
    return b.lower(evaluated);
  }
  // PyTorch runs an instance norm as a batch norm of one sample with more channels.
  require(source && input.type.rank() > 2 && input.type.shape[0] == 1);
  return instance_norm(b, b.read(*source));
}

ValueId group_norm(ExportBuilder& b) {
  const Dims& shape = b.tensor("input").type.shape;
  const auto groups = static_cast<std::int64_t>(std::clamp(b.number_argument("group"), 0.0, 1e9));
  require(shape.size() >= 2 && shape[0] > 0 && groups > 0);
  const Dims grouped{shape[0], groups, b.tensor("input").type.elements() / shape[0] / groups};
  ValueId y = instance_norm(b, b.reshape(b.read("input"), grouped));
  y = b.reshape(y, shape);
  const Dims channels = frontend::shape_along(shape[1], 1, shape.size());
  if (b.find("weight") != nullptr) y = b.graph.add(Opcode::Mul, {y, b.weight(channels)});
  return b.find("bias") != nullptr ? b.graph.add(Opcode::Add, {y, b.weight(channels)}) : y;
}

/// Multiplies by the square root of `scale`, computed in float32. The exporters scale both queries
/// and keys in this way.
ValueId times_root(ExportBuilder& b, ValueId x, double scale) {
  return b.graph.add(Opcode::Mul, {x, b.literal(std::sqrt(static_cast<float>(scale)))});
}

/// The softmax of `scaled_dot_product_attention`. `scores` already include the recorded mask.
ValueId attention_weights(ExportBuilder& b, ValueId scores) {
  Graph& g = b.graph;
  const Dims shape = b.shape(scores);
  require(!shape.empty());
  const auto producer =
      std::find_if(g.nodes.rbegin(), g.nodes.rend(),
                   [&](const graph::Node& node) { return node.outputs[0] == scores; });
  const bool masked = producer != g.nodes.rend() && producer->op == Opcode::Add;
  // A mask that differs from sample to sample is exported as it was recorded.
  if (b.style.mask != ExportStyle::Mask::AsRecorded && shape.size() == 4 &&
      (!masked || b.shape(producer->inputs[1]) == Dims{1, 1, shape[2], shape[3]})) {
    const ValueId bare = masked ? producer->inputs[0] : scores;
    const bool input = b.style.mask == ExportStyle::Mask::Input;
    const ValueId mask = g.input(graph::contiguous({shape[0], 1, shape[2], shape[3]}),
                                 input ? graph::Role::Tensor : graph::Role::Constant);
    scores = g.add(Opcode::Add, {bare, mask});
  }
  const ValueId weights = graph::softmax(g, scores, std::ssize(shape) - 1);
  const ValueId hidden = graph::typed_pointwise(g, Opcode::Isnan, {weights}, graph::DType::Bool);
  return g.add(Opcode::Where, {hidden, g.constant(0), weights});
}

/// Repeats each head of keys or values for the query heads that share it.
ValueId repeat_heads(ExportBuilder& b, ValueId x, std::int64_t heads) {
  const Dims s = b.shape(x);
  require(s.size() == 4 && s[1] > 0);
  if (s[1] == heads) return x;
  require(heads % s[1] == 0);
  return frontend::repeat(b, x, {1, heads / s[1], 1, 1}, frontend::Repeat::Elements);
}

/// Both exporters decompose the fused kernels.
ValueId fused_attention(ExportBuilder& b) {
  Graph& g = b.graph;
  const Dims shape = b.tensor("query").type.shape;
  require(shape.size() == 4);
  const double scale = b.find("scale") != nullptr ? b.number_argument("scale")
                                                  : 1 / std::sqrt(static_cast<double>(shape[3]));
  const ValueId q = times_root(b, b.read("query"), scale);
  const ValueId k = graph::transpose(g, repeat_heads(b, b.read("key"), shape[1]));
  ValueId scores = g.add(Opcode::Matmul, {q, times_root(b, k, scale)});
  for (const char* name : {"attn_mask", "attn_bias"}) {
    if (b.find(name) != nullptr)
      scores = g.add(Opcode::Add, {scores, b.with_rank(b.read(name), 4)});
  }
  if (b.number_argument("is_causal") != 0) {
    scores = g.add(Opcode::Add, {scores, b.weight({1, 1, shape[2], b.shape(scores)[3]})});
  }
  const ValueId weights = attention_weights(b, scores);
  return g.add(Opcode::Matmul, {weights, repeat_heads(b, b.read("value"), shape[1])});
}

ValueId embedding(ExportBuilder& b) {
  const ValueId table = b.read("weight");
  const ValueId ids = b.reshape(b.read("indices"), {b.tensor("indices").type.elements(), 1});
  return graph::take(b.graph, table, ids, 0);
}

/// Resize works on one axis at a time, with constant tables of indices and weights. Where it only
/// repeats elements, it is a view.
ValueId resize(ExportBuilder& b, int taps) {
  Graph& g = b.graph;
  const Dims& wanted = b.result().type.shape;
  ValueId x = b.read("self");
  require(b.shape(x).size() == wanted.size() && g.type(x).elements() > 0);
  for (std::size_t axis = wanted.size(); axis-- > 2;) {
    const std::int64_t size = b.shape(x)[axis];
    if (wanted[axis] == size || (taps == 1 && wanted[axis] % size == 0)) continue;
    const Dims table = frontend::shape_along(wanted[axis], axis, wanted.size());
    ValueId sum = 0;
    for (int tap = 0; tap < taps; ++tap) {
      ValueId term =
          graph::take(g, x, b.weight(table, graph::DType::Int64), static_cast<std::int64_t>(axis));
      if (taps > 1) term = g.add(Opcode::Mul, {term, b.weight(table)});
      sum = tap == 0 ? term : g.add(Opcode::Add, {sum, term});
    }
    x = sum;
  }
  Dims times = b.shape(x);
  if (times == wanted) return x;
  for (std::size_t axis = 0; axis < times.size(); ++axis) times[axis] = wanted[axis] / times[axis];
  return frontend::repeat(b, x, times, frontend::Repeat::Elements);
}

ValueId clamp(ExportBuilder& b) {
  if (b.find("min") == nullptr || b.find("max") == nullptr) return b.lower(b.call());
  return b.graph.add(Opcode::Hardtanh, {b.read("self"), b.literal(b.number_argument("min")),
                                        b.literal(b.number_argument("max"))});
}

ValueId elu(ExportBuilder& b) {
  const auto rounded = [&](const char* name) {
    return static_cast<float>(b.number_argument(name));
  };
  return frontend::selu(b, b.read("self"), rounded("alpha"), rounded("scale"));
}

}  // namespace

ValueId translate_for_export(ExportBuilder& b) {
  const std::string op = base_name(b.call().op);
  if (op == "clone") return b.read("self");
  if (op == "mm" || op == "addmm") return linear(b);
  if (op.find("batch_norm") != std::string::npos) return batch_norm(b);
  if (op == "native_group_norm") return group_norm(b);
  if (op.starts_with("_scaled_dot_product_")) return fused_attention(b);
  if (op == "_safe_softmax") return attention_weights(b, b.read("self"));
  // Unfused attention applies its scale with this overload. Python's `x * number` is `mul.Tensor`.
  if (b.call().op == "aten.mul.Scalar" && b.number_argument("other") > 0) {
    return times_root(b, b.read("self"), b.number_argument("other") * b.number_argument("other"));
  }
  if (op == "embedding") return embedding(b);
  if (op.starts_with("upsample_nearest")) return resize(b, 1);
  if (op == "upsample_linear1d" || op == "upsample_bilinear2d") return resize(b, 2);
  if (op == "upsample_bicubic2d") return resize(b, 4);
  if (op == "clamp") return clamp(b);
  if (op == "elu") return elu(b);
  if (op == "mish") return frontend::mish(b, b.read("self"));
  if (op == "_prelu_kernel")
    return b.graph.add(Opcode::LeakyRelu, {b.read("self"), b.read("weight")});
  return b.lower(b.call());
}

}  // namespace aoe::aten
