// QuantizeLinear and DequantizeLinear, and com.microsoft's operators on weights in blocks.
#include "graph/quantization.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/held_integers.h"
#include "frontend/onnx/node_context.h"
#include "frontend/onnx/refuse.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// Runs of `size` elements along one axis that share a scale and a zero point. The last run may be
/// shorter.
struct ScaleBlocks {
  std::int64_t axis = 0;
  std::int64_t size = 0;

  [[nodiscard]] Dims counts(Dims shape) const {
    shape[axis] = (shape[axis] + size - 1) / size;
    return shape;
  }
};

std::int64_t checked_block_size(std::int64_t size) {
  require(size > 0 && size <= graph::kMaxElements, "its block_size is out of range");
  return size;
}

/// Gives each block an axis of its own, so that no scale is repeated and a pass can keep the bytes.
/// `scale` and `zero` have an element for each block, or rank 0.
ValueId dequantize_blocks(ModelBuilder& b, ValueId bytes, ValueId scale, ValueId zero,
                          ScaleBlocks blocks) {
  Dims shape = b.shape(bytes);
  const std::int64_t length = shape[blocks.axis];
  if (length <= blocks.size) return graph::dequantize(b.graph, bytes, scale, zero);
  Dims split = blocks.counts(shape);
  shape[blocks.axis] = split[blocks.axis] * blocks.size;
  split.insert(split.begin() + blocks.axis + 1, 1);
  for (ValueId* parameter : {&scale, &zero}) {
    if (b.rank(*parameter) > 0) *parameter = b.reshape(*parameter, split);
  }
  split[blocks.axis + 1] = blocks.size;
  bytes = b.reshape(pad(b, bytes, blocks.axis, 0, shape[blocks.axis] - length, b.number(0)), split);
  const ValueId floats = b.reshape(graph::dequantize(b.graph, bytes, scale, zero), shape);
  return graph::slice(b.graph, floats, blocks.axis, 0, length);
}

/// The scale and the zero point of a QuantizeLinear or a DequantizeLinear. They are per tensor, per
/// axis or per block.
class LinearParameters {
 public:
  explicit LinearParameters(NodeContext& op)
      : op_(op),
        b_(op.builder),
        shape_(b_.shape(op.input(0))),
        axis_(op.integer("axis", 1)),
        block_(op.integer("block_size", 0)) {}

  [[nodiscard]] std::optional<ScaleBlocks> blocks() const {
    if (block_ == 0 || b_.elements(op_.input(1)) == 1) return std::nullopt;
    return ScaleBlocks{wrap_axis(axis_, shape_.size()), checked_block_size(block_)};
  }

  /// Input `index`, with an element for each block, or else so that it broadcasts to the data.
  [[nodiscard]] ValueId given(std::size_t index) const {
    const ValueId id = op_.input(index);
    if (b_.elements(id) == 1) return b_.reshape(id, {});
    if (const auto runs = blocks()) {
      require(b_.shape(id) == runs->counts(shape_), "it needs a scale for each block");
      return id;
    }
    const std::int64_t axis = wrap_axis(axis_, shape_.size());
    require(b_.shape(id) == Dims{shape_[axis]}, "it needs a scale for each slice along its axis");
    return b_.along(id, axis, shape_.size());
  }

  [[nodiscard]] ValueId zero_point(DType dtype) const {
    if (!op_.has(2)) return b_.filled({}, 0, dtype);
    require(b_.dtype(op_.input(2)) == dtype, "its zero point has the wrong type");
    return given(2);
  }

  /// Repeats each block's element, so that the parameter broadcasts to the data.
  [[nodiscard]] ValueId spread(ValueId parameter) const {
    const std::optional<ScaleBlocks> runs = blocks();
    if (!runs || b_.rank(parameter) == 0 || shape_[runs->axis] <= runs->size) return parameter;
    Dims times(shape_.size(), 1);
    times[runs->axis] = runs->size;
    return graph::slice(b_.graph, repeat(b_, parameter, times, Repeat::Elements), runs->axis, 0,
                        shape_[runs->axis]);
  }

 private:
  NodeContext& op_;
  ModelBuilder& b_;
  Dims shape_;
  std::int64_t axis_;
  std::int64_t block_;
};

/// Whether `graph::quantize` may take this scale.
bool is_usual(ModelBuilder& b, ValueId scale) {
  return b.depends_on_input(scale) ||
         (b.is_known(scale) && std::ranges::all_of(b.read_reals(scale), graph::is_usual_scale));
}

ElementType quantized_type(NodeContext& op) {
  const ElementType named = op.integer("output_dtype", 0);
  if (!op.has(2)) return named != 0 ? named : element_type(DType::Uint8);
  const ElementType held = op.argument(2).held_type;
  const ElementType type = held != 0 ? held : element_type(op.builder.dtype(op.input(2)));
  require(named == 0 || named == type, "its zero point has the wrong type");
  return type;
}

void quantize(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ElementType type = quantized_type(op);
  const std::optional<IntegerType> held = held_integer(type);
  const DType dtype = held ? held->dtype() : supported_dtype(type);
  require(held || graph::is_byte(dtype), "its result must be an integer of 2, 4, 8 or 16 bits");
  op.has("saturate");  // Ignored: it concerns only 8-bit floats.
  const ElementType precision = op.integer("precision", 0);
  if (precision == kDouble) leave_to_host("its precision is float64, which kernels lack");
  const LinearParameters parameters(op);
  const ValueId scale = parameters.spread(parameters.given(1));
  const ValueId zero = parameters.spread(parameters.zero_point(dtype));
  const DType quotient = precision != 0 ? supported_dtype(precision) : b.dtype(op.float_input(1));
  if (!held && quotient == DType::Float32 && b.dtype(scale) == quotient && is_usual(b, scale))
    return op.output(graph::quantize(op.graph, b.cast(op.input(0), quotient), scale, zero));
  ValueId y =
      b.map(Opcode::Round, {b.map(Opcode::Div, {op.input(0), scale}, quotient)}, DType::Float32);
  if (op.has(2)) y = b.map(Opcode::Add, {y, zero});
  const IntegerType range = held.value_or(IntegerType{8, dtype == DType::Int8});
  y = b.map(Opcode::Hardtanh, {y, b.number(static_cast<double>(range.least())),
                               b.number(static_cast<double>(range.most()))});
  op.output({.id = b.cast(y, dtype), .held_type = held ? type : 0});
}

void dequantize(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ElementType named = op.integer("output_dtype", 0);
  if (named == kDouble || b.is_float64(op.input(1))) leave_to_host("kernels lack float64");
  const DType dtype = named != 0 ? supported_dtype(named) : b.dtype(op.float_input(1));
  const LinearParameters parameters(op);
  ValueId x = op.input(0);
  if (!graph::is_byte(b.dtype(x))) {
    if (op.has(2))
      x = b.map(Opcode::Sub, {x, parameters.spread(parameters.given(2))}, DType::Float32);
    return op.output(b.map(Opcode::Mul, {x, parameters.spread(parameters.given(1))}, dtype));
  }
  const ValueId scale = b.cast(parameters.given(1), DType::Float32);
  const ValueId zero = parameters.zero_point(b.dtype(x));
  const std::optional<ScaleBlocks> blocks = parameters.blocks();
  const bool is_weight = !b.depends_on_input(x);
  const ValueId y = blocks && is_weight ? dequantize_blocks(b, x, scale, zero, *blocks)
                                        : graph::dequantize(op.graph, x, parameters.spread(scale),
                                                            parameters.spread(zero));
  TensorOrSequence result{b.cast(y, dtype)};
  // A product can keep its weights narrow only if it reads them before they are rounded.
  if (is_weight && dtype != DType::Float32 && !b.is_known(result.id)) result.unrounded = y;
  op.output(std::move(result));
}

std::int64_t packed_bits(NodeContext& op) {
  const std::int64_t bits = op.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8,
          fmt::format("its attribute bits is {}; supported: 2, 4, 8", bits));
  return bits;
}

/// Reads a uint8 input that packs values of `bits` bits, as a tensor of that shape. Each row along
/// the last axis starts in a new byte.
ValueId unpacked_input(NodeContext& op, std::size_t index, std::string_view what, Dims shape,
                       std::int64_t bits) {
  ModelBuilder& b = op.builder;
  const std::int64_t length = shape.back();
  shape.back() = IntegerType{bits}.packed_bytes(length);
  require(b.dtype(op.input(index)) == DType::Uint8 && op.argument(index).held_type == 0 &&
              b.elements(op.input(index)) == graph::contiguous(shape).elements(),
          fmt::format("its {} must be uint8 of shape {}", what, graph::shape_text(shape)));
  shape.back() *= 8 / bits;
  const ValueId values = bits == 8 ? op.input(index) : b.unpacked(op.known(index), bits);
  return graph::slice(op.graph, b.reshape(values, shape), shape.size() - 1, 0, length);
}

/// Files give these inputs either with that shape, or flat.
ValueId with_shape(ModelBuilder& b, ValueId id, std::string_view what, const Dims& shape) {
  require(b.elements(id) == graph::contiguous(shape).elements(),
          fmt::format("its {} must have the shape {}", what, graph::shape_text(shape)));
  return b.reshape(id, shape);
}

double middle_of(std::int64_t bits) { return static_cast<double>(1 << (bits - 1)); }

void check_group_indices(NodeContext& op, std::int64_t depth, std::int64_t block) {
  const Dims groups = op.known_integers(4);
  bool in_order = std::ssize(groups) >= depth;
  for (std::int64_t k = 0; in_order && k < depth; ++k) in_order = groups[k] == k / block;
  require(in_order,
          "its g_idx reorders the blocks, which is not supported. Quantise the model without "
          "activation reordering");
}

/// Σ a · offsets, where `offsets` has a value for each column and block.
ValueId block_offset_product(ModelBuilder& b, ValueId a, ValueId offsets, std::int64_t block) {
  const Dims shape = b.shape(a);
  const std::int64_t blocks = b.shape(offsets)[1];
  const std::int64_t size = std::min(block, shape[1]);
  const ValueId padded = pad(b, a, 1, 0, blocks * size - shape[1], b.number(0));
  const ValueId sums =
      b.graph.add(Opcode::Sum, {b.reshape(padded, {shape[0], blocks, size})}, {{"axes", Dims{2}}});
  return b.graph.add(Opcode::Matmul,
                     {b.reshape(sums, {shape[0], blocks}), graph::transpose(b.graph, offsets)});
}

void mat_mul_n_bits(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const std::int64_t depth = op.integer("K");
  const std::int64_t columns = op.integer("N");
  const std::int64_t bits = packed_bits(op);
  const ScaleBlocks blocks{1, checked_block_size(op.integer("block_size"))};
  // The lower levels permit 16-bit floats, which would gain nothing.
  constexpr std::int64_t kInt8Level = 4;
  graph::Attributes precision;
  if (op.integer("accuracy_level", 0) == kInt8Level && bits <= 4)
    precision["activation_bits"] = Dims{8};
  require(op.integer("weight_prepacked", 0) == 0, "its weights are prepacked for a GPU");
  Dims shape = b.shape(op.float_input(0));
  require(depth > 0 && columns > 0, "its K and N must be positive");
  require(!shape.empty() && shape.back() == depth,
          fmt::format("its first input has the shape {}, but its K is {}", graph::shape_text(shape),
                      depth));
  if (op.has(4)) check_group_indices(op, depth, blocks.size);

  const Dims counts = blocks.counts({columns, depth});
  const ValueId bytes = unpacked_input(op, 1, "weights", {columns, counts[1], blocks.size}, bits);
  const ValueId scale = with_shape(b, op.float_input(2), "scales", counts);
  const bool float_zero = op.has(3) && graph::is_float(b.dtype(op.input(3)));
  const ValueId zero = op.has(3) && !float_zero ? unpacked_input(op, 3, "zero points", counts, bits)
                                                : b.filled({}, middle_of(bits), DType::Uint8);
  const ValueId padded = dequantize_blocks(b, b.reshape(bytes, {columns, counts[1] * blocks.size}),
                                           scale, zero, blocks);
  const ValueId weights = graph::transpose(op.graph, graph::slice(op.graph, padded, 1, 0, depth));
  const ValueId a = b.reshape(op.input(0), {product(shape, 0, shape.size() - 1), depth});
  ValueId y = op.graph.add(Opcode::Matmul, {a, weights}, precision);
  if (float_zero) {
    // Such a zero point may lie between the integers, so its distance from the middle is a separate
    // term.
    const ValueId distance =
        b.map(Opcode::Sub,
              {with_shape(b, op.float_input(3), "zero points", counts), b.number(middle_of(bits))});
    const ValueId offsets = b.map(Opcode::Mul, {distance, scale});
    y = b.map(Opcode::Sub, {y, block_offset_product(b, a, offsets, blocks.size)});
  }
  if (op.has(5)) {
    y = b.map(Opcode::Add, {y, with_shape(b, op.float_input(5), "bias", {columns})});
  }
  shape.back() = columns;
  op.output(b.reshape(y, shape));
}

void gather_block_quantized(NodeContext& op) {
  ModelBuilder& b = op.builder;
  ValueId bytes = op.input(0);
  Dims shape = b.shape(bytes);
  const std::int64_t axis = wrap_axis(op.integer("gather_axis", 0), shape.size());
  const ScaleBlocks blocks{wrap_axis(op.integer("quantize_axis", 1), shape.size()),
                           checked_block_size(op.integer("block_size", 128))};
  const std::int64_t bits = packed_bits(op);
  const bool is_packed = op.argument(0).held_type == 0;
  require(graph::is_byte(b.dtype(bytes)), "its data must be int4, uint4 or uint8");
  if (is_packed) {
    shape.back() *= 8 / bits;
    bytes = unpacked_input(op, 0, "data", shape, bits);
  }
  const Dims counts = blocks.counts(shape);
  ValueId zero = b.filled({}, is_packed ? middle_of(bits) : 0, b.dtype(bytes));
  if (op.has(3)) {
    require(op.argument(3).held_type == op.argument(0).held_type,
            "its zero points have the wrong type");
    zero = is_packed ? unpacked_input(op, 3, "zero points", counts, bits)
                     : with_shape(b, op.input(3), "zero points", counts);
  }
  const ValueId table =
      dequantize_blocks(b, bytes, with_shape(b, op.float_input(2), "scales", counts), zero, blocks);
  const ValueId indices = op.input(1);
  require(b.dtype(indices) == DType::Int64 || b.dtype(indices) == DType::Int32,
          "its indices must be int64 or int32");
  const ValueId rows = graph::take(op.graph, table, b.along(indices, axis, shape.size()), axis);
  const Dims taken = b.shape(indices);
  shape.insert(shape.erase(shape.begin() + axis), taken.begin(), taken.end());
  op.output(b.reshape(rows, shape));
}

}  // namespace

void add_quantization_rules(Rules& rules) {
  for (const std::string domain : {"", "com.microsoft."}) {
    rules[domain + "DequantizeLinear"] = {dequantize, FloatInputs::Raw, HeldIntegers::Read};
    rules[domain + "QuantizeLinear"] = {quantize, FloatInputs::Raw, HeldIntegers::Read};
  }
  rules["com.microsoft.MatMulNBits"] = {mat_mul_n_bits};
  rules["com.microsoft.GatherBlockQuantized"] = {gather_block_quantized, FloatInputs::Widened,
                                                 HeldIntegers::Read};
}

}  // namespace aoe::onnx
