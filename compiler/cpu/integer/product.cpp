#include "compiler/cpu/integer/product.h"

#include <algorithm>
#include <utility>

#include "compiler/cpu/integer/short_sums.h"
#include "compiler/cpu/micro_kernel/amx_tile.h"
#include "compiler/knobs.h"
#include "graph/quantization.h"

namespace aoe::compiler::cpu::integer {
namespace {

std::int64_t filled_steps(std::int64_t steps, const MicroKernel& kernel) {
  if (!kernel.tiles) return ir::round_up(steps, kernel.short_sums ? kPassSteps : 1);
  // Equal instructions must cover a run. One more of them is cheaper than the copy of the image
  // that filling needs.
  const std::int64_t fewest = ir::ceil_div(steps, kAmxSide);
  return steps / amx_steps_dividing(steps) <= fewest + 1 ? steps : ir::round_up(steps, fewest);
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
  const graph::TensorType& a = subgraph.type(image);
  const graph::TensorType& b = subgraph.type(weights);
  const graph::Dims& result = subgraph.type(node.outputs[0]).shape;

  if (node.op == graph::Opcode::IntegerConv) {
    matrices = node.ints("groups")[0];
    grouped = true;
    rows = result[0] * result[2] * result[3];
    columns = result[1] / matrices;
    channels = b.shape[1];
    vertical = analysis::window_axis(subgraph, node, 0);
    horizontal = analysis::window_axis(subgraph, node, 1);
    image_counts = {a.shape[0]};
    image_strides = {a.strides[0]};
    pixel_strides = {a.strides[1], a.strides[2], a.strides[3]};
    matrix_axes = {{matrices}, {columns * b.strides[0]}};
    weight_strides = b.strides;
    return;
  }
  const graph::Dims batch(result.begin(), result.end() - 2);
  const bool shares_weights = std::all_of(b.shape.begin(), b.shape.end() - 2,
                                          [](std::int64_t extent) { return extent == 1; });
  matrices = shares_weights ? 1 : product_of(batch);
  image_counts.assign(result.begin(), result.end() - 1);
  image_strides.assign(a.strides.begin(), a.strides.end() - 1);
  rows = product_of(image_counts) / matrices;
  columns = result.back();
  channels = a.shape.back();
  pixel_strides[0] = a.strides.back();
  matrix_axes = {batch, b.strides};
  weight_strides[0] = b.strides.back();
  weight_strides[1] = b.strides[b.rank() - 2];
}

std::int64_t IntegerProduct::weight_shift() const {
  return graph::weight_range(dtype(weights), weight_bits).middle();
}

DepthLayout::DepthLayout(const IntegerProduct& product, const MicroKernel& kernel)
    : merges_columns(product.horizontal.taps == 1 ||
                     (product.horizontal.dilation == 1 && product.matrices == 1)),
      runs(product.vertical.taps * (merges_columns ? 1 : product.horizontal.taps)),
      run_terms(product.terms() / runs),
      run_steps(filled_steps(ir::ceil_div(run_terms, kernel.terms), kernel)) {}

}  // namespace aoe::compiler::cpu::integer
