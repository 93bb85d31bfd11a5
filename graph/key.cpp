#include "graph/key.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "graph/analysis/chain.h"
#include "graph/analysis/fusion.h"
#include "graph/analysis/integers.h"
#include "graph/analysis/resampling.h"
#include "graph/keys/dataflow.h"
#include "graph/keys/names.h"
#include "graph/keys/operator_key.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

std::string digest(std::string_view text) {
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0));
}

DType chain_dtype(const Subgraph& chain) {
  if (is_integer_chain(chain)) return DType::Int64;
  for (const ValueId id : buffer_values(chain)) {
    if (element_bytes(chain.type(id).dtype) == 2) return chain.type(id).dtype;
  }
  return DType::Float32;
}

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

}  // namespace aoe::graph
