#include "tests/compiler/samples.h"

#include <algorithm>
#include <array>

#include "graph/graph.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::DType;
using graph::ValueId;

DType draw_dtype(Draw& draw) {
  return DType(draw.between(0, static_cast<std::int64_t>(DType::Float16)));
}

ValueId typed(graph::Graph& g, Opcode op, const std::vector<ValueId>& operands, DType dtype) {
  return g.add(op, operands, {}, {graph::contiguous(g.type(operands[0]).shape, dtype)})[0];
}

/// Makes the output as narrow as the layouts are.
graph::Subgraph narrowed(graph::Subgraph g, const LayoutOf& layout_of) {
  g.values[g.outputs[0]].type.dtype = layout_of({1, 1, 1, 1}).dtype;
  return g;
}

Conv draw_window(Draw& draw, std::int64_t channels, std::int64_t filters, std::int64_t groups) {
  Conv conv{{draw.between(1, 3), channels * groups, draw.between(1, 9), draw.one_of({1, 5, 8, 11})},
            {filters * groups, channels, draw.one_of({1, 2, 3, 3}), draw.one_of({1, 3, 4})}};
  for (std::size_t d = 0; d < 2; ++d) {
    conv.stride[d] = draw.one_of({1, 1, 2, 2, 3, 4});
    conv.pad[d] = draw.one_of({0, 0, 1, 1, 4});
    conv.dilation[d] = draw.one_of({1, 1, 1, 2, 3});
  }
  conv.fit();
  return conv;
}

Dims draw_axes(Draw& draw) {
  Dims axes;
  for (const std::int64_t bits = draw.between(1, 15); const std::int64_t axis : {0, 1, 2, 3}) {
    if ((bits >> axis & 1) != 0) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

LayoutOf typed_layouts(Draw& draw, DType dtype) {
  return [&draw, dtype](const Dims& shape) {
    graph::TensorType type = draw.one_in(6) ? draw.strided(shape) : graph::contiguous(shape);
    if (draw.one_in(2) && shape.size() == 4) type = graph::channels_last(shape);
    type.dtype = dtype;
    return type;
  };
}

DType draw_float(Draw& draw) {
  return std::array{DType::Float32, DType::Float32, DType::Float16, DType::BFloat16}.at(
      draw.random.below(4));
}

graph::Subgraph matmul_of(const graph::TensorType& a, const graph::TensorType& b,
                          std::int64_t epilogue, const LayoutOf& layout_of) {
  graph::Graph g;
  const ValueId product = g.add(Opcode::Matmul, {g.input(a), g.input(b)});
  finish(g, product, epilogue, a.rank() - 1, layout_of);
  return narrowed(g, layout_of);
}

graph::Subgraph conv_of(const Conv& conv, Opcode op, const LayoutOf& layout_of,
                        std::int64_t epilogue, graph::Role filter) {
  return narrowed(conv.subgraph(op, layout_of, epilogue, filter), layout_of);
}

graph::Subgraph pool_of(const Conv& conv, Opcode op, const LayoutOf& layout_of, bool counts_padding,
                        bool with_indices) {
  graph::Attributes attributes{{"stride", conv.stride},
                               {"pad", conv.pad},
                               {"dilation", conv.dilation},
                               {"size", Dims(conv.w.begin() + 2, conv.w.end())}};
  if (op == Opcode::AvgPool || op == Opcode::AvgPoolGrad) {
    Dims counted = conv.pad;
    counted.insert(counted.end(), conv.pad.begin(), conv.pad.end());
    counted.back() = 0;
    attributes["counted"] = counts_padding ? counted : Dims(counted.size());
  }
  const bool gradient = op == Opcode::MaxPoolGrad || op == Opcode::AvgPoolGrad;
  graph::Graph g;
  std::vector<ValueId> operands{g.input(layout_of(gradient ? conv.y() : conv.x))};
  std::vector<graph::TensorType> results{layout_of(gradient ? conv.x : conv.y())};
  graph::TensorType indices = layout_of(conv.y());
  indices.dtype = DType::Int64;
  if (op == Opcode::MaxPoolGrad) operands.push_back(g.input(indices));
  if (with_indices) results.push_back(indices);
  const std::vector<ValueId> ids = g.add(op, operands, attributes, results);
  for (std::size_t i = 0; i < ids.size(); ++i) g.output(ids[i], results[i].strides);
  return g;
}

graph::Subgraph norm_of(const graph::TensorType& x, const Dims& axes) {
  graph::Graph g;
  double count = 1;
  for (const std::int64_t axis : axes) count *= static_cast<double>(x.shape[axis]);
  const auto mean_of = [&](ValueId id) {
    return g.add(Opcode::Mul, {g.add(Opcode::Sum, {id}, {{"axes", axes}}), g.constant(1 / count)});
  };
  const ValueId in = g.input(x);
  const ValueId mean = mean_of(in);
  const ValueId centred = g.add(Opcode::Sub, {in, mean});
  const ValueId variance =
      g.add(Opcode::Add, {mean_of(g.add(Opcode::Mul, {centred, centred})), g.scalar()});
  Dims last(x.rank(), 1);
  last.back() = x.shape.back();
  const ValueId scaled = g.add(Opcode::Mul, {centred, g.add(Opcode::Rsqrt, {variance})});
  g.output(typed(g, Opcode::Add, {scaled, g.input(planar(last))}, x.dtype), x.strides);
  const ValueId running = g.add(Opcode::Add, {mean, g.input(planar(g.type(mean).shape))});
  g.output(running, planar(g.type(mean).shape).strides);
  return g;
}

graph::Subgraph attention_of(const Dims& q, std::int64_t keys, bool gradient, bool causal,
                             bool masked, const LayoutOf& layout_of) {
  const Dims k{q[0], q[1], keys, q[3]};
  const Dims norms{q[0], q[1], q[2]};
  graph::Graph g;
  std::vector<ValueId> operands;
  for (const Dims& shape : gradient ? std::vector{q, q, k, k, q} : std::vector{q, k, k}) {
    operands.push_back(g.input(layout_of(shape)));
  }
  if (gradient) operands.push_back(g.input(planar(norms)));
  operands.push_back(masked ? g.constant(0.25) : g.scalar());
  if (masked) operands.push_back(g.input(planar({q[0], 1, q[2], keys})));
  const std::vector<graph::TensorType> results =
      gradient ? std::vector{layout_of(q), layout_of(k), layout_of(k)}
               : std::vector{layout_of(q), planar(norms)};
  const std::vector<ValueId> ids = g.add(gradient ? Opcode::AttentionGrad : Opcode::Attention,
                                         operands, {{"causal", Dims{causal ? 1 : 0}}}, results);
  for (std::size_t i = 0; i < ids.size(); ++i) g.output(ids[i], results[i].strides);
  return g;
}

graph::Subgraph sample_matmul(Draw& draw, DType dtype) {
  const auto size = [&] { return draw.one_in(3) ? draw.between(1, 70) : 8 * draw.between(1, 17); };
  const LayoutOf any = typed_layouts(draw, dtype);
  const LayoutOf layout_of = [&](Dims shape) {
    if (shape.size() != 3 || draw.one_in(2)) return any(shape);
    return graph::TensorType{dtype, shape, {shape[1] * shape[2], 1, shape[1]}};
  };
  const Dims sizes{draw.one_of({1, 1, 2, 3}), size(), size(), size()};
  const graph::TensorType a = layout_of({draw.one_in(4) ? 1 : sizes[0], sizes[1], sizes[3]});
  const graph::TensorType b = layout_of({draw.one_in(4) ? 1 : sizes[0], sizes[3], sizes[2]});
  return matmul_of(a, b, draw.one_of({0, 1, 2, 3}), layout_of);
}

graph::Subgraph sample_conv(Draw& draw, DType dtype, Opcode op) {
  const Dims sizes{draw.one_of({2, 3, 8, 16, 32}), draw.one_of({1, 5, 8, 16, 24}),
                   draw.one_of({1, 1, 1, 2})};
  const Conv conv = draw_window(draw, sizes[0], sizes[1], sizes[2]);
  const std::int64_t epilogue = draw.one_of({0, 1, 2, 3});
  return conv_of(conv, op, typed_layouts(draw, dtype), epilogue,
                 draw.one_in(2) ? graph::Role::Constant : graph::Role::Tensor);
}

graph::Subgraph sample_window(Draw& draw, int kind) {
  const std::array ops{Opcode::MaxPool,       Opcode::MaxPool,       Opcode::MaxPoolGrad,
                       Opcode::AvgPool,       Opcode::AvgPoolGrad,   Opcode::Conv,
                       Opcode::ConvInputGrad, Opcode::ConvWeightGrad};
  const Opcode op = ops.at(kind % ops.size());
  const bool pools = graph::operator_of(op).kind == graph::OpKind::Pooling;
  const std::int64_t multiplier = pools ? 1 : draw.one_of({1, 1, 2});
  const Conv conv = draw_window(draw, 1, multiplier, draw.one_of({2, 7, 16}));
  const LayoutOf layout_of = typed_layouts(draw, draw_float(draw));
  return pools ? pool_of(conv, op, layout_of, draw.one_in(2), kind % ops.size() == 1)
               : conv_of(conv, op, layout_of, draw.one_of({0, 2, 3}));
}

graph::Subgraph sample_chain(Draw& draw, int kind) {
  const Dims shape{draw.between(1, 5), draw.one_of({1, 3, 8, 16}), draw.between(1, 7),
                   draw.one_of({1, 5, 16, 24})};
  const LayoutOf layout_of = typed_layouts(draw, draw_float(draw));
  const graph::Attributes axes{{"axes", draw_axes(draw)}};
  graph::Graph g;
  const auto output = [&](ValueId id) { g.output(id, layout_of(g.type(id).shape).strides); };
  const auto iota = [&](DType dtype) {
    return g.add(Opcode::Iota, {}, {{"axis", Dims{draw.between(0, 3)}}},
                 {graph::contiguous(shape, dtype)})[0];
  };
  const auto any_input = [&] { return g.input(typed_layouts(draw, draw_dtype(draw))(shape)); };
  switch (kind % 6) {
    case 0:
      return norm_of(layout_of(shape), draw_axes(draw));
    case 1: {
      const ValueId x = g.add(Opcode::Add, {g.input(layout_of(shape)), iota(DType::Float32)});
      const ValueId powers =
          g.add(Opcode::Exp, {g.add(Opcode::Sub, {x, g.add(Opcode::Amax, {x}, axes)})});
      output(g.add(Opcode::Div, {powers, g.add(Opcode::Sum, {powers}, axes)}));
      break;
    }
    case 2: {
      const ValueId seed = g.input({DType::Int64});
      const ValueId random = g.add(Opcode::Uniform, {seed}, {}, {planar(shape)})[0];
      const ValueId kept = typed(g, Opcode::Lt, {random, g.scalar()}, DType::Bool);
      output(kept);
      output(g.add(Opcode::Where, {kept, any_input(), g.input(layout_of({1, shape[1], 1, 1}))}));
      break;
    }
    case 3: {
      const ValueId x = g.input(typed_layouts(draw, DType::Int32)(shape));
      const ValueId wide = typed(
          g, Opcode::Mul,
          {typed(g, Opcode::Add, {x, iota(DType::Int64)}, DType::Int64), g.constant(0x1p40 + 1)},
          DType::Int64);
      output(g.add(draw.one_in(2) ? Opcode::Sum : Opcode::Amax, {wide}, axes));
      break;
    }
    case 4:
      output(typed(g, Opcode::Copy, {any_input()}, draw_dtype(draw)));
      break;
    default:
      output(
          g.add(Opcode::Sum, {g.add(Opcode::Mul, {g.input(layout_of(shape)), any_input()})}, axes));
  }
  return g;
}

graph::Subgraph sample_indexing(Draw& draw, int kind) {
  const std::array ops{Opcode::Take, Opcode::Argmax, Opcode::Cumsum, Opcode::Embedding,
                       Opcode::EmbeddingGrad};
  const Opcode op = ops.at(kind % ops.size());
  graph::Graph g;
  ValueId result = 0;
  if (graph::operator_of(op).kind == graph::OpKind::Embedding) {
    const LayoutOf layout_of = typed_layouts(draw, draw_float(draw));
    const Dims table{draw.between(1, 40), draw.between(1, 20)};
    const Dims rows{draw.between(1, 90), table[1]};
    const bool gradient = op != Opcode::Embedding;
    graph::Attributes attributes;
    if (gradient) attributes["skip"] = Dims{draw.between(-1, 0)};
    result = g.add(op,
                   {g.input(layout_of(gradient ? rows : table)),
                    g.input(graph::contiguous({rows[0]}, DType::Int64))},
                   attributes, {layout_of(gradient ? table : rows)})[0];
  } else {
    Dims shape{draw.between(1, 6), draw.between(1, 5), draw.between(1, 9)};
    const std::int64_t axis = draw.between(0, 2);
    shape[axis] = draw.between(1, 150);
    std::vector<ValueId> operands{g.input(typed_layouts(draw, draw_dtype(draw))(shape))};
    graph::Attributes attributes{{"axis", Dims{axis}}};
    if (op == Opcode::Argmax) attributes["last"] = Dims{draw.between(0, 1)};
    if (op == Opcode::Take) {
      for (std::int64_t& extent : shape) extent = draw.one_in(3) ? 1 : extent;
      operands.push_back(
          g.input(typed_layouts(draw, draw.one_in(2) ? DType::Int32 : DType::Int64)(shape)));
    }
    result = g.add(op, operands, attributes);
  }
  g.output(result, draw.strided(g.type(result).shape).strides);
  return g;
}

graph::Subgraph sample_separable(Draw& draw, bool before, bool after) {
  using graph::channels_last;
  graph::Graph g;
  const auto layer = [&](ValueId x, const Dims& filter, std::int64_t stride, std::int64_t pad,
                         std::int64_t dilation) {
    Dims shape = g.type(x).shape;
    const graph::Attributes window{{"stride", Dims{stride, stride}},
                                   {"dilation", Dims{dilation, dilation}},
                                   {"pad", Dims{pad, pad}},
                                   {"groups", Dims{shape[1] / filter[1]}}};
    shape[1] = filter[0];
    for (const std::size_t axis : {2, 3})
      shape[axis] = (shape[axis] + 2 * pad - (filter[axis] - 1) * dilation - 1) / stride + 1;
    const ValueId y = g.add(Opcode::Conv, {x, g.input(draw.strided(filter), graph::Role::Constant)},
                            window, {channels_last(shape)})[0];
    const ValueId biased =
        g.add(Opcode::Add, {y, g.input(graph::contiguous({1, filter[0], 1, 1}))});
    return draw.one_in(2) ? biased
                          : g.add(Opcode::Hardtanh, {biased, g.constant(-1), g.constant(6)});
  };
  const std::int64_t wide = draw.one_of({2, 8, 21, 48, 70});
  ValueId x = g.input(channels_last({draw.between(1, 2), before ? draw.between(2, 20) : wide,
                                     draw.between(9, 20), draw.between(9, 30)}));
  if (before) x = layer(x, {wide, g.type(x).shape[1], 1, 1}, 1, 0, 1);
  const std::int64_t size = draw.one_of({1, 3, 3, 5});
  x = layer(x, {wide, 1, size, draw.one_in(4) ? 2 : size}, draw.one_of({1, 1, 2, 3}),
            draw.between(0, 3), size == 3 ? draw.between(1, 2) : 1);
  if (after) x = layer(x, {draw.between(2, 50), wide, 1, 1}, 1, 0, 1);
  const graph::TensorType result = channels_last(g.type(x).shape);
  if (draw.one_in(2)) x = g.add(Opcode::Add, {x, g.input(result)});
  g.output(x, result.strides);
  return g;
}

}  // namespace aoe::test
