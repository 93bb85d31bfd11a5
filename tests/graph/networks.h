// Small networks for the tests of the passes and of the planner.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::graph {

struct Network : Graph {
  ValueId weight(const Dims& shape) { return input(contiguous(shape), Role::Constant); }
  void finish(ValueId id) { output(id, contiguous(type(id).shape).strides); }

  /// A convolution that keeps the image's size.
  ValueId conv(ValueId x, std::int64_t channels, std::int64_t size, std::int64_t groups = 1) {
    Dims shape = type(x).shape;
    const ValueId w = weight({channels, shape[1] / groups, size, size});
    shape[1] = channels;
    const Attributes window{{"stride", Dims{1, 1}},
                            {"dilation", Dims{1, 1}},
                            {"pad", Dims{size / 2, size / 2}},
                            {"groups", Dims{groups}}};
    return add(Opcode::Conv, {x, w}, window, {contiguous(shape)}).front();
  }

  ValueId norm(ValueId x) {
    const Dims along{1, type(x).shape[1], 1, 1};
    const RunningStats running{weight(along), add(Opcode::Exp, {weight(along)})};
    return batch_norm_inference(*this, x, {weight(along), weight(along)}, running, constant(1e-5));
  }

  /// A linear layer as PyTorch lowers it: leading axes merged into rows, and a transposed weight.
  ValueId linear(ValueId x, std::int64_t width) {
    Dims shape = type(x).shape;
    const ValueId rows = reshape(*this, x, {type(x).elements() / shape.back(), shape.back()});
    const ValueId y = add(Opcode::Matmul, {rows, transpose(*this, weight({width, shape.back()}))});
    shape.back() = width;
    return reshape(*this, add(Opcode::Add, {y, weight({1, width})}), shape);
  }
};

/// Grows a graph by random operators and views on random earlier images.
inline Network random_network(std::uint64_t seed, int steps) {
  std::mt19937_64 random(seed);
  const auto below = [&](std::size_t count) { return static_cast<std::int64_t>(random() % count); };
  Network g;
  const Dims first{1 + below(2), 2 + below(4), 2 + 2 * below(2), 4};
  std::vector<ValueId> images{g.input(below(2) == 0 ? contiguous(first) : channels_last(first)),
                              g.weight(first)};
  for (int step = 0; step < steps; ++step) {
    const ValueId x =
        below(3) == 0 ? images[below(images.size())] : images[step == 0 ? 0 : images.size() - 1];
    const Dims shape = g.type(x).shape;
    std::vector<ValueId> alike = images;
    std::erase_if(alike, [&](ValueId id) { return g.type(id).shape != shape; });
    const ValueId other = alike[below(alike.size())];
    const std::int64_t axis = below(4);
    Dims axes{0, 1, 2, 3};
    std::swap(axes[axis], axes[below(4)]);
    const std::vector<std::function<ValueId()>> moves{
        [&] { return g.add(Opcode::Tanh, {g.norm(g.conv(x, 2 + below(4), 1 + 2 * below(2)))}); },
        [&] { return g.add(Opcode::Tanh, {g.linear(x, 2 + below(5))}); },
        [&] { return g.add(Opcode::Add, {x, other}); },
        [&] {
          return g.add(Opcode::Mul, {g.add(Opcode::Relu, {x}), g.weight({1, shape[1], 1, 1})});
        },
        [&] { return softmax(g, x, axis); },
        [&] { return permute(g, x, axes); },
        [&] {
          return reshape(g, x, {shape[axes[0]], shape[axes[1]], shape[axes[2]], shape[axes[3]]});
        },
        [&] {
          return slice(g, x, axis, shape[axis] / 3,
                       (shape[axis] + 1) / 3 + (shape[axis] == 1 ? 1 : 0),
                       1 + (shape[axis] > 3 ? 1 : 0));
        },
        [&] { return expand(g, mean(g, x, {axis}), shape); },
        [&] { return concat(g, {x, other}, axis); },
    };
    images.push_back(moves[below(moves.size())]());
  }
  for (std::size_t i = 2; i < images.size(); ++i) {
    const ValueId id = images[i];
    if ((i + 1 < images.size() && below(4) != 0) ||
        std::ranges::count(g.inputs, id) + std::ranges::count(g.outputs, id) > 0)
      continue;
    g.output(
        id,
        (below(2) == 0 ? contiguous(g.type(id).shape) : channels_last(g.type(id).shape)).strides);
  }
  return g;
}

}  // namespace aoe::graph
