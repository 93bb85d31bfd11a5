#include "frontend/onnx/draft.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>
#include <stdexcept>

#include "graph/composites.h"
#include "graph/reference/constant_folding.h"
#include "graph/shapes.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

template <class T>
std::shared_ptr<const char> bytes_of(std::vector<T> values) {
  values.emplace_back();  // An empty tensor needs an address too.
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return {owner, reinterpret_cast<const char*>(owner->data())};
}

template <class From>
graph::Dims integers_in(const std::shared_ptr<const char>& data, std::int64_t count) {
  const std::span values(reinterpret_cast<const From*>(data.get()), count);
  return {values.begin(), values.end()};
}

}  // namespace

ValueId Draft::input(std::string name, const graph::TensorType& type) {
  given_elements_ += type.elements();
  return inputs_.emplace_back(std::move(name), graph.input(type)).second;
}

ValueId Draft::weight(const graph::TensorType& type, std::shared_ptr<const char> data,
                      bool float64) {
  given_elements_ += type.elements();
  const ValueId id = graph.input(type, graph::Role::Constant);
  folder_.set(id, std::move(data), float64);
  return id;
}

ValueId Draft::table(const graph::TensorType& type, std::shared_ptr<const char> data,
                     bool float64) {
  // A few bytes of a file can ask for an index table of millions.
  constexpr std::int64_t kMaxTableElements = std::int64_t{1} << 26;
  table_elements_ += type.elements();
  if (table_elements_ > kMaxTableElements) {
    throw std::invalid_argument("the model's index tables would have more than 2^26 entries");
  }
  return weight(type, std::move(data), float64);
}

ValueId Draft::integers(Dims values, const std::optional<Dims>& shape) {
  const auto type = graph::contiguous(shape.value_or(Dims{std::ssize(values)}), DType::Int64);
  return table(type, bytes_of(std::move(values)));
}

ValueId Draft::floats(const std::vector<double>& values, const std::optional<Dims>& shape) {
  const auto type = graph::contiguous(shape.value_or(Dims{std::ssize(values)}));
  if (folder_.float64_mode()) return table(type, bytes_of(values), true);
  return table(type, bytes_of(std::vector<float>(values.begin(), values.end())));
}

ValueId Draft::filled(const Dims& shape, double value, DType dtype) {
  return graph.add(Opcode::Copy, {number(value)}, {}, {graph::contiguous(shape, dtype)}).front();
}

ValueId Draft::positions(std::int64_t count, std::size_t axis, std::size_t rank) {
  const auto type = graph::contiguous({count}, DType::Int64);
  return along(graph.add(Opcode::Iota, {}, {{"axis", Dims{0}}}, {type}).front(), axis, rank);
}

ValueId Draft::unstored_positions(std::int64_t count, std::size_t axis, std::size_t rank,
                                  DType dtype) {
  Dims sizes(rank, 1);
  sizes.at(axis) = count;
  const graph::Attributes along{{"axis", Dims{static_cast<std::int64_t>(axis)}}};
  const ValueId id = graph.add(Opcode::Iota, {}, along, {graph::contiguous(sizes, dtype)}).front();
  folder_.set_unstored(id);
  return id;
}

ValueId Draft::map(Opcode op, std::vector<ValueId> operands, std::optional<DType> dtype) {
  Dims whole;
  for (const ValueId id : operands) whole = broadcast_shapes(whole, shape(id));
  const auto type = graph::contiguous(whole, dtype.value_or(this->dtype(operands.front())));
  for (ValueId& id : operands) {
    if (rank(id) > 0) id = raised(id, whole.size());
  }
  return graph.add(op, std::move(operands), {}, {type}).front();
}

ValueId Draft::cast(ValueId x, DType dtype) {
  const bool to_float64 = dtype == DType::Float32 && folder_.float64_mode();
  if (dtype == this->dtype(x) && to_float64 == is_float64(x)) return x;
  return graph::typed_pointwise(graph, Opcode::Copy, {x}, dtype);
}

ValueId Draft::reshape(ValueId x, const Dims& shape) { return graph::reshape(graph, x, shape); }

ValueId Draft::raised(ValueId x, std::size_t rank) {
  Dims longer = shape(x);
  if (longer.size() < rank) longer.insert(longer.begin(), rank - longer.size(), 1);
  return reshape(x, longer);
}

ValueId Draft::along(ValueId list, std::size_t axis, std::size_t rank) {
  Dims sizes(rank, 1);
  sizes.at(axis) = elements(list);
  return reshape(list, sizes);
}

ValueId Draft::concat(std::vector<ValueId> parts, std::size_t axis) {
  // PyTorch lets an empty list join tensors of any rank, and its exporter passes that on.
  const auto adds_nothing = [&](ValueId id) {
    return shape(id) == Dims{0} || (axis < rank(id) && shape(id)[axis] == 0);
  };
  if (std::ranges::all_of(parts, adds_nothing)) return parts.at(0);
  std::erase_if(parts, adds_nothing);
  return graph::concat(graph, std::move(parts), axis);
}

ValueId Draft::select(ValueId x, std::size_t axis, const Dims& indices) {
  const std::int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const auto uneven = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
  if (step > 0 && std::ranges::adjacent_find(indices, uneven) == indices.end()) {
    return graph::slice(graph, x, axis, indices.empty() ? 0 : indices[0], std::ssize(indices),
                        step);
  }
  const ValueId where = along(integers(indices), axis, rank(x));
  return graph::take(graph, x, where, static_cast<std::int64_t>(axis));
}

void Draft::check_size(ValueId id) {
  // A few bytes of a file can ask for a constant that fills the memory.
  constexpr std::int64_t kMaxElements = std::int64_t{1} << 28;
  constexpr std::int64_t kMaxBytes = std::int64_t{1} << 30;
  const std::int64_t count = elements(id);
  if (folder_.varies(id)) {
    largest_varying_elements_ = std::max(largest_varying_elements_, count);
    return;
  }
  // A model that already has tensors of this size needs that much memory anyway.
  if (count <= std::max(given_elements_, largest_varying_elements_)) return;
  if (count <= kMaxElements && count * graph::element_bytes(dtype(id)) <= kMaxBytes) return;
  throw std::invalid_argument(fmt::format(
      "it computes a constant of shape {}, with {} elements. The limit for a computed constant is "
      "2^28 elements and 1 GiB",
      graph::shape_text(shape(id)), count));
}

graph::Dims Draft::read_integers(ValueId known) {
  const std::shared_ptr<const char> data = folder_.data(known);
  const std::int64_t count = elements(known);
  if (dtype(known) == DType::Int64) return integers_in<std::int64_t>(data, count);
  if (dtype(known) == DType::Int32) return integers_in<std::int32_t>(data, count);
  if (dtype(known) == DType::Int8) return integers_in<std::int8_t>(data, count);
  return integers_in<std::uint8_t>(data, count);
}

std::vector<double> Draft::read_reals(ValueId known) {
  const std::shared_ptr<const char> data = folder_.data(known);
  return graph::to_doubles(graph.type(known), {data.get(), is_float64(known)});
}

std::optional<double> Draft::single(ValueId id) {
  if (elements(id) != 1 || !is_known(id)) return std::nullopt;
  const graph::Node* maker = folder_.maker(id);
  return maker != nullptr && maker->op == Opcode::Constant ? maker->real("value")
                                                           : read_reals(id).front();
}

void Draft::output(std::string name, ValueId id) { outputs_.emplace_back(std::move(name), id); }

/// Copies what the outputs need into a new graph, in which known values are weights.
class Draft::Pruner {
 public:
  explicit Pruner(Draft& draft) : draft_(draft), renamed_(draft.graph.values.size()) {}

  graph::Model run() {
    for (const auto& [name, id] : draft_.inputs_) add_input(id, name, nullptr);
    for (const std::size_t index : needed_nodes()) {
      const graph::Node node = draft_.graph.nodes[index];
      const std::vector<ValueId> results = add(node.op, node.inputs, node.attributes, node.outputs);
      for (std::size_t i = 0; i < results.size(); ++i) renamed_[node.outputs[i]] = results[i];
    }
    std::set<ValueId> listed(out_.graph.inputs.begin(), out_.graph.inputs.end());
    for (const auto& [name, id] : draft_.outputs_) {
      const bool copied = is_folded(id) || !listed.insert(operand(id)).second;
      // `Graph::output` would search all earlier outputs again. The value is already row-major.
      out_.graph.outputs.push_back(copied ? add(Opcode::Copy, {id}, {}, {id}).front()
                                          : operand(id));
      out_.output_names.push_back(name);
    }
    return std::move(out_);
  }

 private:
  [[nodiscard]] graph::TensorType type_of(ValueId id) const {
    return graph::contiguous(draft_.shape(id), draft_.dtype(id));
  }

  /// A transposed weight stays a view, as it is in PyTorch, so that the two have one key.
  bool is_folded(ValueId id) {
    if (!draft_.is_known(id)) return false;
    if (draft_.is_float64(id)) return true;
    if (draft_.folder_.is_unstored(id)) return draft_.elements(id) <= 1;
    const graph::Node* maker = draft_.folder_.maker(id);
    if (maker == nullptr || maker->op != Opcode::View || !graph::is_float(draft_.dtype(id)))
      return true;
    const graph::View view = graph::view_of(draft_.graph, *maker);
    return draft_.elements(id) == 0 || view == graph::row_major(view.shape) ||
           !graph::dense_order(view, draft_.elements(maker->inputs[0]));
  }

  std::vector<std::size_t> needed_nodes() {
    std::vector<bool> needed(renamed_.size());
    for (const auto& [name, id] : draft_.outputs_) needed[id] = true;
    std::vector<std::size_t> nodes;
    for (std::size_t index = draft_.graph.nodes.size(); index-- > 0;) {
      const graph::Node& node = draft_.graph.nodes[index];
      const auto runs = [&](ValueId id) { return needed[id] && !is_folded(id); };
      if (std::ranges::none_of(node.outputs, runs)) continue;
      for (const ValueId id : node.inputs) needed[id] = true;
      nodes.push_back(index);
    }
    return {nodes.rbegin(), nodes.rend()};
  }

  void add_input(ValueId id, std::string name, std::shared_ptr<const char> data) {
    renamed_[id] =
        out_.graph.input(type_of(id), data ? graph::Role::Constant : graph::Role::Tensor);
    out_.input_names.push_back(std::move(name));
    out_.weights.push_back(std::move(data));
  }

  ValueId operand(ValueId id) {
    if (!renamed_[id]) {
      // A float32 operator may have a float64 parameter, as Pow may for its exponent.
      const ValueId stored = draft_.cast(id, draft_.dtype(id));
      add_input(id, fmt::format("weight{}", out_.weights.size()), draft_.folder_.data(stored));
    }
    return renamed_[id].value();
  }

  std::optional<double> literal(ValueId id) {
    // Past this, a double does not hold every integer.
    constexpr double kExact = 0x1p53;
    const std::optional<double> value = draft_.single(id);
    const bool exact = value && (graph::is_float(draft_.dtype(id)) || std::abs(*value) < kExact);
    return exact ? value : std::nullopt;
  }

  std::vector<ValueId> add(Opcode op, std::vector<ValueId> operands,
                           const graph::Attributes& attributes,
                           const std::vector<ValueId>& results) {
    const bool pointwise = graph::operator_of(op).kind == graph::OpKind::Pointwise;
    for (ValueId& id : operands) {
      const bool scale = op == Opcode::Attention && draft_.rank(id) == 0;
      const std::optional<double> value = pointwise || scale ? literal(id) : std::nullopt;
      id = value ? out_.graph.constant(*value) : operand(id);
    }
    std::vector<graph::TensorType> types;
    types.reserve(results.size());
    for (const ValueId id : results) types.push_back(type_of(id));
    return out_.graph.add(op, std::move(operands), attributes, std::move(types));
  }

  Draft& draft_;
  std::vector<std::optional<ValueId>> renamed_;
  graph::Model out_;
};

graph::Model Draft::finish() { return Pruner(*this).run(); }

std::int64_t product(const graph::Dims& shape, std::size_t first, std::size_t last) {
  std::int64_t count = 1;
  for (std::size_t axis = first; axis < std::min(last, shape.size()); ++axis) count *= shape[axis];
  return count;
}

graph::Dims broadcast_shapes(const graph::Dims& a, const graph::Dims& b) {
  const std::size_t rank = std::max(a.size(), b.size());
  const auto raised = [&](graph::Dims shape) {
    shape.insert(shape.begin(), rank - shape.size(), 1);
    return shape;
  };
  if (auto both = graph::broadcast(raised(a), raised(b))) return *std::move(both);
  throw std::invalid_argument(fmt::format("the shapes {} and {} do not broadcast",
                                          graph::shape_text(a), graph::shape_text(b)));
}

}  // namespace aoe::onnx
