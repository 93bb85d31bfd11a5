// What the implementation of a host operator sees, and the table of implementations.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/decompositions/axes.h"
#include "frontend/onnx/attribute_reader.h"
#include "frontend/onnx/refuse.h"
#include "runtime/host/cast.h"
#include "runtime/host/operator.h"
#include "runtime/host/parallel.h"

namespace aoe::host {

using frontend::axis_range;
using frontend::product;
using frontend::require;
using frontend::wrap_axes;
using frontend::wrap_axis;
using onnx::refuse;
using std::int64_t;

/// One run of an operator. Each accessor throws if the input is not what it asks for.
struct Call {
  std::span<const Value* const> inputs;
  std::span<Value> outputs;
  runtime::Threading threading;

  [[nodiscard]] bool has(std::size_t index) const {
    return index < inputs.size() && inputs[index] != nullptr;
  }
  /// A tensor, a sequence or an empty optional.
  [[nodiscard]] const Value& argument(std::size_t index) const;
  /// A tensor.
  [[nodiscard]] const Value& input(std::size_t index) const;
  /// A tensor with that many axes.
  [[nodiscard]] const Value& input(std::size_t index, std::size_t rank) const;
  /// A tensor of the same type as the input `other`.
  [[nodiscard]] const Value& input_like(std::size_t index, std::size_t other) const;
  /// A tensor of integers, as int64.
  [[nodiscard]] Value indices(std::size_t index) const;
  [[nodiscard]] Dims integers(std::size_t index) const;
  [[nodiscard]] std::vector<double> reals(std::size_t index) const;
  /// These read a tensor of one element. Without a fallback, the input is required.
  [[nodiscard]] int64_t integer(std::size_t index, std::optional<int64_t> fallback = {}) const;
  [[nodiscard]] double real(std::size_t index, std::optional<double> fallback = {}) const;

  /// Sets an output, if the node has it.
  void output(Value value, std::size_t index = 0) const {
    if (index < outputs.size()) outputs[index] = std::move(value);
  }
};

/// A list of integers that is an attribute in old opsets, and an input in new ones.
struct ListOperand {
  std::optional<Dims> attribute;
  std::size_t index = SIZE_MAX;

  [[nodiscard]] std::optional<Dims> find(const Call& call) const;
  /// Throws if the node does not have it.
  [[nodiscard]] Dims get(const Call& call) const;
};

/// The node that an operator is made for.
struct Node : onnx::AttributeReader {
  explicit Node(const onnx::NodeDef& given);

  /// The attribute `name` before opset `since`, and input `index` from then on.
  ListOperand list(Name name, std::size_t index, int64_t since);

  const onnx::NodeDef& definition;
  int64_t opset;
};

onnx::AttributeRefs attributes_of(const onnx::NodeDef& node);

using Compute = std::function<void(const Call&)>;
/// Reads the attributes, and returns what computes the node. That must not refer to the `Node`.
using Implementation = Compute (*)(Node&);
/// By name, such as "Slice".
using Implementations = std::map<std::string_view, Implementation>;

void add_binary_operators(Implementations& table);
void add_conversion_operators(Implementations& table);
void add_filter_operators(Implementations& table);
void add_grid_operators(Implementations& table);
void add_indexing_operators(Implementations& table);
void add_layout_operators(Implementations& table);
void add_loss_operators(Implementations& table);
void add_matrix_operators(Implementations& table);
void add_packing_operators(Implementations& table);
void add_patch_operators(Implementations& table);
void add_random_operators(Implementations& table);
void add_recurrence_operators(Implementations& table);
void add_reduction_operators(Implementations& table);
void add_region_operators(Implementations& table);
void add_resize_operators(Implementations& table);
void add_sequence_operators(Implementations& table);
void add_shape_operators(Implementations& table);
void add_spectrum_operators(Implementations& table);
void add_suppression_operators(Implementations& table);
void add_top_k_operators(Implementations& table);
void add_unary_operators(Implementations& table);

/// The implementation of an operator without attributes.
template <void (*kCompute)(const Call&)>
Compute plain(Node& /*unused*/) {
  return kCompute;
}

/// The same elements in another shape.
inline Value with_shape(const Value& x, Dims shape) { return {x.type, std::move(shape), x.data}; }
Value zeros(ElementType type, Dims shape);
/// Repeats the first element of `element`.
Value filled(const Value& element, Dims shape);
/// An int64 tensor. Without a shape, it is a vector.
Value integer_tensor(const Dims& values, std::optional<Dims> shape = {});
/// Rounds each value to `type`.
Value real_tensor(const std::vector<double>& values, Dims shape, ElementType type);

/// Broadcasts `shape` with `other`, by NumPy's rule.
void broadcast_into(Dims& shape, const Dims& other);

/// A shape as three sizes: the product of those before an axis, its own, and those after it.
struct AroundAxis {
  AroundAxis(const Dims& shape, int64_t axis)
      : outer(product(shape, 0, axis)), size(shape[axis]), inner(product(shape, axis + 1)) {}
  AroundAxis(int64_t before, int64_t own, int64_t after) : outer(before), size(own), inner(after) {}
  int64_t outer, size, inner;
};

[[noreturn]] void refuse_index(int64_t index, int64_t size);
/// Checks an index, and resolves a negative one, which counts from the end.
inline int64_t wrap_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) refuse_index(index, size);
  return index < 0 ? index + size : index;
}

}  // namespace aoe::host
