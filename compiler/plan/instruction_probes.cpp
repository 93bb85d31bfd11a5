#include "compiler/plan/instruction_probes.h"

#include <fmt/format.h>

#include <utility>

#include "graph/quantization.h"

namespace aoe::plan {
namespace {

using graph::Dims;
using graph::DType;
using graph::Opcode;
using graph::ValueId;

class ProbeBuilder {
 public:
  ValueId input(const Dims& shape, DType dtype, graph::Role role = graph::Role::Constant) {
    graph::TensorType type = layout_of(shape);
    type.dtype = dtype;
    return graph_.input(type, role);
  }
  ValueId tensor(const Dims& shape, DType dtype) {
    return input(shape, dtype, graph::Role::Tensor);
  }

  ValueId add(Opcode op, const std::vector<ValueId>& operands, const graph::Attributes& attributes,
              const Dims& shape, DType dtype = DType::Float32) {
    return graph_.add(op, operands, attributes, {graph::contiguous(shape, dtype)})[0];
  }

  /// Scales an image's channels, rounds it to bytes, and adds a residual of bytes.
  ValueId requantized(ValueId image) {
    const Dims shape = graph_.type(image).shape;
    image = graph_.add(Opcode::Mul, {image, input({1, shape[1], 1, 1}, DType::Float32)});
    const ValueId scale = input({}, DType::Float32);
    const ValueId zero = input({}, DType::Uint8);
    image = graph::dequantize(graph_, graph::quantize(graph_, image, scale, zero), scale, zero);
    image = graph_.add(Opcode::AddDequantized, {image, tensor(shape, DType::Uint8), scale, zero});
    return graph::quantize(graph_, image, scale, zero);
  }

  Probe finish(ValueId result, std::string tiling = "") {
    graph_.output(result, layout_of(graph_.type(result).shape).strides);
    return {std::move(graph_), std::move(tiling)};
  }

 private:
  static graph::TensorType layout_of(const Dims& shape) {
    return shape.size() == 4 ? graph::channels_last(shape) : graph::contiguous(shape);
  }

  graph::Subgraph graph_;
};

/// A 3×3 window that keeps the image's size.
graph::Attributes padded_window(graph::Attributes attributes) {
  attributes.insert({{"stride", Dims{1, 1}}, {"pad", Dims{1, 1}}, {"dilation", Dims{1, 1}}});
  return attributes;
}

graph::Attributes with_bits(std::int64_t bits, graph::Attributes attributes = {}) {
  if (bits < 8) attributes["bits"] = Dims{bits};
  return attributes;
}

Probe integer_matmul_probe(std::int64_t bits, std::string tiling) {
  ProbeBuilder probe;
  const std::vector operands{probe.tensor({37, 150}, DType::Uint8),
                             probe.input({150, 43}, DType::Int8), probe.input({}, DType::Uint8),
                             probe.input({}, DType::Int8)};
  return probe.finish(
      probe.add(Opcode::IntegerMatmul, operands, with_bits(bits), {37, 43}, DType::Int32),
      std::move(tiling));
}

Probe integer_conv_probe(std::int64_t bits, std::int64_t groups, std::string tiling) {
  constexpr std::int64_t kChannels = 72;
  const Dims image{1, kChannels, 3, 19};
  ProbeBuilder probe;
  const std::vector operands{probe.tensor(image, DType::Uint8),
                             probe.input({kChannels, kChannels / groups, 3, 3}, DType::Int8),
                             probe.input({}, DType::Uint8)};
  const ValueId sums =
      probe.add(Opcode::IntegerConv, operands,
                with_bits(bits, padded_window({{"groups", Dims{groups}}})), image, DType::Int32);
  return probe.finish(probe.requantized(sums), std::move(tiling));
}

Probe byte_pooling_probe() {
  const Dims image{1, 70, 4, 5};
  ProbeBuilder probe;
  const ValueId bytes = probe.tensor(image, DType::Uint8);
  return probe.finish(probe.requantized(
      probe.add(Opcode::MaxPool, {bytes}, padded_window({{"size", Dims{3, 3}}}), image)));
}

Probe narrow_weights_probe(std::int64_t rows, std::int64_t bits,
                           graph::Attributes attributes = {}) {
  attributes.insert({{"block", Dims{32}}, {"bits", Dims{bits}}});
  ProbeBuilder probe;
  const std::vector operands{
      probe.tensor({rows, 70}, DType::Float32), probe.input({70, 83}, DType::Uint8),
      probe.input({3, 83}, DType::Float32), probe.input({3, 83}, DType::Uint8)};
  return probe.finish(probe.add(Opcode::DequantizeMatmul, operands, attributes, {rows, 83}));
}

Probe bfloat16_probe(Opcode op, const Dims& a, const Dims& b, const Dims& result,
                     const std::string& knobs) {
  ProbeBuilder probe;
  const std::vector operands{probe.tensor(a, DType::BFloat16), probe.tensor(b, DType::BFloat16)};
  const graph::Attributes attributes =
      op == Opcode::Matmul ? graph::Attributes{} : padded_window({{"groups", Dims{1}}});
  return probe.finish(probe.add(op, operands, attributes, result),
                      "algorithm=amx swap=no relayout=none split=1 " + knobs);
}

}  // namespace

std::vector<Probe> micro_kernel_probes(const compiler::cpu::MicroKernel& row) {
  if (row.operand == compiler::ir::kBFloat16) {
    const Dims x{2, 24, 3, 19};
    const Dims w{35, 24, 3, 3};
    const Dims y{2, 35, 3, 19};
    return {bfloat16_probe(Opcode::Matmul, {37, 75}, {75, 43}, {37, 43}, "depth_block=32"),
            bfloat16_probe(Opcode::Conv, x, w, y, "pack_a=no"),
            bfloat16_probe(Opcode::ConvWeightGrad, y, x, w, "pack_b=whole")};
  }
  const std::string tiling = fmt::format("instruction={} rows=4 vectors=2 gather=no", row.name);
  return {integer_matmul_probe(row.weight_bits, tiling),
          integer_conv_probe(row.weight_bits, 1, tiling)};
}

std::vector<Probe> quantized_probes(const target::Chip& chip) {
  std::vector probes{integer_conv_probe(8, 72, ""), byte_pooling_probe(),
                     narrow_weights_probe(1, 4), narrow_weights_probe(23, 8),
                     narrow_weights_probe(7, 4, {{"activation_bits", Dims{8}}})};
  for (const compiler::cpu::MicroKernel& row : compiler::cpu::micro_kernels()) {
    if (row.sum == compiler::ir::kInt32 && row.needs.empty() && row.runs_on(chip))
      probes.push_back(micro_kernel_probes(row).back());
  }
  return probes;
}

}  // namespace aoe::plan
