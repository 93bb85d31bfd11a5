// Casts, and linear quantisation to and from any type.
#include <cmath>

#include "frontend/onnx/held_integers.h"
#include "runtime/host/arithmetic/map.h"
#include "runtime/host/movement/copies.h"

namespace aoe::host {
namespace {

Rounding read_rounding(Node& node) {
  const std::string_view mode = node.choice("round_mode", {"up", "down", "nearest"});
  Rounding rounding{node.flag("saturate", true)};
  if (mode != "up")
    rounding.power_of_two = mode == "down" ? Rounding::Mode::Down : Rounding::Mode::Nearest;
  return rounding;
}

Compute cast_to(Node& node) {
  const ElementType to = node.integer("to");
  element_bytes(to);
  return [=, rounding = read_rounding(node)](const Call& call) {
    call.output(cast(call.input(0), to, call.threading, rounding));
  };
}

Compute cast_like(Node& node) {
  return [rounding = read_rounding(node)](const Call& call) {
    call.output(cast(call.input(0), call.input(1).type, call.threading, rounding));
  };
}

Compute bit_cast(Node& node) {
  return [to = node.integer("to")](const Call& call) {
    const Value& x = call.input(0);
    if (onnx::element_bits(x.type) != onnx::element_bits(to))
      refuse("{} and {} differ in width", onnx::type_name(x.type), onnx::type_name(to));
    element_bytes(to);
    if (onnx::element_bits(to) >= 8 && to != kBool) return call.output({to, x.shape, x.data});
    // These are held in bytes, and a signed one is extended.
    const Value bytes{kUint8, x.shape, x.data};
    if (!is_floating(to)) return call.output(cast(bytes, to));
    const Value codes = onnx::element_bits(to) == 4 ? cast(bytes, kUint4) : bytes;
    call.output({to, x.shape, codes.data});
  };
}

/// Reads scales and zero points, which are per tensor, per axis or per block.
class LinearParameters {
 public:
  explicit LinearParameters(Node& node)
      : axis_(node.integer("axis", 1)), block_(node.integer("block_size", 0)) {
    require(block_ >= 0, "its block_size is out of range");
  }

  /// Input `index` as `type`, in a shape that broadcasts to the data.
  [[nodiscard]] Value read(const Call& call, std::size_t index, ElementType type) const {
    const Value given = cast(call.input(index), type);
    if (given.elements() == 1) return with_shape(given, {});
    Dims shape = call.input(0).shape;
    const int64_t axis = wrap_axis(axis_, shape.size());
    const int64_t size = shape[axis];
    if (block_ == 0) {
      require(given.shape == Dims{size}, "it needs a scale for each slice along its axis");
      return with_shape(given, frontend::shape_along(size, axis, shape.size()));
    }
    shape[axis] = size == 0 ? 0 : (size - 1) / block_ + 1;
    require(given.shape == shape, "it needs a scale for each block");
    Dims blocks = axis_range(0, size);
    for (int64_t& block : blocks) block /= block_;
    return take(given, axis, blocks, call.threading);
  }

 private:
  int64_t axis_;
  int64_t block_;
};

Compute quantize_linear(Node& node) {
  return [parameters = LinearParameters(node), named = node.integer("output_dtype", 0),
          precision = node.integer("precision", 0),
          rounding = Rounding{node.flag("saturate", true)}](const Call& call) {
    ElementType type = named != 0 ? named : kUint8;
    if (call.has(2)) type = call.input(2).type;
    require(named == 0 || named == type, "its zero point has the wrong type");
    const ElementType scale = call.input(1).type;
    ElementType exact = is_floating(scale) && element_bytes(scale) > 1 ? scale : kFloat;
    if (precision != 0) exact = precision;
    const runtime::Threading threading = call.threading;
    // A float64 quotient rounds to the same float32 as the exact one does.
    const Value quotient =
        map<double>(kDouble, cast(cast(call.input(0), exact), kDouble),
                    cast(parameters.read(call, 1, exact), kDouble), threading, std::divides{});
    const Value zero = call.has(2) ? parameters.read(call, 2, kDouble) : zeros(kDouble, {});
    const auto [bits, is_signed] = integer_format(type);
    const double least = is_signed ? -std::ldexp(1, bits - 1) : 0;
    const double most = least + std::ldexp(1, bits) - 1;
    const auto shifted = [=, real = is_floating(type)](double x, double by) {
      if (real) return by == 0 ? x : x + by;
      return std::fmin(std::fmax(std::rint(x) + by, least), most);
    };
    const Value y =
        map<double>(kDouble, cast(cast(quotient, exact), kDouble), zero, threading, shifted);
    call.output(cast(y, type, threading, rounding));
  };
}

Compute dequantize_linear(Node& node) {
  return [parameters = LinearParameters(node),
          named = node.integer("output_dtype", 0)](const Call& call) {
    const ElementType type = named != 0 ? named : call.input(1).type;
    Value x = cast(call.input(0), kFloat, call.threading);
    if (call.has(2))
      x = map<float>(kFloat, x, parameters.read(call, 2, kFloat), call.threading, std::minus{});
    x = map<float>(kFloat, x, parameters.read(call, 1, kFloat), call.threading, std::multiplies{});
    call.output(cast(x, type, call.threading));
  };
}

}  // namespace

void add_conversion_operators(Implementations& table) {
  table["BitCast"] = bit_cast;
  table["Cast"] = cast_to;
  table["CastLike"] = cast_like;
  table["DequantizeLinear"] = dequantize_linear;
  table["QuantizeLinear"] = quantize_linear;
}

}  // namespace aoe::host
