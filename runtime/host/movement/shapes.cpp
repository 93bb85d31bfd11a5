// Operators that read or change only a shape, and those that make a tensor from one.
#include <algorithm>

#include "frontend/onnx/ops/shape_arithmetic.h"
#include "runtime/host/implementation.h"

namespace aoe::host {
namespace {

Compute shape_of(Node& node) {
  return [start = node.integer("start", 0), end = node.integer("end", INT64_MAX)](const Call& c) {
    c.output(integer_tensor(onnx::shape_part(c.input(0).shape, start, end)));
  };
}

void size_of(const Call& call) { call.output(integer_tensor({call.input(0).elements()}, Dims{})); }

void identity(const Call& call) { call.output(call.argument(0)); }

Compute reshape(Node& node) {
  return [zero_is_size = node.flag("allowzero")](const Call& call) {
    const Value& x = call.input(0);
    call.output(with_shape(x, onnx::reshaped(x.shape, call.integers(1), zero_is_size)));
  };
}

Compute flatten(Node& node) {
  return [given = node.integer("axis", 1)](const Call& call) {
    const Dims& shape = call.input(0).shape;
    const int64_t axis = given == std::ssize(shape) ? given : wrap_axis(given, shape.size());
    call.output(with_shape(call.input(0), {product(shape, 0, axis), product(shape, axis)}));
  };
}

Compute squeeze(Node& node) {
  return [list = node.list("axes", 1, 13)](const Call& call) {
    Dims shape = call.input(0).shape;
    const std::optional<Dims> axes = list.find(call);
    for (const int64_t axis : axes.value_or(Dims{})) {
      int64_t& size = shape[wrap_axis(axis, shape.size())];
      require(size != -1, "an axis is listed twice");
      if (size != 1) refuse("axis {} has size {}, and cannot be removed", axis, size);
      size = -1;
    }
    std::erase(shape, axes ? -1 : 1);
    call.output(with_shape(call.input(0), std::move(shape)));
  };
}

Compute unsqueeze(Node& node) {
  return [list = node.list("axes", 1, 13)](const Call& call) {
    const Value& x = call.input(0);
    const Dims axes = list.get(call);
    Dims shape(x.shape.size() + axes.size(), -1);
    require(shape.size() <= graph::kMaxRank, "its result has too many axes");
    for (const int64_t axis : axes) {
      require(std::exchange(shape[wrap_axis(axis, shape.size())], 1) == -1,
              "an axis is listed twice");
    }
    auto next = x.shape.begin();
    for (int64_t& size : shape) size = size == -1 ? *next++ : size;
    call.output(with_shape(x, std::move(shape)));
  };
}

Value constant_value(Node& node) {
  if (node.has("value_int")) return integer_tensor({node.integer("value_int")}, Dims{});
  if (node.has("value_ints")) return integer_tensor(node.integers("value_ints"));
  if (node.has("value_float")) return real_tensor({node.real("value_float")}, {}, kFloat);
  if (node.has("value_floats")) {
    const std::vector<double> values = node.reals("value_floats");
    return real_tensor(values, {std::ssize(values)}, kFloat);
  }
  require(!node.has("value_string") && !node.has("value_strings"),
          "the type string is not supported");
  return value_of(node.tensor(node.has("sparse_value") ? "sparse_value" : "value"));
}

Compute constant(Node& node) {
  return [value = constant_value(node)](const Call& call) { call.output(value); };
}

Compute constant_of_shape(Node& node) {
  const Value value = node.has("value") ? value_of(node.tensor("value")) : zeros(kFloat, {});
  require(value.elements() == 1, "its value must be one number");
  return [=](const Call& call) { call.output(filled(value, call.integers(0))); };
}

Value integer_range(int64_t start, int64_t limit, int64_t delta) {
  Value y = allocate(kInt64, {onnx::range_length(onnx::integer_range_steps(start, limit, delta))});
  auto next = static_cast<std::uint64_t>(start);
  for (std::uint64_t& value : y.as<std::uint64_t>()) value = std::exchange(next, next + delta);
  return y;
}

template <class T>
Value real_range(ElementType type, double start, double limit, double delta) {
  Value y = allocate(type, {onnx::range_length(static_cast<T>((limit - start) / delta))});
  const std::span values = y.as<T>();
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<T>(i) * static_cast<T>(delta) + static_cast<T>(start);
  return y;
}

Compute range(Node& node) {
  node.has("stash_type");  // Ignored: 16-bit floats are always computed in float32.
  return [](const Call& call) {
    const ElementType type = call.input(0).type;
    if (!is_floating(type))
      return call.output(
          cast(integer_range(call.integer(0), call.integer(1), call.integer(2)), type));
    const auto make = type == kDouble ? real_range<double> : real_range<float>;
    call.output(cast(make(computing_type(type), call.real(0), call.real(1), call.real(2)), type));
  };
}

Compute eye_like(Node& node) {
  return [type = node.integer("dtype", 0), k = node.integer("k", 0)](const Call& call) {
    const Value& x = call.input(0, 2);
    const Value y = zeros(kBool, x.shape);
    const int64_t columns = x.shape[1];
    for (int64_t row = 0; row < x.shape[0] && columns > 0; ++row) {
      if (k >= -row && k < columns - row) y.data.get()[row * columns + row + k] = 1;
    }
    call.output(cast(y, type != 0 ? type : x.type));
  };
}

}  // namespace

void add_shape_operators(Implementations& table) {
  table["Constant"] = constant;
  table["ConstantOfShape"] = constant_of_shape;
  table["EyeLike"] = eye_like;
  table["Flatten"] = flatten;
  table["Identity"] = plain<identity>;
  table["Range"] = range;
  table["Reshape"] = reshape;
  table["Shape"] = shape_of;
  table["Size"] = plain<size_of>;
  table["Squeeze"] = squeeze;
  table["Unsqueeze"] = unsqueeze;
}

}  // namespace aoe::host
