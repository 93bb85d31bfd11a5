// Operators that rearrange elements, independently of their values.
#include <algorithm>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/ops/shape_arithmetic.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

void reshape_node(NodeContext& op) {
  const Dims shape =
      reshaped(op.builder.shape(op.input(0)), op.known_integers(1), op.flag("allowzero"));
  op.output(op.builder.reshape(op.input(0), shape));
}

void flatten(NodeContext& op) {
  const Dims shape = op.builder.shape(op.input(0));
  std::int64_t axis = op.integer("axis", 1);
  if (axis != std::ssize(shape)) axis = wrap_axis(axis, shape.size());
  op.output(op.builder.reshape(op.input(0), {product(shape, 0, axis), product(shape, axis)}));
}

void squeeze_node(NodeContext& op) {
  const Dims shape = op.builder.shape(op.input(0));
  Dims ones = axis_range(0, shape.size());
  std::erase_if(ones, [&](std::int64_t axis) { return shape[axis] != 1; });
  const Dims axes = op.list("axes", 1, 13).value_or(ones);
  op.output(squeeze(op.builder, op.input(0), wrap_axes(axes, shape.size())));
}

void unsqueeze_node(NodeContext& op) {
  const Dims axes = op.opset < 13 ? op.integers("axes") : op.known_integers(1);
  op.output(unsqueeze(op.builder, op.input(0), axes));
}

void transpose_node(NodeContext& op) {
  Dims reversed = axis_range(0, op.builder.rank(op.input(0)));
  std::ranges::reverse(reversed);
  op.output(graph::permute(op.graph, op.input(0), op.integers("perm", reversed)));
}

void expand_node(NodeContext& op) {
  const Dims shape = broadcast_shapes(op.builder.shape(op.input(0)), op.known_integers(1));
  op.output(graph::expand(op.graph, op.input(0), shape));
}

void concat_node(NodeContext& op) {
  const std::vector<ValueId> parts = op.inputs();
  std::size_t rank = 0;
  for (const ValueId part : parts) rank = std::max(rank, op.builder.rank(part));
  op.output(op.builder.concat(parts, wrap_axis(op.integer("axis"), rank)));
}

void split_node(NodeContext& op) {
  const ValueId x = op.input(0);
  const std::int64_t axis = wrap_axis(op.integer("axis", 0), op.builder.rank(x));
  const std::int64_t total = op.builder.shape(x)[axis];
  const auto count = static_cast<std::int64_t>(op.output_count());
  std::optional<Dims> sizes = op.list("split", 1, 13);
  require(op.integer("num_outputs", count) == count && (!sizes || std::ssize(*sizes) == count),
          "its parts and its outputs differ in number");
  if (!sizes) sizes = equal_parts(total, count, op.opset);
  for (const ValueId part : split(op.builder, x, axis, *sizes)) op.output(part);
}

ValueId sliced(ModelBuilder& b, ValueId x, std::size_t axis, SliceRange range) {
  const auto [start, count, step] = range;
  if (step > 0) return graph::slice(b.graph, x, axis, start, count, step);
  check_axis_table(count, "it reverses too long an axis");
  Dims indices(count);
  for (std::int64_t i = 0; i < count; ++i) indices[i] = start + i * step;
  return b.select(x, axis, indices);
}

void slice_node(NodeContext& op) {
  ValueId x = op.input(0);
  const bool old = op.opset < 10;
  const Dims starts = old ? op.integers("starts") : op.known_integers(1);
  const Dims ends = old ? op.integers("ends") : op.known_integers(2);
  const Dims axes =
      wrap_axes(op.list("axes", 3, 10).value_or(axis_range(0, starts.size())), op.builder.rank(x));
  const Dims steps = !old && op.has(4) ? op.known_integers(4) : Dims(starts.size(), 1);
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its starts, ends, axes and steps differ in number");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t size = op.builder.shape(x)[axes[i]];
    const SliceRange range = slice_range(size, starts[i], ends[i], steps[i]);
    if (size > 0) x = sliced(op.builder, x, axes[i], range);
  }
  op.output(x);
}

ValueId pad_axis(ModelBuilder& b, ValueId x, std::size_t axis, std::int64_t before,
                 std::int64_t after, std::string_view mode, ValueId value) {
  const PaddedAxis s = padded_axis(b.shape(x)[axis], before, after);
  x = crop(b, x, axis, before, after);
  if (s.before + s.after == 0) return x;
  if (mode == "constant") return pad(b, x, axis, s.before, s.after, value);
  require(s.kept > 0, "an empty axis can be padded only with a constant");
  check_axis_table(s.before + s.kept + s.after, "it pads too long an axis");
  Dims indices;
  for (std::int64_t i = -s.before; i < s.kept + s.after; ++i)
    indices.push_back(pad_source(mode, i, s.kept));
  return b.select(x, axis, indices);
}

void pad_node(NodeContext& op) {
  ModelBuilder& b = op.builder;
  ValueId x = op.input(0);
  const bool old = op.opset < 11;
  const std::string_view mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Dims pads = old ? op.integers("pads") : op.known_integers(1);
  const ValueId value =
      !old && op.has(2) ? b.reshape(op.input(2), {}) : b.number(old ? op.real("value", 0) : 0);
  const Dims axes = op.opset >= 18 && op.has(3) ? wrap_axes(op.known_integers(3), b.rank(x))
                                                : axis_range(0, b.rank(x));
  require(pads.size() == 2 * axes.size(), "it needs two pads for each axis");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = pad_axis(b, x, axes[i], pads[i], pads[axes.size() + i], mode, value);
  }
  op.output(x);
}

void center_crop_pad(NodeContext& op) {
  ModelBuilder& b = op.builder;
  ValueId x = op.input(0);
  const Dims sizes = op.known_integers(1);
  const Dims axes = wrap_axes(op.integers("axes", axis_range(0, b.rank(x))), b.rank(x));
  require(sizes.size() == axes.size(), "it needs one size for each axis");
  graph::contiguous(sizes);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t growth = sizes[i] - b.shape(x)[axes[i]];
    x = pad_axis(b, x, axes[i], growth / 2, growth - growth / 2, "constant", b.number(0));
  }
  op.output(x);
}

void depth_to_space(NodeContext& op, bool to_space) {
  ModelBuilder& b = op.builder;
  const Dims shape = b.shape(op.input(0));
  const std::int64_t block = op.integer("blocksize");
  require(shape.size() == 4, "its input must have 4 axes");
  require(block > 0 && block <= kMaxAxisTable &&
              (to_space ? shape[1] % (block * block) : shape[2] % block + shape[3] % block) == 0,
          "its blocksize does not divide its input");
  const bool blocks_first = op.choice("mode", {"DCR", "CRD"}) == "DCR";
  const std::int64_t n = shape[0];
  const auto rearranged = [&](const Dims& parts, const Dims& order) {
    return graph::permute(op.graph, b.reshape(op.input(0), parts), order);
  };
  if (to_space) {
    const std::int64_t c = shape[1] / (block * block);
    const ValueId y =
        blocks_first ? rearranged({n, block, block, c, shape[2], shape[3]}, {0, 3, 4, 1, 5, 2})
                     : rearranged({n, c, block, block, shape[2], shape[3]}, {0, 1, 4, 2, 5, 3});
    return op.output(b.reshape(y, {n, c, shape[2] * block, shape[3] * block}));
  }
  const std::int64_t h = shape[2] / block;
  const std::int64_t w = shape[3] / block;
  const ValueId y = rearranged({n, shape[1], h, block, w, block},
                               blocks_first ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4});
  op.output(b.reshape(y, {n, shape[1] * block * block, h, w}));
}

void tile(NodeContext& op) {
  op.output(repeat(op.builder, op.input(0), op.known_integers(1), Repeat::Whole));
}

}  // namespace

void add_shape_rules(Rules& rules) {
  rules["CenterCropPad"] = {center_crop_pad, FloatInputs::Moved};
  rules["Concat"] = {concat_node, FloatInputs::Moved};
  rules["DepthToSpace"] = {[](NodeContext& op) { depth_to_space(op, true); }, FloatInputs::Moved};
  rules["Expand"] = {expand_node, FloatInputs::Moved};
  rules["Flatten"] = {flatten, FloatInputs::Moved};
  rules["Identity"] = {[](NodeContext& op) { op.output(op.argument(0)); }, FloatInputs::Raw,
                       HeldIntegers::Read};
  rules["Pad"] = {pad_node, FloatInputs::Moved};
  rules["Reshape"] = {reshape_node, FloatInputs::Moved};
  rules["Slice"] = {slice_node, FloatInputs::Moved};
  rules["SpaceToDepth"] = {[](NodeContext& op) { depth_to_space(op, false); }, FloatInputs::Moved};
  rules["Split"] = {split_node, FloatInputs::Moved};
  rules["Squeeze"] = {squeeze_node, FloatInputs::Moved};
  rules["Tile"] = {tile, FloatInputs::Moved};
  rules["Transpose"] = {transpose_node, FloatInputs::Moved};
  rules["Unsqueeze"] = {unsqueeze_node, FloatInputs::Moved};
}

}  // namespace aoe::onnx
