#include "compiler/cpu/integer/product.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "compiler/cpu/integer/short_sums.h"
#include "compiler/cpu/micro_kernel/amx_tile.h"
#include "compiler/knobs.h"
#include "graph/quantization.h"

namespace aoe::compiler::cpu::integer {
namespace {

using ir::Expr;

Expr filled_steps(const Expr& terms, const MicroKernel& kernel) {
  if (!kernel.tiles || !terms.constant()) {
    std::int64_t pass = kernel.short_sums ? kPassSteps : 1;
    if (kernel.tiles) pass = kAmxSide;
    return block_count(terms, pass * kernel.terms) * pass;
  }
  const std::int64_t steps = ir::ceil_div(terms->integer, kernel.terms);
  // Equal instructions must cover a run. One more of them is cheaper than the copy of the image
  // that filling needs.
  const std::int64_t fewest = ir::ceil_div(steps, kAmxSide);
  return steps / amx_steps_dividing(steps) <= fewest + 1 ? steps : ir::round_up(steps, fewest);
}

Expr multiplied(std::span<const Expr> extents) {
  return std::accumulate(extents.begin(), extents.end(), Expr{1}, std::multiplies<>());
}

}  // namespace

IntegerProduct::IntegerProduct(graph::Subgraph whole, const target::Chip& chip)
    : subgraph(std::move(whole)), writer(subgraph, chip) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  image = node.inputs[0];
  weights = node.inputs[1];
  image_zero = node.inputs[2];
  if (node.inputs.size() > 3) weight_zero = node.inputs[3];
  weight_bits = graph::weight_bits(node);
  few_outliers = node.attributes.contains("outliers");
  if (node.op == graph::Opcode::IntegerConv) {
    describe_convolution(node);
  } else {
    describe_matmul();
  }
  // A small typical size must not shrink the register tile, which serves all sizes.
  constexpr std::int64_t kLeastOpenExtent = 32;
  if (!extents.rows.constant()) rows = std::max(rows, kLeastOpenExtent);
  if (!extents.columns.constant()) columns = std::max(columns, kLeastOpenExtent);
}

void IntegerProduct::describe_convolution(const graph::Node& node) {
  const graph::Dims& result = subgraph.type(subgraph.outputs[0]).shape;
  grouped = true;
  matrices = node.ints("groups")[0];
  rows = result[0] * result[2] * result[3];
  columns = result[1] / matrices;
  channels = subgraph.type(weights).shape[1];
  vertical = {subgraph, node, 0};
  horizontal = {subgraph, node, 1};
  image_counts = {axis_extent(subgraph, subgraph.outputs[0], 0)};
  extents = {matrices, images() * vertical.window_count * horizontal.window_count, columns,
             channels};
  const std::vector<Expr> strides = strides_of(subgraph, image);
  image_strides = {strides[0]};
  pixel_strides.assign(strides.begin() + 1, strides.end());
  weight_strides = strides_of(subgraph, weights);
  matrix_axes = {{matrices}, {columns * weight_strides[0]}};
}

void IntegerProduct::describe_matmul() {
  const graph::Dims& result = subgraph.type(subgraph.outputs[0]).shape;
  const graph::Dims& b = subgraph.type(weights).shape;
  const std::size_t last = result.size() - 1;
  const bool shares_weights = product_of(std::span(b).first(last - 1)) == 1;
  const std::size_t batch = shares_weights ? 0 : last - 1;
  matrices = product_of(std::span(result).first(batch));
  rows = product_of(std::span(result).subspan(batch, last - batch));
  columns = result.back();
  channels = subgraph.type(image).shape.back();
  image_counts = extents_of(subgraph, subgraph.outputs[0]);
  const std::span<const Expr> counts = image_counts;
  extents = {multiplied(counts.first(batch)), multiplied(counts.subspan(batch, last - batch)),
             counts.back(), axis_extent(subgraph, image, last)};
  const std::vector<Expr> strides = strides_of(subgraph, weights);
  matrix_axes = {std::vector(counts.begin(), counts.begin() + std::ptrdiff_t(batch)), strides};
  weight_strides[0] = strides[last];
  weight_strides[1] = strides[last - 1];
  image_strides = strides_of(subgraph, image);
  pixel_strides[0] = image_strides.back();
  image_counts.pop_back();
  image_strides.pop_back();
}

Expr IntegerProduct::images() const { return multiplied(image_counts); }

std::int64_t IntegerProduct::weight_shift() const {
  return graph::weight_range(dtype(weights), weight_bits).middle();
}

DepthLayout::DepthLayout(const IntegerProduct& product, const MicroKernel& kernel)
    : merges_columns(product.horizontal.taps == 1 ||
                     (product.horizontal.dilation == 1 && product.matrices == 1)),
      runs(product.vertical.taps * (merges_columns ? 1 : product.horizontal.taps)),
      run_terms(product.extents.channels * (merges_columns ? product.horizontal.taps : 1)),
      run_steps(filled_steps(run_terms, kernel)),
      typical_steps(runs * filled_steps(product.terms() / runs, kernel)->integer) {}

}  // namespace aoe::compiler::cpu::integer
