#include "graph/key.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <stdexcept>
#include <utility>

#include "graph/analysis/attention.h"
#include "graph/analysis/chain.h"
#include "graph/analysis/fusion.h"
#include "graph/analysis/integers.h"
#include "graph/analysis/resampling.h"
#include "graph/analysis/separable.h"
#include "graph/quantization.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

/// A name lists at most this many operators. The hash beside it keeps keys distinct.
constexpr std::size_t kMaxNamedOperators = 4;

std::string digest(std::string_view text) {
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0));
}

std::string join_names(std::vector<std::string> names) {
  if (names.size() > kMaxNamedOperators) {
    names[kMaxNamedOperators - 1] = fmt::format("{}more", names.size() - kMaxNamedOperators + 1);
    names.resize(kMaxNamedOperators);
  }
  return fmt::format("{}", fmt::join(names, "+"));
}

/// A dtype as a family's name abbreviates it: "f32", "bf16", "i64".
std::string dtype_word(DType dtype) {
  const std::string name(dtype_name(dtype));
  if (dtype == DType::Bool) return "bool";
  return (dtype == DType::BFloat16 ? "bf" : name.substr(0, 1)) +
         name.substr(name.find_first_of("1368"));
}

/// Empty for float32, which is the default.
std::string dtype_suffix(const Graph& graph, ValueId id) {
  const DType dtype = graph.type(id).dtype;
  return dtype == DType::Float32 ? "" : ':' + dtype_word(dtype);
}

DType chain_dtype(const Subgraph& chain) {
  if (is_integer_chain(chain)) return DType::Int64;
  for (const ValueId id : buffer_values(chain)) {
    if (element_bytes(chain.type(id).dtype) == 2) return chain.type(id).dtype;
  }
  return DType::Float32;
}

/// Makes sure that a key covers every attribute. Code that encodes an attribute in the key gets it
/// from here, and whatever nobody asked for goes into the hash by name and value.
class KeyAttributes {
 public:
  /// The attribute, or null if the node lacks it. The caller must encode it.
  const Dims* find(const Node& node, std::string_view name) {
    return node.attributes.contains(name) ? &get(node, name) : nullptr;
  }
  const Dims& get(const Node& node, std::string_view name) {
    mark_encoded(node, {name});
    return node.ints(name);
  }
  /// For attributes that reach the key by another way, such as through a shape.
  void mark_encoded(const Node& node, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) encoded_.emplace(node.outputs[0], name);
  }

  /// The text of all other attributes. Empty if there are none.
  [[nodiscard]] std::string remaining(const std::vector<const Node*>& nodes) const {
    std::string text;
    for (std::size_t n = 0; n < nodes.size(); ++n) {
      for (const auto& [name, value] : nodes[n]->attributes) {
        if (encoded_.contains({nodes[n]->outputs[0], name})) continue;
        const Dims* list = std::get_if<Dims>(&value);
        text += list != nullptr ? fmt::format(";{}.{}=[{}]", n, name, fmt::join(*list, ","))
                                : fmt::format(";{}.{}={}", n, name, std::get<double>(value));
      }
    }
    return text;
  }

 private:
  /// A node is identified by its first result, which is the same in a copy of the node.
  std::set<std::pair<ValueId, std::string_view>> encoded_;
};

/// The dataflow as canonical text, which does not depend on the order in which nodes were added.
class Dataflow {
 public:
  Dataflow(const Subgraph& graph, KeyAttributes& attributes)
      : attributes_(attributes), producers_(producers(graph)), names_(graph.values.size()) {
    std::size_t buffers = 0;
    std::size_t scalars = 0;
    for (const ValueId id : graph.inputs) {
      names_[id] = graph.values[id].role == Role::Scalar
                       ? fmt::format("s{}", scalars++)
                       : fmt::format("b{}:{}", buffers++, dtype_name(graph.type(id).dtype));
    }
    for (const ValueId id : graph.outputs) {
      visit(graph, id);
      text += fmt::format("b{}={};", buffers++, names_[id]);
    }
  }

  std::string text;
  /// The values of the constants, in the order of their uses. They are not in `text`.
  std::vector<double> constants;
  std::vector<ValueId> counters;   ///< The results of iotas and random numbers.
  std::vector<const Node*> nodes;  ///< In the order of `text`, with a constant at each use.
  std::vector<std::string> operators;

 private:
  void visit(const Subgraph& graph, ValueId id) {
    const Node* node = producers_[id];
    if (node != nullptr && node->op == Opcode::Constant) {
      constants.push_back(node->real("value"));
      attributes_.mark_encoded(*node, {"value"});
      nodes.push_back(node);
      names_[id] = "c" + dtype_suffix(graph, id);
    }
    if (node == nullptr || !names_[id].empty()) return;
    std::vector<std::string> operands;
    for (const ValueId operand : node->inputs) {
      visit(graph, operand);
      operands.push_back(names_[operand]);
    }
    nodes.push_back(node);
    const bool copies = kind_of(*node) == OpKind::Reduction && !reduces(graph, *node);
    const std::string& name = operator_of(copies ? Opcode::Copy : node->op).name;
    if (node->op == Opcode::Iota || node->op == Opcode::Uniform) counters.push_back(id);
    if (node->op != Opcode::Iota) operators.push_back(name);
    for (const ValueId result : node->outputs) {
      names_[result] = fmt::format("v{}", results_++);
      const bool always_int64 = node->op == Opcode::MaxPool && result != node->outputs[0];
      if (!always_int64) names_[result] += dtype_suffix(graph, result);
    }
    text += fmt::format("{}({});", name, fmt::join(operands, ","));
  }

  KeyAttributes& attributes_;
  std::vector<const Node*> producers_;
  std::vector<std::string> names_;
  std::size_t results_ = 0;
};

std::string roles_text(const Subgraph& subgraph) {
  std::string text;
  for (const ValueId id : buffer_values(subgraph)) {
    text += subgraph.values[id].role == Role::Constant ? 'c' : 't';
  }
  return text;
}

/// The last field of a variant. For a bucket, it also covers the order of the run-time sizes.
std::string variant_digest(const Subgraph& subgraph, std::string hashed) {
  if (subgraph.open.empty()) return digest(hashed);
  const std::vector<ValueId> buffers = buffer_values(subgraph);
  std::vector<std::string> places(subgraph.open.typical.size());
  for (const auto& [place, slot] : subgraph.open.slots) {
    const auto buffer = std::ranges::find(buffers, place.first) - buffers.begin();
    places.at(slot) =
        fmt::format("{}.{}", place.first == OpenSizes::kExtent ? -1 : buffer, place.second);
  }
  hashed += fmt::format(";{}", fmt::join(places, ","));
  return "upto-" + digest(hashed);
}

support::Key chain_key(const Subgraph& chain, int threads) {
  KeyAttributes attributes;
  const Dataflow dataflow(chain, attributes);
  support::Key key;
  std::string pattern;
  std::string hashed = fmt::format("{};{}", fmt::join(dataflow.constants, ","), roles_text(chain));
  for (const ChainAxis& axis : merged_axes(chain)) {
    key.sizes.push_back(axis.extent);
    pattern += axis.reduced ? 'r' : 'k';
    for (const ValueId id : buffer_values(chain)) hashed += fmt::format(",{}", axis.strides[id]);
    for (const ValueId id : dataflow.counters) hashed += fmt::format(",{}", axis.steps[id]);
    if (!chain.open.empty()) hashed += fmt::format("@{}", axis.parts[0]);
  }
  // The loop above encoded these, as steps and as the pattern of reduced axes.
  for (const Node& node : chain.nodes) {
    if (node.op == Opcode::Iota) attributes.mark_encoded(node, {"axis"});
    if (kind_of(node) == OpKind::Reduction) attributes.mark_encoded(node, {"axes"});
  }
  hashed += attributes.remaining(dataflow.nodes);
  if (key.sizes.empty()) {
    key.sizes = {1};
    pattern = "k";
  }
  const std::string name = dataflow.operators.empty() ? "fill" : join_names(dataflow.operators);
  key.family = fmt::format("{}.{}.{}.{}", name, dtype_word(chain_dtype(chain)), pattern,
                           digest(dataflow.text));
  key.variant = fmt::format("t{}.{}", threads, variant_digest(chain, std::move(hashed)));
  return key;
}

/// Drops the batch axes of size 1, and merges batch axes into the rows where the strides allow it.
void fold_batch_axes(const Subgraph& subgraph, const Node& matmul, std::vector<TensorType>& types) {
  const std::vector<ValueId> ids = buffer_values(subgraph);
  const auto right = std::ranges::find(ids, matmul.inputs[1]) - ids.begin();
  if (matmul.inputs[0] == matmul.inputs[1] || right == std::ssize(ids)) return;
  const TensorType& result = types.back();
  for (auto axis = std::ssize(result.shape) - 3; axis >= 0; --axis) {
    const std::size_t rows = result.rank() - 2;
    const std::int64_t outer = result.shape[axis];
    const std::int64_t inner = result.shape[rows];
    const auto can_fold = [&](const TensorType& type) {
      if (type.rank() == 0) return true;
      if (&type == &types[right]) return type.shape[axis] == 1;
      return inner == 1 || type.strides[axis] == type.strides[rows] * inner;
    };
    if (outer != 1 && !std::ranges::all_of(types, can_fold)) return;
    for (TensorType& type : types) {
      if (type.rank() == 0) continue;
      if (outer != 1 && &type != &types[right]) {
        if (inner == 1) type.strides[rows] = type.strides[axis];
        type.shape[rows] *= type.shape[axis];
      }
      type.shape.erase(type.shape.begin() + axis);
      type.strides.erase(type.strides.begin() + axis);
    }
  }
}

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

/// The family and the sizes of a heavy operator's key.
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

/// The layout of the operands in a readable form, such as "nt." or "nhwc.".
std::string layout_word(const Subgraph& subgraph, const Node& node) {
  if (node.op == Opcode::Matmul) {
    std::string word;
    for (const ValueId id : node.inputs) word += subgraph.type(id).strides.back() > 1 ? 't' : 'n';
    return word + '.';
  }
  if (!window_shapes(subgraph, node) && !is_resampling(node)) return "";
  return subgraph.type(node.inputs[0]).strides[1] == 1 ? "nhwc." : "nchw.";
}

support::Key heavy_key(const Subgraph& subgraph, const Node& heavy, int threads) {
  KeyAttributes attributes;
  support::Key key = operator_key(subgraph, heavy, attributes);
  Dataflow dataflow(subgraph, attributes);
  std::vector<TensorType> types;
  for (const ValueId id : buffer_values(subgraph)) types.push_back(subgraph.type(id));
  if (heavy.op == Opcode::Matmul && subgraph.open.empty()) fold_batch_axes(subgraph, heavy, types);

  std::string hashed = fmt::format("{}{};{}", dataflow.text, fmt::join(dataflow.constants, ","),
                                   roles_text(subgraph));
  for (const TensorType& type : types) {
    hashed += fmt::format(";{}:{}", shape_text(type.shape), fmt::join(type.strides, ","));
  }
  // Stored keys have these attributes without their names, so they keep that form.
  for (const char* name : {"skip", "axis", "last", "softmax"}) {
    if (const Dims* value = attributes.find(heavy, name))
      hashed += fmt::format(";{}", fmt::join(*value, ","));
  }
  if (attributes.find(heavy, "fill") != nullptr) hashed += ";fill";
  hashed += attributes.remaining(dataflow.nodes);

  std::erase(dataflow.operators, heavy.name());
  const std::string epilogue =
      dataflow.operators.empty() ? "" : join_names(dataflow.operators) + '.';
  key.variant = fmt::format("{}{}t{}.{}", layout_word(subgraph, heavy), epilogue, threads,
                            variant_digest(subgraph, std::move(hashed)));
  return key;
}

/// `[layout.][epilogue.]t<threads>.<digest>`, as `heavy_key` and `chain_key` write it.
struct VariantFields {
  std::string_view layout;
  std::string_view epilogue;
  std::string_view threads;
  std::string_view digest;  ///< Covers everything but the thread count.
};

VariantFields split_variant(std::string_view text) {
  const auto take_last = [&] {
    const std::size_t dot = text.rfind('.');
    const std::string_view last = text.substr(dot + 1);
    text = text.substr(0, dot == std::string_view::npos ? 0 : dot);
    return last;
  };
  VariantFields fields;
  fields.digest = take_last();
  fields.threads = take_last();
  constexpr auto kLayouts =
      std::to_array<std::string_view>({"nchw", "nhwc", "nn", "nt", "tn", "tt"});
  const std::string_view word = take_last();
  const bool is_layout = std::ranges::count(kLayouts, word) > 0;
  fields.layout = is_layout ? word : text;
  fields.epilogue = is_layout ? "" : word;
  return fields;
}

}  // namespace

support::Key make_key(const Subgraph& subgraph, int threads) {
  if (const auto why = why_not_subgraph(subgraph)) {
    throw std::invalid_argument(fmt::format("{} is not one subgraph: {}", op_name(subgraph), *why));
  }
  const Node* heavy = heavy_node(subgraph);
  if (heavy != nullptr) return heavy_key(subgraph, *heavy, threads);
  return chain_key(with_means_as_products(subgraph), threads);
}

Graph with_means_as_products(Graph graph) {
  std::vector<std::optional<std::size_t>> defined_by(graph.values.size());
  std::vector<std::size_t> uses(graph.values.size());
  const std::size_t count = graph.nodes.size();
  for (std::size_t n = 0; n < count; ++n) {
    for (const ValueId id : graph.nodes[n].outputs) defined_by[id] = n;
    for (const ValueId id : graph.nodes[n].inputs) ++uses[id];
  }
  const auto comes_from = [&](ValueId id, Opcode op) {
    return defined_by[id] && graph.nodes[*defined_by[id]].op == op;
  };
  for (std::size_t n = 0; n < count; ++n) {
    if (graph.nodes[n].op != Opcode::Div) continue;
    const ValueId total = graph.nodes[n].inputs[0];
    const ValueId divisor = graph.nodes[n].inputs[1];
    if (!comes_from(total, Opcode::Sum) || !comes_from(divisor, Opcode::Constant) ||
        !is_float(graph.type(graph.nodes[n].outputs[0]).dtype)) {
      continue;
    }
    Node& constant = graph.nodes[*defined_by[divisor]];
    const double terms = constant.real("value");
    if (terms != std::floor(terms)) continue;
    graph.nodes[n].op = Opcode::Mul;
    if (uses[divisor] == 1) {
      constant.attributes["value"] = 1 / terms;
    } else {
      const ValueId factor = graph.constant(1 / terms);
      graph.nodes[n].inputs[1] = factor;
    }
  }
  return graph;
}

std::string differing_fields(std::string_view a, std::string_view b) {
  const VariantFields first = split_variant(a);
  const VariantFields second = split_variant(b);
  std::vector<std::string_view> names;
  if (first.layout != second.layout) names.emplace_back("layout");
  if (first.epilogue != second.epilogue) names.emplace_back("epilogue");
  if (names.empty() && first.digest != second.digest) names.emplace_back("strides or constants");
  if (first.threads != second.threads) names.emplace_back("thread count");
  return fmt::format("{}", fmt::join(names, " and "));
}

std::string op_name(const Subgraph& subgraph) {
  std::vector<std::string> names;
  for (const Node& node : subgraph.nodes) {
    if (kind_of(node) != OpKind::Source) names.push_back(node.name());
  }
  return names.empty() ? "fill" : join_names(std::move(names));
}

std::string describe(const Subgraph& subgraph) {
  const Node* heavy = heavy_node(subgraph);
  const char* reach = subgraph.open.empty() ? "" : " and other sizes";
  if (heavy == nullptr) {
    Dims domain;
    for (const Value& value : subgraph.values) {
      domain = broadcast(domain, value.type.shape).value_or(domain);
    }
    return fmt::format("{} {}{}", op_name(subgraph), shape_text(domain), reach);
  }
  std::string text =
      fmt::format("{} {}", op_name(subgraph), shape_text(subgraph.type(heavy->inputs[0]).shape));
  if (kind_of(*heavy) == OpKind::Contraction) {
    text += " * " + shape_text(subgraph.type(heavy->inputs[1]).shape);
  }
  if (heavy->attributes.contains("stride") && std::ranges::max(heavy->ints("stride")) > 1) {
    text += " /" + shape_text(heavy->ints("stride"));
  }
  return text + reach;
}

}  // namespace aoe::graph
