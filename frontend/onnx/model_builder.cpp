#include "frontend/onnx/model_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <stdexcept>

#include "frontend/onnx/held_integers.h"
#include "graph/composites.h"
#include "graph/reference/constant_folding.h"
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

ValueId ModelBuilder::input(std::string name, const graph::TensorType& type) {
  given_elements_ += type.elements();
  return inputs_.emplace_back(std::move(name), graph.input(type)).second;
}

ValueId ModelBuilder::weight(const graph::TensorType& type, std::shared_ptr<const char> data,
                             bool float64) {
  given_elements_ += type.elements();
  const ValueId id = graph.input(type, graph::Role::Constant);
  folder_.set(id, std::move(data), float64);
  return id;
}

ValueId ModelBuilder::table(const graph::TensorType& type, std::shared_ptr<const char> data,
                            bool float64) {
  // A tiny file could otherwise request index tables with millions of entries.
  constexpr std::int64_t kMaxTableElements = std::int64_t{1} << 26;
  table_elements_ += type.elements();
  if (table_elements_ > kMaxTableElements) {
    throw std::invalid_argument("the model's index tables would have more than 2^26 entries");
  }
  return weight(type, std::move(data), float64);
}

ValueId ModelBuilder::integers(Dims values, const std::optional<Dims>& shape) {
  const auto type = graph::contiguous(shape.value_or(Dims{std::ssize(values)}), DType::Int64);
  return table(type, bytes_of(std::move(values)));
}

ValueId ModelBuilder::floats(const std::vector<double>& values, const std::optional<Dims>& shape) {
  const auto type = graph::contiguous(shape.value_or(Dims{std::ssize(values)}));
  if (folder_.float64_mode()) return table(type, bytes_of(values), true);
  return table(type, bytes_of(std::vector<float>(values.begin(), values.end())));
}

ValueId ModelBuilder::unpacked(ValueId known, std::int64_t bits) {
  const auto [entry, added] = unpacked_.try_emplace({known, bits});
  if (!added) return entry->second;
  const std::int64_t count = elements(known) * (8 / bits);
  return entry->second = weight(graph::contiguous({count}, DType::Uint8),
                                unpack_integers(folder_.data(known).get(), count, {bits}));
}

std::pair<ValueId, ValueId> ModelBuilder::mask_positions(std::int64_t rows, std::int64_t columns,
                                                         std::size_t rank, bool prefer_float) {
  constexpr std::int64_t kMaxStoredMask = std::int64_t{1} << 16;
  constexpr std::int64_t kExactInFloat32 = std::int64_t{1} << 24;
  if (!folder_.has_open_sizes() &&
      graph::contiguous({rows, columns}).elements() <= kMaxStoredMask) {
    return {positions(rows, rank - 2, rank), positions(columns, rank - 1, rank)};
  }
  const DType dtype =
      prefer_float && rows + columns <= kExactInFloat32 ? DType::Float32 : DType::Int64;
  const auto unstored = [&](std::int64_t count, std::size_t axis) {
    const auto type = graph::contiguous(frontend::shape_along(count, axis, rank), dtype);
    const graph::Attributes along{{"axis", Dims{static_cast<std::int64_t>(axis)}}};
    const ValueId id = graph.add(Opcode::Iota, {}, along, {type}).front();
    folder_.set_unstored(id);
    return id;
  };
  return {unstored(rows, rank - 2), unstored(columns, rank - 1)};
}

ValueId ModelBuilder::cast(ValueId x, DType dtype) {
  const bool to_float64 = dtype == DType::Float32 && folder_.float64_mode();
  if (dtype == this->dtype(x) && to_float64 == is_float64(x)) return x;
  return graph::typed_pointwise(graph, Opcode::Copy, {x}, dtype);
}

ValueId ModelBuilder::select(ValueId x, std::size_t axis, const Dims& indices) {
  const std::int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const auto uneven = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
  if (step > 0 && std::ranges::adjacent_find(indices, uneven) == indices.end()) {
    return graph::slice(graph, x, axis, indices.empty() ? 0 : indices[0], std::ssize(indices),
                        step);
  }
  const ValueId where = along(integers(indices), axis, rank(x));
  return graph::take(graph, x, where, static_cast<std::int64_t>(axis));
}

void ModelBuilder::check_size(ValueId id) {
  // A tiny file could otherwise request a constant that fills the memory.
  constexpr std::int64_t kMaxElements = std::int64_t{1} << 28;
  constexpr std::int64_t kMaxBytes = std::int64_t{1} << 30;
  const std::int64_t count = elements(id);
  if (folder_.depends_on_input(id)) {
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

graph::Dims ModelBuilder::read_integers(ValueId known) {
  const std::shared_ptr<const char> data = folder_.data(known);
  const std::int64_t count = elements(known);
  if (dtype(known) == DType::Int64) return integers_in<std::int64_t>(data, count);
  if (dtype(known) == DType::Int32) return integers_in<std::int32_t>(data, count);
  if (dtype(known) == DType::Int8) return integers_in<std::int8_t>(data, count);
  return integers_in<std::uint8_t>(data, count);
}

std::vector<double> ModelBuilder::read_reals(ValueId known) {
  const std::shared_ptr<const char> data = folder_.data(known);
  return graph::to_doubles(graph.type(known), {data.get(), is_float64(known)});
}

std::optional<double> ModelBuilder::known_scalar(ValueId id) {
  if (elements(id) != 1 || !is_known(id)) return std::nullopt;
  const graph::Node* producer = folder_.producer(id);
  return producer != nullptr && producer->op == Opcode::Constant ? producer->real("value")
                                                                 : read_reals(id).front();
}

void ModelBuilder::output(std::string name, ValueId id) {
  outputs_.emplace_back(std::move(name), id);
}

/// Copies the nodes that the outputs need into a new graph, in which folded values become weights.
class ModelBuilder::Pruner {
 public:
  explicit Pruner(ModelBuilder& builder)
      : builder_(builder), renamed_(builder.graph.values.size()) {}

  graph::Model run() {
    for (const auto& [name, id] : builder_.inputs_) add_input(id, name, nullptr);
    for (const std::size_t index : needed_nodes()) {
      const graph::Node node = builder_.graph.nodes[index];
      const std::vector<ValueId> results = add(node.op, node.inputs, node.attributes, node.outputs);
      for (std::size_t i = 0; i < results.size(); ++i) renamed_[node.outputs[i]] = results[i];
    }
    std::set<ValueId> listed(out_.graph.inputs.begin(), out_.graph.inputs.end());
    for (const auto& [name, id] : builder_.outputs_) {
      const bool copied = is_folded(id) || !listed.insert(operand(id)).second;
      // Skip `Graph::output`, which searches all earlier outputs. The value is already row-major.
      out_.graph.outputs.push_back(copied ? add(Opcode::Copy, {id}, {}, {id}).front()
                                          : operand(id));
      out_.output_names.push_back(name);
    }
    for (const auto& [name, first, end] : builder_.sources_) {
      graph::SourceNode& source = out_.source_nodes.emplace_back(graph::SourceNode{name});
      for (ValueId id = first; id < end; ++id) {
        if (const std::optional<ValueId> kept = renamed_[id]) source.values.push_back(*kept);
      }
    }
    label_nodes();
    return std::move(out_);
  }

 private:
  /// A node within a function or a branch keeps its own name, which comes first.
  void label_nodes() {
    std::vector<graph::Label> labels(out_.graph.values.size());
    for (const graph::SourceNode& source : out_.source_nodes) {
      const graph::Label label{std::make_shared<const std::string>(source.name)};
      for (const ValueId id : source.values) {
        if (!labels[id].name) labels[id] = label;
      }
    }
    for (graph::Node& node : out_.graph.nodes) node.label = labels[node.outputs[0]];
  }

  [[nodiscard]] graph::TensorType type_of(ValueId id) const {
    return graph::contiguous(builder_.shape(id), builder_.dtype(id));
  }

  /// Whether the value is stored as a weight. A transposed weight stays a view, as it is in
  /// PyTorch, so that both front ends give the same key.
  bool is_folded(ValueId id) {
    if (!builder_.is_known(id)) return false;
    if (builder_.is_float64(id)) return true;
    if (builder_.folder_.is_unstored(id)) return builder_.elements(id) <= 1;
    if (is_quantized_weight(id)) return false;
    const graph::Node* producer = builder_.folder_.producer(id);
    if (producer == nullptr || producer->op != Opcode::View || !graph::is_float(builder_.dtype(id)))
      return true;
    const graph::View view = graph::view_of(builder_.graph, *producer);
    return builder_.elements(id) == 0 || view == graph::row_major(view.shape) ||
           !graph::dense_order(view, builder_.elements(producer->inputs[0]));
  }

  /// Whether the value is a dequantised tensor, or a view of one. Those stay bytes.
  bool is_quantized_weight(ValueId id) {
    const graph::Node* producer = builder_.folder_.producer(id);
    while (producer != nullptr && producer->op == Opcode::View)
      producer = builder_.folder_.producer(producer->inputs[0]);
    return producer != nullptr && producer->op == Opcode::Dequantize && builder_.elements(id) > 1;
  }

  std::vector<std::size_t> needed_nodes() {
    std::vector<bool> needed(renamed_.size());
    for (const auto& [name, id] : builder_.outputs_) needed[id] = true;
    std::vector<std::size_t> nodes;
    for (std::size_t index = builder_.graph.nodes.size(); index-- > 0;) {
      const graph::Node& node = builder_.graph.nodes[index];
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
      const ValueId stored = builder_.cast(id, builder_.dtype(id));
      add_input(id, fmt::format("weight{}", out_.weights.size()), builder_.folder_.data(stored));
    }
    return renamed_[id].value();
  }

  std::optional<double> literal(ValueId id) {
    // Above this, a double cannot represent every integer.
    constexpr double kExact = 0x1p53;
    const std::optional<double> value = builder_.known_scalar(id);
    const bool exact = value && (graph::is_float(builder_.dtype(id)) || std::abs(*value) < kExact);
    return exact ? value : std::nullopt;
  }

  std::vector<ValueId> add(Opcode op, std::vector<ValueId> operands,
                           const graph::Attributes& attributes,
                           const std::vector<ValueId>& results) {
    const bool pointwise = graph::operator_of(op).kind == graph::OpKind::Pointwise;
    // A literal is part of the key. Scales and zero points stay inputs, so that layers which differ
    // only in those share a kernel and a record.
    const auto is_dynamic_scale = [&](ValueId id) { return builder_.dynamic_scales_.contains(id); };
    const bool quantizes = op == Opcode::Quantize || op == Opcode::Dequantize ||
                           (op == Opcode::Mul && std::ranges::any_of(operands, is_dynamic_scale));
    for (ValueId& id : operands) {
      const bool scale = op == Opcode::Attention && builder_.rank(id) == 0;
      const bool stays_input = quantizes && &id - operands.data() < 3;
      const std::optional<double> value =
          (pointwise || scale) && !stays_input ? literal(id) : std::nullopt;
      id = value ? out_.graph.constant(*value) : operand(id);
    }
    std::vector<graph::TensorType> types;
    types.reserve(results.size());
    for (const ValueId id : results) types.push_back(type_of(id));
    return out_.graph.add(op, std::move(operands), attributes, std::move(types));
  }

  ModelBuilder& builder_;
  std::vector<std::optional<ValueId>> renamed_;
  graph::Model out_;
};

graph::Model ModelBuilder::finish() { return Pruner(*this).run(); }

}  // namespace aoe::onnx
