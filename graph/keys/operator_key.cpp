#include "graph/keys/operator_key.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "graph/analysis/attention.h"
#include "graph/analysis/resampling.h"
#include "graph/analysis/separable.h"
#include "graph/keys/names.h"
#include "graph/quantization.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

/// Batch, rows, columns and depth. A batch axis that only one operand has adds rows or columns.
Dims matmul_sizes(const Dims& a, const Dims& b) {
  const std::size_t rows = a.size() - 2;
  Dims sizes{1, a[rows], b[rows + 1], b[rows]};
  for (std::size_t axis = 0; axis < rows; ++axis) {
    if (b[axis] == 1) {
      sizes[1] *= a[axis];
    } else {
      sizes[a[axis] == 1 ? 2 : 0] *= b[axis];
    }
  }
  return sizes;
}

support::Key window_key(const std::string& family, const Subgraph& subgraph, const Node& node,
                        KeyAttributes& attributes) {
  const auto [image, filter, result] = window_shapes(subgraph, node).value();
  if (kind_of(node) == OpKind::Pooling) attributes.mark_encoded(node, {"size"});  // In `filter`.
  Dims dilation = attributes.get(node, "dilation");
  const Dims size(filter.begin() + 2, filter.end());
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    if (size[axis] == 1) dilation[axis] = 1;
  }
  support::Key key{fmt::format("{}.k{}.s{}.p{}", family, shape_text(size),
                               shape_text(attributes.get(node, "stride")),
                               shape_text(attributes.get(node, "pad"))),
                   image};
  key.sizes.insert(key.sizes.end(), result.begin() + 1, result.end());
  if (std::ranges::max(dilation) > 1) key.family += ".d" + shape_text(dilation);
  if (const Dims* counted = attributes.find(node, "counted"))
    key.family += ".c" + shape_text(*counted);
  if (const Dims* groups = attributes.find(node, "groups");
      groups != nullptr && groups->front() > 1) {
    key.family += filter[1] == 1 ? ".depthwise" : ".grouped";
    if (filter[1] != 1) key.sizes.push_back(groups->front());
  }
  return key;
}

/// The key of the depthwise convolution, with the block's input and output channels.
support::Key separable_key(const Subgraph& subgraph, const Node& first, const Separable& parts,
                           KeyAttributes& attributes) {
  support::Key key = window_key("conv.f32", subgraph, *heavy_node(parts.depthwise), attributes);
  // `is_1x1_conv` fixes the windows of the other convolutions. Stored keys of separable blocks do
  // not record tf32.
  for (const Node& node : subgraph.nodes) {
    if (node.op == Opcode::Conv)
      attributes.mark_encoded(node, {"stride", "dilation", "pad", "groups", "tf32"});
  }
  key.family += fmt::format("{}{}", parts.before ? ".before" : "", parts.after ? ".after" : "");
  key.sizes[1] = subgraph.type(first.inputs[0]).shape[1];
  key.sizes.push_back(subgraph.type(subgraph.outputs[0]).shape[1]);
  return key;
}

}  // namespace

support::Key operator_key(const Subgraph& subgraph, const Node& node, KeyAttributes& attributes) {
  if (const auto parts = as_separable(subgraph))
    return separable_key(subgraph, node, *parts, attributes);
  const auto shape = [&](std::size_t i) { return subgraph.type(node.inputs[i]).shape; };
  attributes.mark_encoded(node, {"tf32"});
  const std::string family =
      node.name() + '.' +
      (node.attributes.contains("tf32") ? "tf32" : dtype_word(subgraph.type(node.inputs[0]).dtype));
  const auto weights = [&] { return fmt::format(".w{}", weight_bits(node)); };
  Dims result = subgraph.type(node.outputs[0]).shape;
  switch (heavy_opcode(node)) {
    case HeavyOpcode::Matmul:
      return {family, matmul_sizes(shape(0), shape(1))};
    case HeavyOpcode::IntegerMatmul:
      return {family + weights(), matmul_sizes(shape(0), shape(1))};
    case HeavyOpcode::IntegerConv:
      return window_key(family + weights(), subgraph, node, attributes);
    case HeavyOpcode::DequantizeMatmul: {
      // Scales for whole columns are one family, whatever the depth.
      const std::int64_t block = node.ints("block")[0];
      attributes.mark_encoded(node, {"activation_bits"});
      return {family + weights() + (node.attributes.contains("activation_bits") ? "a8" : "") +
                  (shape(2)[0] > 1 ? fmt::format(".b{}", block) : ""),
              matmul_sizes(shape(0), shape(1))};
    }
    case HeavyOpcode::Conv:
    case HeavyOpcode::ConvInputGrad:
    case HeavyOpcode::ConvWeightGrad:
    case HeavyOpcode::MaxPool:
    case HeavyOpcode::MaxPoolGrad:
    case HeavyOpcode::AvgPool:
    case HeavyOpcode::AvgPoolGrad:
      return window_key(family, subgraph, node, attributes);
    case HeavyOpcode::Resample:
    case HeavyOpcode::ResampleGrad: {
      const auto mode = static_cast<ResampleMode>(attributes.get(node, "mode")[0]);
      Dims sizes = shape(0);
      sizes.insert(sizes.end(), result.begin() + 2, result.end());
      return {fmt::format("{}.{}.{}d", family, mode_name(mode), result.size() - 2), sizes};
    }
    case HeavyOpcode::Lstm:
    case HeavyOpcode::LstmGrad:
    case HeavyOpcode::Gru:
    case HeavyOpcode::GruGrad:
      return {family, {result[0], result[1], shape(1)[1]}};
    case HeavyOpcode::Embedding:
      return {family, {shape(1)[0], shape(0)[0], shape(0)[1]}};
    case HeavyOpcode::EmbeddingGrad:
      return {family, {shape(1)[0], result[0], result[1]}};
    case HeavyOpcode::Attention:
    case HeavyOpcode::AttentionGrad: {
      const AttentionParams params = attention_params(node);
      if (!params.after_past) attributes.mark_encoded(node, {"causal"});
      const Dims q = shape(params.q);
      const Dims v = shape(params.q + 2);
      return {family + (params.causal ? ".causal" : ""), {q[0], q[1], q[2], v[2], q[3], v[3]}};
    }
    case HeavyOpcode::Take:
    case HeavyOpcode::Argmax:
    case HeavyOpcode::Cumsum: {
      const std::int64_t axis = node.ints("axis")[0];
      const std::int64_t length = std::exchange(result[axis], 1);
      return {family, {contiguous(result).elements(), shape(0)[axis], length}};
    }
  }
  throw std::logic_error("invalid opcode");
}

}  // namespace aoe::graph
