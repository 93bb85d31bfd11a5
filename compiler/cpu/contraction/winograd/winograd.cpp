#include "compiler/cpu/contraction/winograd/winograd.h"

#include <algorithm>
#include <utility>

#include "compiler/cpu/band.h"
#include "compiler/cpu/contraction/lowering.h"
#include "compiler/cpu/sizes.h"
#include "graph/shapes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using graph::Dims;
using ir::Expr;

/// An attribute's values for the rows and the columns.
Dims within_plane(const graph::Node& node, std::string_view attribute) {
  const Dims& values = node.ints(attribute);
  return {values.end() - 2, values.end()};
}

analysis::WindowAxis depth_axis(const graph::Subgraph& subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  if (!graph::has_volume_window(subgraph, node)) return {1, 1, 1, 1, 1, 0};
  analysis::WindowAxis axis = analysis::window_axis(subgraph, node, 0);
  if (node.op == graph::Opcode::ConvInputGrad) {
    std::swap(axis.pixels, axis.windows);
    axis.pad = axis.reach() - axis.pad;
  }
  return axis;
}

std::array<TiledImage, 3> tiled_images(const graph::Subgraph& subgraph, std::int64_t algorithm,
                                       bool swap) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  const bool weight_gradient = node.op == graph::Opcode::ConvWeightGrad;
  const std::int64_t m = algorithm == Winograd2 ? 2 : 4;
  const WinogradMatrices matrices = winograd_matrices(m, 3);
  const auto tiled = [&](graph::ValueId id, const TransformMatrix& matrix) {
    TiledImage image{.id = id, .matrix = matrix, .step = m};
    image.set_type(subgraph.type(id));
    return image;
  };
  TiledImage data = tiled(node.inputs[weight_gradient ? 1 : 0], matrices.data);
  TiledImage filter =
      tiled(weight_gradient ? subgraph.outputs[0] : node.inputs[1], matrices.filter);
  TiledImage result =
      tiled(weight_gradient ? node.inputs[0] : subgraph.outputs[0], matrices.result);
  const Dims dilation = within_plane(node, "dilation");
  const auto tiles = [&](const Expr& extent, std::int64_t gap) {
    return extent / (gap * m) * gap + ir::min(extent % (gap * m), gap);
  };
  data.bands_per_image = result.bands_per_image = tiles(result.type.shape[2], dilation[0])->integer;
  data.tiles_per_band = result.tiles_per_band = tiles(result.type.shape[3], dilation[1])->integer;
  for (TiledImage* image : {&data, &result}) {
    if (subgraph.open.empty()) break;
    OpenImage& open = image->open.emplace();
    for (std::size_t axis = 0; axis < 4; ++axis) {
      open.extents.push_back(axis_extent(subgraph, image->id, axis));
      open.strides.push_back(axis_stride(subgraph, image->id, axis));
    }
    open.grid = {open.extents[0], tiles(axis_extent(subgraph, result.id, 2), dilation[0]),
                 tiles(axis_extent(subgraph, result.id, 3), dilation[1])};
  }
  data.row_dilation = result.row_dilation = dilation[0];
  data.column_dilation = result.column_dilation = dilation[1];
  data.pad_top = within_plane(node, "pad")[0];
  data.pad_left = within_plane(node, "pad")[1];
  if (node.op == graph::Opcode::ConvInputGrad) {
    // The input gradient is a convolution with the filter rotated by 180°.
    data.pad_top = 2 * dilation[0] - data.pad_top;
    data.pad_left = 2 * dilation[1] - data.pad_left;
    for (std::vector<double>& row : filter.matrix) std::ranges::reverse(row);
    if (filter.planes) filter.planes->reversed = true;
  }
  if (node.op == graph::Opcode::Conv || swap) {
    std::swap(filter.type.shape[0], filter.type.shape[1]);
    std::swap(filter.type.strides[0], filter.type.strides[1]);
  }
  if (weight_gradient) return {swap ? data : result, swap ? result : data, filter};
  return {data, filter, result};
}

}  // namespace

bool winograd_applies(const graph::Subgraph& subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  if (node.op == graph::Opcode::Matmul) return false;
  if (!subgraph.open.empty()) {
    const bool of_weights = node.op == graph::Opcode::ConvWeightGrad;
    const graph::ValueId other_image = of_weights ? node.inputs[1] : subgraph.outputs[0];
    const graph::ValueId weights = of_weights ? subgraph.outputs[0] : node.inputs[1];
    const auto of_filter = [&](const auto& entry) { return entry.first.first == weights; };
    if (!channels_contiguous(subgraph.type(node.inputs[0])) ||
        !channels_contiguous(subgraph.type(other_image)) ||
        std::ranges::any_of(subgraph.open.slots, of_filter)) {
      return false;
    }
  }
  const Dims& filter =
      subgraph.type(node.op == graph::Opcode::ConvWeightGrad ? node.outputs[0] : node.inputs[1])
          .shape;
  const Dims pad = within_plane(node, "pad");
  const Dims dilation = within_plane(node, "dilation");
  return filter.back() == 3 && filter[filter.size() - 2] == 3 && node.ints("groups")[0] == 1 &&
         std::ranges::max(node.ints("stride")) == 1 && pad[0] % dilation[0] == 0 &&
         pad[0] <= 2 * dilation[0] && pad[1] <= 2 * dilation[1];
}

Winograd::Winograd(const graph::Subgraph& subgraph, std::int64_t algorithm, bool swap,
                   std::int64_t growth)
    : tensors_(tiled_images(subgraph, algorithm, swap)),
      planes_(depth_axis(subgraph)),
      weight_gradient_(graph::heavy_node(subgraph)->op == graph::Opcode::ConvWeightGrad),
      input_gradient_(graph::heavy_node(subgraph)->op == graph::Opcode::ConvInputGrad),
      swap_(swap),
      growth_(growth) {
  for (const TensorSlot operand : {SlotA, SlotB}) {
    const TiledImage& tiled = tensors_.at(operand);
    constant_.at(operand) = subgraph.values[tiled.id].role == graph::Role::Constant && !tiled.open;
  }
}

std::array<std::int64_t, 3> Winograd::extents() const {
  const auto& [a, b, c] = tensors_;
  std::array extents{c.bands() * c.tiles_per_band * growth_, c.type.shape[1],
                     b.bands() * b.tiles_per_band};
  extents.at(weight_gradient_ ? 2 : 0) *= planes_.windows;
  return extents;
}

}  // namespace aoe::compiler::cpu::contraction
