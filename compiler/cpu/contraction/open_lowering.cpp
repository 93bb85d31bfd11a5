#include "compiler/cpu/contraction/open_lowering.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/cpu/contraction/convolution_parts.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/sizes.h"
#include "graph/analysis/open_sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using graph::Dims;
using ir::Expr;

class OpenLowering {
 public:
  OpenLowering(const graph::Subgraph& subgraph, const Epilogue& epilogue,
               const LayoutChoices& choices, Lowering& lowering)
      : subgraph_(subgraph), epilogue_(epilogue), choices_(choices), lowering_(lowering) {
    for (Operand& operand : lowering.tensors) {
      for (std::size_t axis = 0; axis < operand.type.rank(); ++axis) {
        operand.extents.push_back(axis_extent(subgraph, operand.id, axis));
        operand.strides.push_back(operand.copied ? operand.type.strides[axis]
                                                 : axis_stride(subgraph, operand.id, axis));
        // A type has the stride 0 where its typical extent is 1.
        const std::int64_t slot = subgraph.open.slot(operand.id, axis);
        if (slot != graph::OpenSizes::kFixed)
          operand.type.strides[axis] = subgraph.open.typical[slot];
      }
    }
  }

  Contraction matmul() {
    const std::size_t rank = tensor(SlotC).type.rank();
    const analysis::IndexMap map =
        analysis::matmul_map(tensor(SlotA).type.shape, tensor(SlotC).type.shape);
    Contraction part = apply(map);
    for (std::size_t axis = 0; axis + 2 < rank; ++axis) set_extent(part.batch[axis], loop(axis));
    set_extent(part.rows[0], loop(rank - 2));
    set_extent(part.columns[0], loop(rank - 1));
    set_extent(part.depth[0], loop(rank));
    if (choices_.swap) swap_operands(part);

    // A batch that shares constant weights is only more rows. Those are never packed, so they must
    // not need widening.
    if (constant(choices_.swap ? SlotA : SlotB) && !tensor(SlotA).narrow() &&
        !tensor(SlotB).narrow()) {
      for (StridedAxis& axis : std::exchange(part.batch, {})) {
        if (axis.stride(SlotB).is(0)) {
          part.rows.insert(part.rows.end() - 1, std::move(axis));
        } else {
          part.batch.push_back(std::move(axis));
        }
      }
    }
    merge_loops(part.batch, part);
    part.row_steps.resize(part.offsets.size());
    finish(part);
    return part;
  }

  std::vector<Contraction> convolution() {
    const analysis::Convolution conv{subgraph_};
    const ConvolutionParts parts{subgraph_, false};
    plan_image(conv, parts);
    std::vector<Contraction> all;
    for (analysis::IndexMap& map : parts.maps()) {
      for (const std::size_t d : {2, 3}) map.start.push_back({{{d, tensor(SlotA).origin[d]}}});
      Contraction& part = all.emplace_back(apply(map));
      set_extent(part.rows[0], loop(0));
      for (const std::size_t d : {0, 1}) {
        StridedAxis& axis = part.rows[1 + d];
        const Expr pixels = loop(2 + d);
        if (pixels.constant()) continue;
        // The part has every `step`-th pixel from `first` on. A later phase may have one less.
        const std::int64_t step = map.rows[1 + d].steps[SlotC].count;
        const Expr span = pixels + (step - 1 - map.start[d][SlotC].count);
        axis.open_extent = span / step;
        if (step > 1 && part.batch[1 + d].extent > 1) axis.phased = {1 + d, span, step};
      }
      // The channels come last, where the image is contiguous.
      std::ranges::rotate(part.depth, part.depth.begin() + 1);
      find_row_steps(conv, part);
      finish(part);
    }
    return all;
  }

 private:
  [[nodiscard]] const Operand& tensor(TensorSlot slot) const { return lowering_.tensors.at(slot); }
  [[nodiscard]] bool constant(TensorSlot slot) const {
    return subgraph_.values[tensor(slot).id].role == graph::Role::Constant;
  }
  /// The extent of an open loop. It is 0 for any other.
  [[nodiscard]] Expr loop(std::size_t number) const {
    return ir::open_size(subgraph_.open.slot(graph::OpenSizes::kExtent, number), 0);
  }
  static void set_extent(StridedAxis& axis, const Expr& extent) {
    if (!extent.constant()) axis.open_extent = extent;
  }

  [[nodiscard]] Contraction apply(const analysis::IndexMap& map) const {
    std::vector<std::vector<Expr>> strides;
    for (const Operand& operand : lowering_.tensors) strides.push_back(operand.strides);
    std::ranges::copy(epilogue_.open_strides(), std::back_inserter(strides));
    const auto moves = [&](const analysis::Steps& steps) {
      return distances_of(steps, strides, lowering_.bounds.size());
    };
    const auto add = [&](std::vector<StridedAxis>& axes, const std::vector<analysis::Loop>& loops) {
      for (std::size_t i = 0; i < axes.size(); ++i) axes[i].open_strides = moves(loops[i].steps);
    };
    Contraction part = with_strides(map, lowering_, epilogue_);
    add(part.batch, map.batch);
    add(part.rows, map.rows);
    add(part.columns, map.columns);
    add(part.depth, map.depth);
    part.open_offsets = moves({});
    for (const analysis::Steps& steps : map.start) {
      std::ranges::transform(part.open_offsets, moves(steps), part.open_offsets.begin(),
                             std::plus{});
    }
    return part;
  }

  /// Whether some window may leave the image along an axis, at some size.
  [[nodiscard]] bool may_pad(const analysis::Convolution& conv, const ConvolutionParts& parts,
                             std::size_t d) const {
    const auto [first, last] = parts.read_range(d);
    const std::int64_t unread = tensor(SlotA).type.shape[2 + d] - 1 - last;
    if (first < 0 || unread < 0) return true;
    const bool fixed = tensor(SlotA).extents[2 + d].constant().has_value();
    if (fixed != loop(2 + d).constant().has_value()) return true;
    // The padding after the last pixel is implied by the result's extent. A stride may hide it at
    // the typical size.
    const std::int64_t stride = conv.axes.at(d).stride;
    return !fixed && stride > 1 && (conv.op != graph::Opcode::Conv || unread < stride - 1);
  }

  /// Decides whether the image is read in place, with virtual padding, or from a padded copy.
  void plan_image(const analysis::Convolution& conv, const ConvolutionParts& parts) {
    Operand& image = lowering_.tensors[SlotA];
    const bool readable = image.type.strides[1] <= 1 && !image.narrow();
    if (readable && !may_pad(conv, parts, 0) && !may_pad(conv, parts, 1)) return;
    if (readable && choices_.padding == VirtualPadding && !choices_.dot && conv.group_inputs > 1 &&
        conv.group_outputs > 1) {
      lowering_.bounds = {image.extents[2], image.extents[3]};
      return;
    }
    Dims shape = image.type.shape;
    for (const std::size_t d : {0, 1}) {
      const analysis::WindowAxis& axis = conv.axes.at(d);
      const auto [first, last] = parts.read_range(d);
      const Expr& results = tensor(SlotC).extents[2 + d];
      const Expr open_last = conv.op == graph::Opcode::Conv
                                 ? axis.start(results - 1) + axis.reach()
                                 : (results + (axis.pad - 1)) / axis.stride;
      image.origin[2 + d] = -first;
      shape[2 + d] = last + 1 - first;
      image.extents[2 + d] = results.constant() ? shape[2 + d] : open_last + (1 - first);
    }
    const std::int64_t pixel = shape[1];
    image.type = {
        graph::DType::Float32, shape, {shape[2] * shape[3] * pixel, 1, shape[3] * pixel, pixel}};
    image.strides = {image.extents[2] * image.extents[3] * pixel, 1, image.extents[3] * pixel,
                     pixel};
    image.copied = true;
  }

  /// The distance from each pixel of an image to the next, if that is the same across rows and
  /// across the batch. The image has the result's extents.
  [[nodiscard]] std::optional<Expr> pixel_step(const graph::TensorType& type,
                                               const std::vector<Expr>& strides) const {
    if (type.rank() != 4 || !graph::pixel_dense(type)) return std::nullopt;
    std::optional<Expr> step;
    for (const std::size_t axis : {0, 2, 3}) {
      const Expr& extent = tensor(SlotC).extents[axis];
      if (extent.is(1)) continue;
      if (strides[axis].is(0)) return std::nullopt;
      // The stride that is given for an extent of 1 means nothing.
      step = step && !strides[axis].constant()
                 ? ir::select(ir::less(1, extent), strides[axis], *step)
                 : strides[axis];
    }
    return step;
  }

  void find_row_steps(const analysis::Convolution& conv, Contraction& part) const {
    part.row_steps.resize(part.offsets.size());
    const auto strided = [](const analysis::WindowAxis& axis) { return axis.stride > 1; };
    if (conv.op == graph::Opcode::ConvInputGrad && std::ranges::any_of(conv.axes, strided)) return;
    const Operand& image = tensor(SlotA);
    const Operand& result = tensor(SlotC);
    part.row_steps[SlotC] =
        pixel_step(result.copied ? result.type : subgraph_.type(result.id), result.strides);
    for (std::size_t i = 0; i < epilogue_.tensors().size(); ++i) {
      part.row_steps[FirstEpilogueSlot + i] =
          pixel_step(subgraph_.type(epilogue_.tensors()[i]), epilogue_.open_strides()[i]);
    }
    const auto pointwise = [](const analysis::WindowAxis& axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.pixels == axis.windows;
    };
    if (!lowering_.bounds.empty() || !std::ranges::all_of(conv.axes, pointwise)) return;
    part.row_steps[SlotA] =
        image.copied ? image.strides[3] : pixel_step(subgraph_.type(image.id), image.strides);
  }

  /// Drops the loops of extent 1, and merges neighbours that are contiguous at every size.
  static void merge_loops(std::vector<StridedAxis>& axes, const Contraction& part) {
    const std::size_t tensors = part.offsets.size();
    const auto constant_axis = [&](std::int64_t extent) {
      return StridedAxis{extent, Dims(tensors), std::nullopt, std::vector<Expr>(tensors)};
    };
    if (std::ranges::any_of(axes, [](const StridedAxis& axis) { return axis.size().is(0); }))
      axes = {constant_axis(0)};
    std::erase_if(axes, [](const StridedAxis& axis) { return axis.size().is(1); });
    for (std::size_t i = axes.size(); i-- > 1;) {
      StridedAxis& outer = axes[i - 1];
      const StridedAxis& inner = axes[i];
      const auto continues = [&](const Expr& far, const Expr& near) {
        return far.same(near * inner.extent);
      };
      if (inner.open() || outer.phased ||
          !std::ranges::equal(outer.open_strides, inner.open_strides, continues)) {
        continue;
      }
      if (outer.open()) outer.open_extent = outer.size() * inner.extent;
      outer = {outer.extent * inner.extent, inner.strides, outer.open_extent, inner.open_strides};
      axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
    }
    if (axes.empty()) axes.push_back(constant_axis(1));
  }

  /// Makes the rows one axis, if every tensor moves by a constant step from row to row.
  static void flatten_rows(Contraction& part) {
    for (std::size_t slot = 0; slot < part.row_steps.size(); ++slot) {
      const auto stays = [&](const StridedAxis& axis) { return axis.stride(slot).is(0); };
      if (std::ranges::all_of(part.rows, stays)) part.row_steps[slot] = 0;
    }
    const auto is_phased = [](const StridedAxis& axis) { return axis.phased.has_value(); };
    part.tabled = std::ranges::any_of(part.rows, is_phased);
    if (part.rows.size() == 1 || part.tabled) return;
    part.tabled = !std::ranges::all_of(part.row_steps, &std::optional<Expr>::has_value);
    if (part.tabled) return;
    StridedAxis flat{product_of(extents_of(part.rows)), part.rows.back().strides};
    set_extent(flat, size_of(sizes_of(part.rows)));
    for (const std::optional<Expr>& step : part.row_steps) flat.open_strides.push_back(*step);
    part.rows = {std::move(flat)};
  }

  void finish(Contraction& part) const {
    for (std::vector<StridedAxis>* group : {&part.rows, &part.columns, &part.depth})
      merge_loops(*group, part);
    flatten_rows(part);
    part.tabled = part.tabled || !lowering_.bounds.empty();
    // A single column counts as contiguous.
    if (StridedAxis& columns = part.columns.back(); columns.size().is(1)) {
      std::ranges::fill(columns.strides, 1);
      std::ranges::fill(columns.open_strides, 1);
    }
    for (std::vector<StridedAxis>* group : {&part.rows, &part.columns, &part.batch}) {
      const auto grown = std::ranges::find_if(*group, &StridedAxis::open);
      if (grown == group->end()) continue;
      grown->extent *= choices_.growth;
      break;
    }
  }

  const graph::Subgraph& subgraph_;
  const Epilogue& epilogue_;
  const LayoutChoices& choices_;
  Lowering& lowering_;
};

/// Which operand holds the weights, or nothing for a product of two activations.
std::optional<TensorSlot> weights_of(const graph::Subgraph& subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  if (node.op != graph::Opcode::Matmul) return SlotB;
  for (const TensorSlot slot : {SlotB, SlotA}) {
    if (subgraph.values[node.inputs[slot]].role == graph::Role::Constant) return slot;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Contraction> lower_open(const graph::Subgraph& subgraph, const Epilogue& epilogue,
                                    const LayoutChoices& choices, Lowering& lowering) {
  if (const std::optional<TensorSlot> weights = weights_of(subgraph))
    lowering.tensors.at(*weights == SlotA ? SlotB : SlotA).growth = choices.growth;
  OpenLowering open{subgraph, epilogue, choices, lowering};
  if (graph::heavy_node(subgraph)->op == graph::Opcode::Matmul) return {open.matmul()};
  return open.convolution();
}

std::int64_t growth_to_estimate(const graph::Subgraph& subgraph) {
  constexpr std::int64_t kManyRows = 1024;
  constexpr std::int64_t kLeastRows = 128;
  const std::optional<TensorSlot> weights = weights_of(subgraph);
  if (!weights || !has_open_result(subgraph)) return 1;
  const graph::TensorType& result = subgraph.type(subgraph.outputs[0]);
  const bool matmul = graph::heavy_node(subgraph)->op == graph::Opcode::Matmul;
  const std::size_t channels = matmul ? result.rank() - (*weights == SlotB ? 1 : 2) : 1;
  const std::int64_t rows = result.elements() / result.shape[channels];
  return rows >= kManyRows ? 1 : std::max<std::int64_t>(4, ir::ceil_div(kLeastRows, rows));
}

}  // namespace aoe::compiler::cpu::contraction
