#include "graph/key.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "graph/domain.h"
#include "graph/integers.h"
#include "graph/mean_keys.h"
#include "graph/operators.h"
#include "graph/separable.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

/// Longer names are cut short; the hash beside them keeps keys apart.
constexpr std::size_t kMostNamedOperators = 4;

std::string digest(std::string_view text) {
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0));
}

std::string join_names(std::vector<std::string> names) {
  if (names.size() > kMostNamedOperators) {
    names[kMostNamedOperators - 1] = fmt::format("{}more", names.size() - kMostNamedOperators + 1);
    names.resize(kMostNamedOperators);
  }
  return fmt::format("{}", fmt::join(names, "+"));
}

/// "f32", "bf16", "i64": short for a family's name.
std::string dtype_word(DType dtype) {
  const std::string name(dtype_name(dtype));
  if (dtype == DType::Bool) return "bool";
  return (dtype == DType::BFloat16 ? "bf" : name.substr(0, 1)) +
         name.substr(name.find_first_of("1368"));
}

/// Nothing for float32, which goes without saying.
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

/// The dataflow as text, with no trace of the order in which nodes were added.
class Dataflow {
 public:
  explicit Dataflow(const Subgraph& graph)
      : producers_(graph.values.size()), names_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.outputs) producers_[id] = &node;
    }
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
  std::vector<ValueId> iotas;
  std::vector<std::string> operators;

 private:
  void visit(const Subgraph& graph, ValueId id) {
    const Node* node = producers_[id];
    if (node != nullptr && node->op == "constant") {
      constants.push_back(node->real("value"));
      names_[id] = "c" + dtype_suffix(graph, id);
    }
    if (node == nullptr || !names_[id].empty()) return;
    std::vector<std::string> operands;
    for (const ValueId operand : node->inputs) {
      visit(graph, operand);
      operands.push_back(names_[operand]);
    }
    const bool copies = kind_of(*node) == OpKind::Reduction &&
                        graph.type(node->inputs[0]).shape == graph.type(id).shape;
    if (node->op == "iota" || node->op == "uniform") iotas.push_back(id);
    if (node->op != "iota") operators.push_back(copies ? "copy" : node->op);
    for (const ValueId result : node->outputs) {
      names_[result] = fmt::format("v{}", results_++);
      const bool always_int64 = node->op == "max_pool" && result != node->outputs[0];
      if (!always_int64) names_[result] += dtype_suffix(graph, result);
    }
    text += fmt::format("{}({});", copies ? "copy" : node->op, fmt::join(operands, ","));
  }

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

/// The last word of a variant. A bucket's also covers where its kernel finds each open size.
std::string exact_word(const Subgraph& subgraph, std::string exact) {
  if (subgraph.open.empty()) return digest(exact);
  const std::vector<ValueId> buffers = buffer_values(subgraph);
  std::vector<std::string> places(subgraph.open.largest.size());
  for (const auto& [place, slot] : subgraph.open.slots) {
    const auto buffer = std::ranges::find(buffers, place.first) - buffers.begin();
    places.at(slot) =
        fmt::format("{}.{}", place.first == OpenSizes::kExtent ? -1 : buffer, place.second);
  }
  exact += fmt::format(";{}", fmt::join(places, ","));
  return "upto-" + digest(exact);
}

support::Key chain_key(const Subgraph& chain, int threads) {
  const Dataflow dataflow(chain);
  support::Key key;
  std::string pattern;
  std::string exact = fmt::format("{};{}", fmt::join(dataflow.constants, ","), roles_text(chain));
  for (const Axis& axis : merged_axes(chain)) {
    key.sizes.push_back(axis.extent);
    pattern += axis.reduced ? 'r' : 'k';
    for (const ValueId id : buffer_values(chain)) exact += fmt::format(",{}", axis.strides[id]);
    for (const ValueId id : dataflow.iotas) exact += fmt::format(",{}", axis.steps[id]);
    if (!chain.open.empty()) exact += fmt::format("@{}", axis.parts[0]);
  }
  if (key.sizes.empty()) {
    key.sizes = {1};
    pattern = "k";
  }
  const std::string name = dataflow.operators.empty() ? "fill" : join_names(dataflow.operators);
  key.family = fmt::format("{}.{}.{}.{}", name, dtype_word(chain_dtype(chain)), pattern,
                           digest(dataflow.text));
  key.variant = fmt::format("t{}.{}", threads, exact_word(chain, std::move(exact)));
  return key;
}

/// Drops the batch axes of size 1, and folds into the rows those that can be.
void fold_batch_axes(const Subgraph& subgraph, const Node& matmul, std::vector<TensorType>& types) {
  const std::vector<ValueId> ids = buffer_values(subgraph);
  const auto right = std::ranges::find(ids, matmul.inputs[1]) - ids.begin();
  if (matmul.inputs[0] == matmul.inputs[1] || right == std::ssize(ids)) return;
  const TensorType& result = types.back();
  for (auto axis = std::ssize(result.shape) - 3; axis >= 0; --axis) {
    const std::size_t rows = result.rank() - 2;
    const std::int64_t outer = result.shape[axis];
    const std::int64_t inner = result.shape[rows];
    const auto folds = [&](const TensorType& type) {
      if (type.rank() == 0) return true;
      if (&type == &types[right]) return type.shape[axis] == 1;
      return inner == 1 || type.strides[axis] == type.strides[rows] * inner;
    };
    if (outer != 1 && !std::ranges::all_of(types, folds)) return;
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

support::Key window_key(const std::string& family, const Node& node, const WindowShapes& shapes) {
  const auto& [image, filter, result] = shapes;
  Dims dilation = node.ints("dilation");
  for (std::size_t axis = 0; axis < 2; ++axis) {
    if (filter[2 + axis] == 1) dilation[axis] = 1;
  }
  support::Key key{fmt::format("{}.k{}x{}.s{}.p{}", family, filter[2], filter[3],
                               shape_text(node.ints("stride")), shape_text(node.ints("pad"))),
                   {image[0], image[1], image[2], image[3], result[1], result[2], result[3]}};
  if (dilation != Dims{1, 1}) key.family += ".d" + shape_text(dilation);
  if (node.attributes.contains("counted")) key.family += ".c" + shape_text(node.ints("counted"));
  if (node.attributes.contains("groups") && node.ints("groups")[0] > 1) {
    key.family += filter[1] == 1 ? ".depthwise" : ".grouped";
    if (filter[1] != 1) key.sizes.push_back(node.ints("groups")[0]);
  }
  return key;
}

/// The depthwise convolution's key, and the channels that go in and come out.
support::Key separable_key(const Subgraph& subgraph, const Node& first, const Separable& parts) {
  const Node& depthwise = *heavy_node(parts.depthwise);
  support::Key key = window_key("conv.f32", depthwise,
                                window_shapes(subgraph, depthwise).value_or(WindowShapes{}));
  key.family += fmt::format("{}{}", parts.before ? ".before" : "", parts.after ? ".after" : "");
  key.sizes[1] = subgraph.type(first.inputs[0]).shape[1];
  key.sizes.push_back(subgraph.type(subgraph.outputs[0]).shape[1]);
  return key;
}

/// The family and the sizes.
support::Key operator_key(const Subgraph& subgraph, const Node& node) {
  if (const auto parts = as_separable(subgraph)) return separable_key(subgraph, node, *parts);
  const std::string family =
      node.op + '.' +
      (node.attributes.contains("tf32") ? "tf32" : dtype_word(subgraph.type(node.inputs[0]).dtype));
  if (const auto shapes = window_shapes(subgraph, node)) return window_key(family, node, *shapes);
  const auto shape = [&](std::size_t i) { return subgraph.type(node.inputs[i]).shape; };
  if (kind_of(node) == OpKind::Indexing) {
    const std::int64_t axis = node.ints("axis")[0];
    Dims lines = subgraph.type(node.outputs[0]).shape;
    const std::int64_t length = std::exchange(lines[axis], 1);
    return {family, {contiguous(lines).elements(), shape(0)[axis], length}};
  }
  if (node.op == "matmul") return {family, matmul_sizes(shape(0), shape(1))};
  if (kind_of(node) == OpKind::Gather) {
    const Dims table = node.op == "embedding" ? shape(0) : subgraph.type(node.outputs[0]).shape;
    return {family, {shape(1)[0], table[0], table[1]}};
  }
  const std::size_t first = node.op == "attention" ? 0 : 1;
  const Dims q = shape(first);
  const Dims v = shape(first + 2);
  return {family + (node.ints("causal")[0] != 0 ? ".causal" : ""),
          {q[0], q[1], q[2], v[2], q[3], v[3]}};
}

/// A word for the layout of the operands, for those who read keys.
std::string layout_word(const Subgraph& subgraph, const Node& node) {
  if (node.op == "matmul") {
    std::string word;
    for (const ValueId id : node.inputs) word += subgraph.type(id).strides.back() > 1 ? 't' : 'n';
    return word + '.';
  }
  if (!window_shapes(subgraph, node)) return "";
  return subgraph.type(node.inputs[0]).strides[1] == 1 ? "nhwc." : "nchw.";
}

support::Key heavy_key(const Subgraph& subgraph, const Node& heavy, int threads) {
  support::Key key = operator_key(subgraph, heavy);
  Dataflow dataflow(subgraph);
  std::vector<TensorType> types;
  for (const ValueId id : buffer_values(subgraph)) types.push_back(subgraph.type(id));
  if (heavy.op == "matmul" && subgraph.open.empty()) fold_batch_axes(subgraph, heavy, types);

  std::string exact = fmt::format("{}{};{}", dataflow.text, fmt::join(dataflow.constants, ","),
                                  roles_text(subgraph));
  for (const TensorType& type : types) {
    exact += fmt::format(";{}:{}", shape_text(type.shape), fmt::join(type.strides, ","));
  }
  for (const char* name : {"skip", "axis", "last", "softmax"}) {
    if (heavy.attributes.contains(name)) exact += fmt::format(";{}", heavy.ints(name)[0]);
  }

  if (heavy.attributes.contains("fill")) exact += ";fill";

  std::erase(dataflow.operators, heavy.op);
  const std::string epilogue =
      dataflow.operators.empty() ? "" : join_names(dataflow.operators) + '.';
  key.variant = fmt::format("{}{}t{}.{}", layout_word(subgraph, heavy), epilogue, threads,
                            exact_word(subgraph, std::move(exact)));
  return key;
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

std::string op_name(const Subgraph& subgraph) {
  std::vector<std::string> names;
  for (const Node& node : subgraph.nodes) {
    if (kind_of(node) != OpKind::Source) names.push_back(node.op);
  }
  return names.empty() ? "fill" : join_names(std::move(names));
}

std::string describe(const Subgraph& subgraph) {
  const Node* heavy = heavy_node(subgraph);
  const char* reach = subgraph.open.empty() ? "" : " or smaller";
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
  if (heavy->attributes.contains("stride") && heavy->ints("stride") != Dims{1, 1}) {
    text += " /" + shape_text(heavy->ints("stride"));
  }
  return text + reach;
}

}  // namespace aoe::graph
