// Subgraphs for the kernel tests.
#pragma once

#include <functional>
#include <string>

#include "graph/graph.h"
#include "graph/quantization.h"
#include "tests/compiler/draw.h"

namespace aoe::test {

using graph::Opcode;

using LayoutOf = std::function<graph::TensorType(graph::Dims)>;

inline graph::TensorType planar(graph::Dims shape) { return graph::contiguous(std::move(shape)); }
inline graph::TensorType interleaved(graph::Dims shape) {
  return graph::channels_last(std::move(shape));
}
inline graph::TensorType transposed(std::int64_t rows, std::int64_t columns) {
  return {graph::DType::Float32, {rows, columns}, {1, rows}};
}

/// Makes `value` the output, after one of: nothing; a bias along `bias_axis`; that with a residual
/// and ReLU; or a run-time scale and GELU.
inline void finish(graph::Graph& g, graph::ValueId value, std::int64_t epilogue,
                   std::size_t bias_axis, const LayoutOf& layout_of) {
  const graph::Dims shape = g.type(value).shape;
  if (epilogue == 1 || epilogue == 2) {
    graph::Dims bias(shape.size(), 1);
    bias[bias_axis] = shape[bias_axis];
    value = g.add(Opcode::Add, {value, g.input(planar(bias))});
  }
  if (epilogue == 2)
    value = g.add(Opcode::Relu, {g.add(Opcode::Add, {value, g.input(layout_of(shape))})});
  if (epilogue == 3) value = g.add(Opcode::Gelu, {g.add(Opcode::Mul, {value, g.scalar()})});
  g.output(value, layout_of(shape).strides);
}

inline graph::Graph matmul(graph::TensorType a, graph::TensorType b, std::int64_t epilogue = 0,
                           const LayoutOf& layout_of = planar,
                           graph::Role role = graph::Role::Tensor) {
  graph::Graph g;
  const std::size_t last = a.rank() - 1;
  const graph::ValueId left = g.input(std::move(a));
  finish(g, g.add(Opcode::Matmul, {left, g.input(std::move(b), role)}), epilogue, last, layout_of);
  return g;
}

inline graph::Subgraph with_bfloat16_operands(graph::Subgraph subgraph) {
  for (const graph::ValueId id : graph::heavy_node(subgraph)->inputs) {
    subgraph.values[id].type.dtype = graph::DType::BFloat16;
  }
  return subgraph;
}

struct Conv {
  graph::Dims x;
  graph::Dims w;
  graph::Dims stride{1, 1};
  graph::Dims pad{0, 0};
  graph::Dims dilation{1, 1};

  [[nodiscard]] graph::Dims y() const {
    const auto extent = [&](std::size_t d) {
      return (x[d + 2] + 2 * pad[d] - dilation[d] * (w[d + 2] - 1) - 1) / stride[d] + 1;
    };
    graph::Dims shape{x[0], w[0]};
    for (std::size_t d = 0; d < stride.size(); ++d) shape.push_back(extent(d));
    return shape;
  }

  /// Grows the image until one window fits.
  void fit() {
    for (std::size_t d = 0; d < stride.size(); ++d) {
      x[d + 2] = std::max(x[d + 2], dilation[d] * (w[d + 2] - 1) + 1 - 2 * pad[d]);
    }
  }

  [[nodiscard]] graph::Subgraph subgraph(Opcode op, const LayoutOf& layout_of,
                                         std::int64_t epilogue = 0,
                                         graph::Role filter = graph::Role::Tensor) const {
    const bool weights = op == Opcode::ConvWeightGrad;
    graph::Graph g;
    const graph::ValueId first = g.input(layout_of(op == Opcode::Conv ? x : y()));
    const graph::ValueId second = weights ? g.input(layout_of(x)) : g.input(layout_of(w), filter);
    const graph::Dims& result = weights ? w : x;
    const graph::Attributes attributes{{"stride", stride},
                                       {"pad", pad},
                                       {"dilation", dilation},
                                       {"groups", graph::Dims{x[1] / w[1]}}};
    const graph::ValueId value =
        g.add(op, {first, second}, attributes, {planar(op == Opcode::Conv ? y() : result)})[0];
    finish(g, value, weights ? 0 : epilogue, 1, layout_of);
    return g;
  }
};

inline const std::vector kConvOps{Opcode::Conv, Opcode::ConvInputGrad, Opcode::ConvWeightGrad};

/// One of the three operators, with drawn layouts, epilogue and constness.
inline graph::Subgraph draw_conv(const Conv& conv, Draw& draw) {
  const Opcode op = kConvOps[draw.random.below(kConvOps.size())];
  const std::int64_t epilogue = draw.one_of({0, 0, 1, 2, 3});
  return conv.subgraph(
      op, [&](graph::Dims shape) { return draw.image(std::move(shape)); }, epilogue,
      draw.one_in(3) ? graph::Role::Constant : graph::Role::Tensor);
}

/// Quantises its first input. It applies the other operators that have a zero point to the result.
inline graph::Graph quantization_chain(graph::DType dtype) {
  graph::Graph g;
  const graph::ValueId x = g.input(graph::contiguous({203}));
  const graph::ValueId scale = g.input(graph::contiguous({203}));
  const graph::ValueId zero = g.input(graph::contiguous({}, dtype));
  const graph::ValueId bytes = graph::quantize(g, x, scale, zero);
  const graph::ValueId back = graph::dequantize(g, bytes, scale, zero);
  const graph::ValueId other = g.input(graph::contiguous({203}, dtype));
  const graph::ValueId sum = g.add(graph::Opcode::AddDequantized, {back, other, scale, zero});
  for (const graph::ValueId id : {bytes, back, sum}) g.output(id, {1});
  return g;
}

}  // namespace aoe::test
