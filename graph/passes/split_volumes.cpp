// Rewrites convolutions and poolings of volumes as those of images, with the depth in the batch.
#include <algorithm>
#include <span>

#include "graph/composites.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/shapes.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

ValueId swap_channels_and_depth(Graph& graph, ValueId x) {
  return permute(graph, x, {0, 2, 1, 3, 4});
}

/// Takes the attributes' values for some of the three axes. -1 stands for an axis that is left as
/// it is.
Attributes select_axes(Attributes attributes, const Dims& axes) {
  for (const std::string name : {"stride", "dilation", "size", "pad", "counted"}) {
    if (!attributes.contains(name)) continue;
    const Dims all = std::get<Dims>(attributes[name]);
    const std::int64_t neutral = name == "pad" || name == "counted" ? 0 : 1;
    Dims some;
    for (std::size_t side = 0; side < all.size(); side += 3) {
      for (const std::int64_t axis : axes) some.push_back(axis < 0 ? neutral : all[side + axis]);
    }
    attributes[name] = std::move(some);
  }
  return attributes;
}

class VolumeSplitter {
 public:
  VolumeSplitter(Graph& graph, Node node)
      : graph_(graph),
        node_(std::move(node)),
        given_(graph.type(node_.inputs[0]).shape),
        result_(graph.type(node_.outputs[0])) {}

  /// Both kinds of pooling are separable.
  ValueId pooling() {
    const ValueId planes = swap_channels_and_depth(graph_, node_.inputs[0]);
    return along_depth(as_volumes(on_planes({as_images(planes)}, result_.dtype), given_[2]));
  }

  ValueId average_gradient() {
    const ValueId planes = swap_channels_and_depth(graph_, along_depth(node_.inputs[0]));
    return as_volumes(on_planes({as_images(planes)}, result_.dtype), result_.shape[2]);
  }

  /// A sum of 2-D convolutions, one for each plane of the filter. A transposed one first inserts
  /// stride − 1 planes of zeros after each input plane, and takes the filter's planes in reverse.
  ValueId convolution() {
    const bool transposed = node_.op == Opcode::ConvInputGrad;
    const Dims filter = graph_.type(node_.inputs[1]).shape;
    const Planes planes = padded_planes(node_.inputs[0], filter[2], result_.shape[2]);
    std::vector<ValueId> operands = node_.inputs;
    for (ValueId& zero : std::span(operands).subspan(2)) {
      const Dims shape = graph_.type(zero).shape;
      if (!shape.empty()) zero = reshape(graph_, zero, {1, shape[1], 1, 1});
    }
    // A 16-bit result is rounded only once.
    const DType partial = is_float(result_.dtype) ? DType::Float32 : result_.dtype;
    std::optional<ValueId> sum;
    for (std::int64_t i = 0; i < filter[2]; ++i) {
      operands[0] = under_tap(planes, i);
      const ValueId plane =
          slice(graph_, node_.inputs[1], 2, transposed ? filter[2] - 1 - i : i, 1);
      operands[1] = reshape(graph_, plane, {filter[0], filter[1], filter[3], filter[4]});
      const ValueId y = on_planes(operands, partial);
      sum = sum ? graph_.add(Opcode::Add, {*sum, y}, {}, {graph_.type(y)})[0] : y;
    }
    return as_volumes(cast(graph_, sum.value(), result_.dtype), result_.shape[2]);
  }

  /// Each plane of the result is a 2-D weight gradient.
  ValueId weight_gradient() {
    const Dims& filter = result_.shape;
    const Planes planes = padded_planes(node_.inputs[1], filter[2], given_[2]);
    const ValueId gradient = as_images(swap_channels_and_depth(graph_, node_.inputs[0]));
    const auto type = contiguous({filter[0], filter[1], filter[3], filter[4]}, result_.dtype);
    std::vector<ValueId> parts;
    for (std::int64_t i = 0; i < filter[2]; ++i) {
      const ValueId part = graph_.add(node_.op, {gradient, under_tap(planes, i)},
                                      select_axes(node_.attributes, {1, 2}), {type})[0];
      parts.push_back(reshape(graph_, part, {filter[0], filter[1], 1, filter[3], filter[4]}));
    }
    return concat(graph_, std::move(parts), 2);
  }

 private:
  /// A volume as [n, d, c, h, w], padded along its depth, and the windows along that axis.
  struct Planes {
    ValueId volume;
    std::int64_t first;
    std::int64_t windows;
    std::int64_t stride;
  };

  Planes padded_planes(ValueId volume, std::int64_t taps, std::int64_t windows) {
    const std::int64_t reach = (taps - 1) * node_.ints("dilation")[0];
    std::int64_t stride = node_.ints("stride")[0];
    std::int64_t before = node_.ints("pad")[0];
    ValueId x = swap_channels_and_depth(graph_, volume);
    if (node_.op == Opcode::ConvInputGrad) {
      x = reshape(graph_, x, {given_[0], given_[2], 1, given_[1], given_[3], given_[4]});
      x = reshape(graph_, padded(x, 2, 0, stride - 1),
                  {given_[0], given_[2] * stride, given_[1], given_[3], given_[4]});
      before = reach - before;
      stride = 1;
    }
    std::int64_t after = (windows - 1) * stride + reach + 1 - before - graph_.type(x).shape[1];
    // With open sizes, the padding must not depend on what a stride leaves over.
    if (stride > 1) after = std::max(after, reach);
    return {padded(x, 1, before, after), std::max<std::int64_t>(-before, 0), windows, stride};
  }

  /// The images that one plane of the filter meets.
  ValueId under_tap(const Planes& planes, std::int64_t tap) {
    const std::int64_t first = planes.first + tap * node_.ints("dilation")[0];
    return as_images(slice(graph_, planes.volume, 1, first, planes.windows, planes.stride));
  }

  /// Applies the pooling, or its gradient, to the depth alone.
  ValueId along_depth(ValueId volume) {
    Dims shape = graph_.type(volume).shape;
    const std::int64_t pixels = shape[3] * shape[4];
    const ValueId columns = reshape(graph_, volume, {shape[0], shape[1], shape[2], pixels});
    shape[2] = result_.shape[2];
    const auto type = contiguous({shape[0], shape[1], shape[2], pixels}, result_.dtype);
    return reshape(
        graph_, graph_.add(node_.op, {columns}, select_axes(node_.attributes, {0, -1}), {type})[0],
        shape);
  }

  ValueId as_images(ValueId planes) {
    const Dims shape = graph_.type(planes).shape;
    return reshape(graph_, planes, {shape[0] * shape[1], shape[2], shape[3], shape[4]});
  }

  ValueId as_volumes(ValueId images, std::int64_t depth) {
    const Dims& shape = result_.shape;
    return swap_channels_and_depth(
        graph_, reshape(graph_, images, {shape[0], depth, shape[1], shape[3], shape[4]}));
  }

  ValueId on_planes(const std::vector<ValueId>& operands, DType dtype) {
    const Dims& shape = result_.shape;
    const Dims flat{graph_.type(operands[0]).shape[0], shape[1], shape[3], shape[4]};
    return graph_.add(node_.op, operands, select_axes(node_.attributes, {1, 2}),
                      {contiguous(flat, dtype)})[0];
  }

  /// Pads with zeros, or with the zero point of bytes.
  ValueId padded(ValueId x, std::size_t axis, std::int64_t before, std::int64_t after) {
    const auto margin = [&](std::int64_t size) {
      TensorType type = graph_.type(x);
      type.shape[axis] = size;
      const ValueId zero = node_.op == Opcode::IntegerConv ? reshape(graph_, node_.inputs[2], {})
                                                           : graph_.constant(0);
      return graph_.add(Opcode::Copy, {zero}, {}, {contiguous(type.shape, type.dtype)})[0];
    };
    std::vector parts{x};
    if (before > 0) parts.insert(parts.begin(), margin(before));
    if (after > 0) parts.push_back(margin(after));
    return concat(graph_, std::move(parts), axis);
  }

  Graph& graph_;
  Node node_;
  Dims given_;  ///< The shape of the first operand.
  TensorType result_;
};

}  // namespace

bool splits_into_images(const Graph& graph, const Node& node) {
  // The index of a maximum counts the pixels of the whole volume.
  return has_volume_window(graph, node) && node.outputs.size() == 1 &&
         node.op != Opcode::MaxPoolGrad;
}

Graph split_volumes(const Graph& graph) {
  const auto splits = [&](const Node& node) { return splits_into_images(graph, node); };
  if (std::ranges::none_of(graph.nodes, splits)) return graph;
  return Rewriter::apply(graph, [](Rewriter& rewriter, ValueId id) -> std::optional<ValueId> {
    const Node node = *rewriter.producer(id);
    if (!splits_into_images(rewriter.graph, node)) return std::nullopt;
    VolumeSplitter splitter(rewriter.graph, node);
    if (node.op == Opcode::ConvWeightGrad) return splitter.weight_gradient();
    if (node.op == Opcode::AvgPoolGrad) return splitter.average_gradient();
    return kind_of(node) == OpKind::Pooling ? splitter.pooling() : splitter.convolution();
  });
}

}  // namespace aoe::graph::passes
