#include "compiler/cpu/contraction/winograd/winograd.h"

#include <algorithm>
#include <utility>

#include "compiler/cpu/band.h"
#include "compiler/cpu/contraction/lowering.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/contraction/winograd/guard.h"
#include "compiler/cpu/micro_kernel/costs.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/sizes.h"
#include "compiler/knobs.h"
#include "graph/shapes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using graph::Dims;
using ir::ceil_div;
using ir::Expr;
using ir::Range;

/// The rows, the columns or the depth of the product: `extent` bands or channels, in blocks of
/// `size`.
struct BlockedExtent {
  std::int64_t extent = 0;
  std::int64_t size = 0;
  std::int64_t scale = 1;  ///< The product's indices for each band or channel.

  [[nodiscard]] std::int64_t blocks() const { return ceil_div(extent, size); }
  [[nodiscard]] std::int64_t last() const { return extent - (blocks() - 1) * size; }
};

BlockedExtent cut(std::int64_t extent, std::int64_t scale, std::int64_t wanted,
                  std::int64_t multiple, std::int64_t blocks_multiple = 1) {
  std::int64_t blocks = ceil_div(extent, std::max<std::int64_t>(wanted / scale, 1));
  if (blocks > 1) blocks = ir::round_up(blocks, blocks_multiple);
  return {extent, std::min(ir::round_up(ceil_div(extent, blocks), multiple), extent), scale};
}

std::int64_t largest_divisor(std::int64_t number, std::int64_t limit) {
  std::int64_t divisor = std::clamp<std::int64_t>(limit, 1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

/// Cuts a volume's tiles into equal blocks of at most `wanted`, in units of one plane of a slab. It
/// prefers thin slabs, because a block of more planes shares more of the data's transforms.
BlockedExtent cut_volume(const TiledImage& tiled, std::int64_t planes, std::int64_t wanted) {
  const std::int64_t size = largest_divisor(planes, wanted / tiled.tiles_per_band);
  const std::int64_t slab = largest_divisor(tiled.bands(), wanted / tiled.tiles_per_band / size);
  return {tiled.bands() / slab * planes, size, slab * tiled.tiles_per_band};
}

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

struct Winograd::Blocks {
  BlockedExtent rows;
  BlockedExtent columns;
  BlockedExtent depth;
  std::int64_t slab_bands = 1;
  std::int64_t tile_rows;
  std::int64_t tile_vectors;
  std::array<PointLayout, 3> layouts;
  /// The tasks across the columns. Each takes either one block of them or all. With open sizes,
  /// those that would take all share them out if the rows are few.
  std::int64_t column_tasks;
  std::int64_t row_tasks;
  /// Whether a task transforms its block of A once, for all its column blocks.
  bool hoisted;

  /// With open sizes, the rows are in blocks of the largest size if `for_any_size`, and otherwise
  /// as they are at the size that is estimated.
  Blocks(const Winograd& conv, const ContractionSchedule& schedule, const Target& target,
         bool for_any_size) {
    const std::int64_t lanes = target.chip.lanes();
    const auto& [a, b, c] = conv.tensors_;
    tile_vectors = std::min(schedule.vectors, ceil_div(c.type.shape[1], lanes));
    const std::int64_t panel = tile_vectors * lanes;
    columns = cut(c.type.shape[1], 1, schedule.column_block, panel);
    column_tasks = schedule.hold_rows != 0 ? 1 : columns.blocks();
    const bool even = column_tasks * schedule.split % target.threads == 0;
    rows = cut(c.bands(), c.tiles_per_band, schedule.row_block, conv.weight_gradient_ ? lanes : 1,
               even ? 1 : target.threads);
    depth = cut(b.bands(), b.tiles_per_band, schedule.depth_block,
                conv.weight_gradient_ ? 1 : lanes, schedule.split);
    BlockedExtent& bands = conv.weight_gradient_ ? depth : rows;
    if (conv.volume()) {
      bands = cut_volume(a, conv.planes_.windows,
                         conv.weight_gradient_ ? schedule.depth_block : schedule.row_block);
      slab_bands = bands.scale / a.tiles_per_band;
    }
    tile_rows = std::min(schedule.rows, rows.size * rows.scale);
    row_tasks = rows.blocks();
    if (c.open) {
      const std::int64_t tiles = conv.extents()[0];
      tile_rows = std::min(schedule.rows, tiles);
      const auto counts = block_counts(open_grid(ceil_div(tiles, tile_rows), schedule, target));
      row_tasks = counts[0];
      column_tasks = counts[1];
      const std::int64_t largest = most_tiles(ceil_div(schedule.row_block, tile_rows), true);
      rows = {tiles, for_any_size ? largest * tile_rows : ceil_div(tiles, row_tasks)};
    }
    if (b.open) {
      const std::int64_t tiles = conv.extents()[2];
      depth = cut(tiles, 1, schedule.depth_block, 1, schedule.split);
    }
    hoisted = depth.blocks() == 1 && !b.open;

    const std::int64_t points = a.points();
    const BlockedExtent& channels = conv.weight_gradient_ ? rows : depth;
    const std::int64_t panels = ceil_div(columns.size, panel);
    layouts = {PointLayout{points, 1, bands.size * bands.scale, ir::round_up(channels.size, lanes)},
               PointLayout{points, panels, depth.size * depth.scale, panel},
               PointLayout{points, panels, rows.size * rows.scale, panel}};
    layouts.at(conv.data_slot()).tiles += conv.planes_.reach() * bands.scale;
    layouts.at(conv.filter_slot()).tiles *= conv.planes_.taps;
  }

  /// The work as register tiles of rows, and blocks of columns.
  template <typename Number>
  [[nodiscard]] OpenGrid<Number> open_grid(const Number& row_tiles,
                                           const ContractionSchedule& schedule,
                                           const Target& target) const {
    constexpr std::int64_t kLeastPoints = 16;
    return {
        {row_tiles, columns.blocks()},
        {tile_rows, columns.size},
        {ceil_div(schedule.row_block, tile_rows), schedule.hold_rows != 0 ? columns.blocks() : 1},
        1,
        kLeastPoints * depth.extent * ceil_div(columns.size, tile_vectors * target.chip.lanes()),
        target.threads,
        1,
        true};
  }

  [[nodiscard]] const BlockedExtent& across(TensorSlot operand) const {
    return operand == SlotA ? rows : columns;
  }
};

std::optional<Estimate> Winograd::estimate(const ContractionSchedule& schedule,
                                           const Target& target) const {
  const Blocks blocks{*this, schedule, target, false};
  if (schedule.split > (weight_gradient_ ? blocks.depth.blocks() : 1)) return std::nullopt;
  const target::Chip& chip = target.chip;
  const Costs costs = costs_of(chip);
  const double points = to_double(blocks.layouts[SlotA].points);
  const std::int64_t vectors = ceil_div(blocks.columns.extent, chip.lanes());
  const auto over_row_blocks = [&](const auto& cost) {
    // Only the last block of an open image has a partial register tile.
    if (tensors_[SlotC].open) return cost(blocks.rows.extent);
    return to_double(blocks.rows.blocks() - 1) * cost(blocks.rows.size * blocks.rows.scale) +
           cost(blocks.rows.last() * blocks.rows.scale);
  };
  Estimate total{.tasks = blocks.row_tasks * blocks.column_tasks * schedule.split};
  total.multiply = points * to_double(planes_.taps * blocks.depth.extent * blocks.depth.scale) *
                   over_row_blocks([&](std::int64_t rows) {
                     return grid_cycles(chip, rows, vectors, blocks.tile_rows, blocks.tile_vectors);
                   });
  const std::int64_t products = blocks.depth.blocks() * (weight_gradient_ ? planes_.taps : 1);
  total.overhead = points * to_double(products) * over_row_blocks([&](std::int64_t rows) {
                     return to_double(25 * ceil_div(rows, blocks.tile_rows) *
                                      ceil_div(vectors, blocks.tile_vectors)) +
                            costs.point_result * to_double(rows * vectors);
                   });
  const auto bytes = [](std::int64_t floats) { return to_double(floats) * sizeof(float); };
  const auto transform = [&](TensorSlot slot, std::int64_t times) {
    const TiledImage& tiled = tensors_.at(slot);
    if (tiled.open) times *= growth_;
    double planes = to_double(slot == filter_slot() ? planes_.taps : planes_.windows);
    if (slot == data_slot()) {
      const std::int64_t own = (weight_gradient_ ? blocks.depth : blocks.rows).size;
      planes *= to_double(own + planes_.reach()) / to_double(own);
    }
    const double tiles = planes * to_double(tiled.bands() * tiled.tiles_per_band *
                                            ceil_div(tiled.type.shape[1], chip.lanes()));
    const double vectors_read = to_double(tiled.window() * 4);
    const double transposing = channels_contiguous(tiled.type) ? 0 : 6 * vectors_read;
    total.move += to_double(times) * tiles * (5.5 * points + transposing);
    total.memory += to_double(times) * planes * bytes(tiled.type.elements()) / costs.first_read;
  };
  transform(SlotC, schedule.split);
  double resident = bytes(blocks.layouts[SlotC].floats());
  total.scratch_floats = blocks.layouts[SlotC].floats() * target.threads;
  for (const TensorSlot operand : {SlotA, SlotB}) {
    const std::int64_t floats = blocks.layouts.at(operand).floats();
    const std::int64_t whole = floats * blocks.depth.blocks() * blocks.across(operand).blocks();
    const std::int64_t uses = blocks.across(operand == SlotA ? SlotB : SlotA).blocks();
    if (schedule.packing(operand) == PerBlock) {
      transform(operand, operand == SlotA && blocks.hoisted ? blocks.column_tasks : uses);
      resident += bytes(floats);
      total.scratch_floats += floats * target.threads;
      continue;
    }
    if (!constant_.at(operand)) {
      transform(operand, 1);
      total.memory += 2 * bytes(whole) / costs.first_read;
      ++total.stages;
    }
    const bool cached = bytes(whole) < 0.5 * to_double(chip.l2_bytes);
    resident += cached ? bytes(whole) : 0.1 * to_double(chip.l2_bytes);
    const double read = constant_.at(operand) ? costs.points_read : costs.first_read;
    const double reread =
        bytes(whole) > to_double(chip.l3_bytes) / 2 ? costs.first_read : costs.reread;
    const double rereading = to_double((cached ? target.threads : uses) - 1) / reread;
    if (tensors_[SlotC].open && constant_.at(operand)) {
      // The weights come from memory during the first block of rows, and the slower of the two sets
      // the pace. That decides how an open kernel does with few tiles.
      const double arithmetic = total.multiply / to_double(blocks.row_tasks);
      const double waiting = bytes(whole) / read;
      total.overhead += std::max(waiting - arithmetic, 0.0) + 0.2 * std::min(waiting, arithmetic);
      total.memory += bytes(whole) * rereading;
    } else {
      total.memory += bytes(whole) * (1 / read + rereading);
    }
    total.scratch_floats += whole;
  }
  total.l1_share = bytes(blocks.layouts[SlotB].group_floats()) / to_double(chip.l1_bytes);
  total.l2_share = resident / to_double(chip.l2_bytes);
  if (total.l1_share > 0.7) total.multiply *= 1.1;
  const double spilled = std::max(0.0, resident - 0.7 * to_double(chip.l2_bytes));
  // Data that overflows L2 is written out and read back, with no prefetching.
  total.memory +=
      costs.spill * spilled *
      to_double(blocks.rows.blocks() * blocks.columns.blocks() * blocks.depth.blocks()) /
      costs.first_read;
  return total;
}

class Winograd::Emitter {
 public:
  Emitter(ir::Builder& code, const Winograd& conv, const ContractionSchedule& schedule,
          const Target& target)
      : code_(code),
        conv_(conv),
        schedule_(schedule),
        blocks_(conv, schedule, target, true),
        prefetch_bytes_(schedule.prefetch_block != 0 ? target.chip.l2_bytes : 0),
        row_blocks_(blocks_.rows.blocks()),
        column_tasks_(blocks_.column_tasks),
        depth_(blocks_.depth.extent),
        depth_blocks_(blocks_.depth.blocks()) {
    if (const std::optional<OpenImage>& summed = conv.tensors_[SlotB].open) {
      depth_ = code.derived("image_tiles", size_of(summed->grid));
      depth_blocks_ = code.derived("depth_blocks", block_count(depth_, blocks_.depth.size));
    }
    const std::optional<OpenImage>& image = conv.tensors_[SlotC].open;
    if (!image) return;
    open_tiles_ = code.derived("image_tiles", size_of(image->grid));
    const auto counts = block_counts(
        code, blocks_.open_grid(block_count(*open_tiles_, blocks_.tile_rows), schedule, target));
    row_blocks_ = counts[0];
    column_tasks_ = counts[1];
  }

  void emit(const Epilogue& epilogue) {
    for (const TensorSlot operand : {SlotA, SlotB}) {
      if (whole(operand)) transform_whole(operand);
    }
    TiledImage result = conv_.tensors_[SlotC];
    const Tensor own{code_.argument(result.id), result.whole_type()};
    Expr pointer = own.pointer;
    const std::int64_t split = schedule_.split;
    if (split > 1) {
      result.set_type(dense_type(own.type.shape, axis_order(own.type)));
      pointer = code_.shared("partial_sums", split * own.type.elements());
    }
    code_.stage("multiply", size_of(grid()),
                [&](const Expr& task) { run_task(task, result, pointer, epilogue); });
    if (split > 1) combine_stages(code_, own, {pointer, result.whole_type()}, split);
  }

 private:
  [[nodiscard]] bool whole(TensorSlot operand) const { return schedule_.packing(operand) == Whole; }

  Range range(const std::string& name, const BlockedExtent& extent, const Expr& index) {
    return code_.block(name, index, extent.size, extent.extent);
  }

  Range row_range(const Expr& index) {
    if (!open_tiles_) return range("row", blocks_.rows, index);
    const std::int64_t height = blocks_.tile_rows;
    const Range tiles =
        share_of(code_, "row_tile", index, row_blocks_, block_count(*open_tiles_, height), 0);
    const Expr begin = code_.let("row_begin", tiles.begin * height);
    return {begin, code_.let("row_count", ir::min(tiles.count * height, *open_tiles_ - begin)),
            blocks_.rows.size};
  }

  /// An operand's block number `across` along its rows or columns, and number `deep` along the
  /// depth.
  PointBlock block_of(TensorSlot operand, const Expr& across, const Expr& deep) {
    const PointLayout& layout = blocks_.layouts.at(operand);
    PointBlock block{
        layout, storage_.at(operand), code_.block("k", deep, blocks_.depth.size, depth_),
        operand == SlotA ? row_range(across) : range("column", blocks_.columns, across)};
    if (operand == SlotA && !conv_.weight_gradient_) std::swap(block.bands, block.channels);
    if (whole(operand)) {
      block.pointer =
          code_.let("block", block.pointer + (across * depth_blocks_ + deep) * layout.floats());
    }
    return block;
  }

  /// Of a volume: turns a block's range of slabs' planes into its bands and its planes.
  PointBlock with_planes(TensorSlot slot, PointBlock block) {
    if (!conv_.volume()) return block;
    const analysis::WindowAxis& axis = conv_.planes_;
    if (slot == conv_.filter_slot()) {
      block.planes = {0, axis.taps, axis.taps};
      return block;
    }
    const Range units = block.bands;
    const std::int64_t bands = blocks_.slab_bands;
    block.bands = {code_.let("slab", units.begin / axis.windows * bands), bands, bands};
    const bool is_data = slot == conv_.data_slot();
    const Expr first = code_.let("first_plane", units.begin % axis.windows);
    const std::int64_t count = units.max_count + (is_data ? axis.reach() : 0);
    block.planes = {is_data ? axis.start(first) : first, count, count};
    return block;
  }

  void transform_forward(TensorSlot operand, const PointBlock& block, const Range& part) {
    const TiledImage& tiled = conv_.tensors_.at(operand);
    emit_forward_transform(code_, tiled, code_.argument(tiled.id), with_planes(operand, block),
                           part);
  }

  void transform_whole(TensorSlot operand) {
    constexpr std::int64_t kEnoughTasks = 16;
    const PointLayout& layout = blocks_.layouts.at(operand);
    const std::int64_t count = blocks_.across(operand).blocks() * blocks_.depth.blocks();
    const Expr across = operand == SlotA ? row_blocks_ : blocks_.columns.blocks();
    const bool constant = conv_.constant_.at(operand);
    const std::string name = operand == SlotA ? "points_a" : "points_b";
    storage_.at(operand) = constant ? code_.prepared(name, count * layout.floats())
                                    : code_.shared(name, across * depth_blocks_ * layout.floats());
    // If the blocks are few, tasks split them by channels, in whole cache lines.
    const std::int64_t channels = layout.groups * layout.group;
    const std::int64_t part = ir::round_up(ceil_div(channels, ceil_div(kEnoughTasks, count)), 16);
    const std::vector<Expr> grid{across, depth_blocks_, ceil_div(channels, part)};
    const auto transform_task = [&](const Expr& task) {
      const std::vector<Expr> at = open_unflatten(code_, task, grid, "block");
      const PointBlock block = block_of(operand, at[0], at[1]);
      const Expr first = code_.let("first", at[2] * part);
      transform_forward(operand, block,
                        {first, code_.let("count", ir::min(block.channels.count - first, part))});
    };
    code_.stage(operand == SlotA ? "transform_a" : "transform_b", size_of(grid), transform_task,
                constant);
  }

  PointBlock fetch(TensorSlot operand, const Expr& across, const Expr& deep) {
    if (whole(operand)) return block_of(operand, across, deep);
    storage_.at(operand) = code_.local(operand == SlotA ? "points_a" : "points_b",
                                       blocks_.layouts.at(operand).floats());
    PointBlock block = block_of(operand, across, deep);
    transform_forward(operand, block, {0, block.channels.count});
    return block;
  }

  [[nodiscard]] std::vector<Expr> grid() const {
    return {schedule_.split, column_tasks_, row_blocks_};
  }
  /// The column blocks of a task.
  Range column_blocks(const Expr& index) {
    const std::int64_t all = blocks_.columns.blocks();
    if (open_tiles_) return share_of(code_, "column_blocks", index, column_tasks_, all, all);
    return {index, all / blocks_.column_tasks};
  }
  [[nodiscard]] Expr first_depth_block(const Expr& part) const {
    return part * depth_blocks_ / schedule_.split;
  }

  void run_task(const Expr& task, const TiledImage& result, const Expr& pointer,
                const Epilogue& epilogue) {
    const std::vector<Expr> at = open_unflatten(code_, task, grid(), "block");
    const Expr& row_block = at[2];
    const Expr target = code_.let("target", pointer + at[0] * result.whole_type().elements());
    const Expr first = code_.let("first", first_depth_block(at[0]));
    const Expr end = code_.let("end", first_depth_block(at[0] + 1));
    PointBlock a;
    if (blocks_.hoisted) a = fetch(SlotA, row_block, 0);
    const Range columns = column_blocks(at[1]);
    code_.loop("column_block", columns.count, [&](const Expr& i) {
      const Expr column_block = columns.begin + i;
      const PointBlock c{blocks_.layouts[SlotC],
                         code_.local("points_c", blocks_.layouts[SlotC].floats()),
                         row_range(row_block), range("column", blocks_.columns, column_block)};
      // With open sizes, there may be fewer blocks than tasks to share them.
      if (!depth_.constant())
        code_.when(ir::equal(first, end), [&] { emit_fill(code_, c.pointer, c.layout.floats()); });
      code_.loop("depth_block", first, end, 1, [&](const Expr& k) {
        if (!blocks_.hoisted) a = fetch(SlotA, row_block, k);
        const PointBlock b = fetch(SlotB, column_block, k);
        PrefetchQueue queue{code_, prefetch_bytes_, conv_.tensors_[SlotA].open.has_value()};
        if (prefetch_bytes_ > 0) {
          const Expr last = ir::equal(k + 1, end);
          code_.when(last, [&] {
            prefetch_block_of(code_, queue, result, target, with_planes(SlotC, c));
          });
          prefetch_next(queue, task, columns, i, k, last);
        }
        code_.outlined("multiply_points", [&] { multiply(a, b, c, ir::less(first, k), queue); });
      });
      emit_inverse_transform(code_, result, target, with_planes(SlotC, c), epilogue,
                             guard(first, end));
    });
  }

  /// The outlier guard for a task that sums the depth blocks from `first` up to `end`.
  OutlierGuard guard(const Expr& first, const Expr& end) {
    const TiledImage& a = conv_.tensors_[SlotA];
    const TiledImage& b = conv_.tensors_[SlotB];
    const BlockedExtent& depth = blocks_.depth;
    const analysis::WindowAxis& planes = conv_.planes_;
    const std::int64_t taps = conv_.weight_gradient_ ? 1 : planes.taps;
    const double ratio = guard_ratio(taps * depth.size * depth.scale + depth.blocks());
    if (!conv_.weight_gradient_) {
      return guard_convolution(code_, a, b, planes, conv_.input_gradient_, ratio);
    }
    const Expr begin = first * depth.size;
    const Range bands{begin, ir::min(end * depth.size, depth_) - begin};
    const bool swap = conv_.swap_;
    return guard_weight_gradient(code_, swap ? a : b, swap ? b : a, !swap, planes, bands,
                                 blocks_.slab_bands, ratio);
  }

  /// Queues what the next product will transform. A task's last product is followed by the next
  /// task's first.
  void prefetch_next(PrefetchQueue& queue, const Expr& task, const Range& columns,
                     const Expr& column, const Expr& k, const Expr& last) {
    const Expr turn = code_.let("turn", task * columns.count + column + last);
    code_.when(ir::less(turn, size_of(grid()) * columns.count), [&] {
      std::vector<Expr> turns = grid();
      turns.push_back(columns.count);
      const std::vector<Expr> next = open_unflatten(code_, turn, turns, "next");
      const Expr deep =
          code_.let("next_depth", ir::select(last, first_depth_block(next[0]), k + 1));
      for (const TensorSlot operand : {SlotA, SlotB}) {
        if (whole(operand)) continue;
        code_.when(operand == SlotA && blocks_.hoisted ? ir::equal(next[3], 0) : Expr{1}, [&] {
          const PointBlock block = block_of(
              operand, operand == SlotA ? next[2] : column_blocks(next[1]).begin + next[3], deep);
          const TiledImage& tiled = conv_.tensors_.at(operand);
          prefetch_block_of(code_, queue, tiled, code_.argument(tiled.id),
                            with_planes(operand, block));
        });
      }
    });
  }

  void multiply(const PointBlock& a, const PointBlock& b, const PointBlock& c, const Expr& adding,
                PrefetchQueue& queue) {
    const std::int64_t lanes = code_.lanes();
    const BlockedExtent& rows = blocks_.rows;
    const BlockedExtent& columns = blocks_.columns;
    const Expr vectors = code_.let("vectors", (c.channels.count + (lanes - 1)) / lanes);
    const Dims vector_counts{ceil_div(columns.size, lanes), ceil_div(columns.last(), lanes)};
    const Dims row_counts = open_tiles_ ? consecutive_values(1, blocks_.tile_rows)
                                        : Dims{rows.size * rows.scale, rows.last() * rows.scale};
    const Expr row_tiles =
        open_tiles_ ? code_.let("row_tile_count", block_count(c.bands.count, blocks_.tile_rows))
                    : ceil_div(c.layout.tiles, blocks_.tile_rows);
    const std::int64_t row_stride = conv_.weight_gradient_ ? 1 : a.layout.group;
    const Expr steps = code_.let("steps", b.bands.count * blocks_.depth.scale);
    std::vector<DepthLoop> depth{
        {steps, conv_.weight_gradient_ ? a.layout.group : 1, b.layout.group}};
    // A tap along the depth is a product of its own in a weight gradient, and otherwise more terms.
    const std::int64_t taps = conv_.planes_.taps;
    if (!conv_.weight_gradient_ && taps > 1)
      depth.insert(depth.begin(), {taps, tap_floats(SlotA), tap_floats(SlotB)});
    const Expr tiles = (c.bands.count * rows.scale + (blocks_.tile_rows - 1)) / blocks_.tile_rows *
                       ((vectors + (blocks_.tile_vectors - 1)) / blocks_.tile_vectors);
    queue.close(tiles * steps * (a.layout.points * taps),
                ceil_div(c.layout.tiles, blocks_.tile_rows) * b.layout.groups * b.layout.tiles *
                    a.layout.points);

    const auto product = [&](const Expr& point, const Expr& tap) {
      const auto at = [&](const PointBlock& block, TensorSlot slot, const Expr& panel) {
        return block.pointer + point * block.layout.point_floats() +
               panel * block.layout.group_floats() + tap * tap_floats(slot);
      };
      const auto register_tile = [&](const Expr& panel, std::int64_t width, const Expr& row_tile,
                                     std::int64_t height) {
        const Expr row = row_tile * blocks_.tile_rows;
        const Expr a_tile = code_.let("a_tile", at(a, SlotA, 0) + row * row_stride);
        const Expr b_tile = code_.let("b_tile", at(b, SlotB, panel));
        const bool full = width == blocks_.tile_vectors && height == blocks_.tile_rows;
        const Expr use = tap * ceil_div(rows.size, blocks_.tile_rows) + row_tile;
        RegisterTile tile{.depth = depth,
                          .unroll = full ? schedule_.unroll : 1,
                          .lookahead = lookahead(at(a, SlotA, 0), b_tile, panel, use, row_tiles),
                          .queue = &queue};
        for (std::int64_t i = 0; i < height; ++i) tile.rows.push_back(a_tile + i * row_stride);
        for (std::int64_t j = 0; j < width; ++j) tile.columns.push_back(b_tile + j * lanes);
        accumulate_tile(code_, tile, at(c, SlotC, panel) + row * c.layout.group, c.layout.group,
                        adding);
      };
      for_tiles(code_, "column_tile", vectors, vector_counts, blocks_.tile_vectors,
                [&](const Expr& panel, std::int64_t width) {
                  for_tiles(code_, "row_tile", c.bands.count * rows.scale, row_counts,
                            blocks_.tile_rows, [&](const Expr& row_tile, std::int64_t height) {
                              register_tile(panel, width, row_tile, height);
                            });
                });
    };
    code_.loop("point", a.layout.points, [&](const Expr& point) {
      code_.loop("tap", conv_.weight_gradient_ ? taps : 1,
                 [&](const Expr& tap) { product(point, tap); });
    });
  }

  /// The distance in a block of points from one tap along the depth to the next.
  [[nodiscard]] std::int64_t tap_floats(TensorSlot slot) const {
    const PointLayout& layout = blocks_.layouts.at(slot);
    if (slot == conv_.filter_slot()) return layout.group_floats() / conv_.planes_.taps;
    if (slot != conv_.data_slot()) return 0;
    const BlockedExtent& bands = conv_.weight_gradient_ ? blocks_.depth : blocks_.rows;
    return conv_.planes_.dilation * bands.scale * layout.group;
  }

  /// What a register tile should prefetch. Transformed operands are stored in their order of use: B
  /// panel by panel, and A point by point.
  [[nodiscard]] std::vector<Lookahead> lookahead(const Expr& a_point, const Expr& b_panel,
                                                 const Expr& panel, const Expr& row_tile,
                                                 const Expr& actual_row_tiles) const {
    const auto& [a, b, c] = blocks_.layouts;
    const std::int64_t row_tiles = ceil_div(c.tiles, blocks_.tile_rows);
    std::vector<Lookahead> ahead;
    if (schedule_.prefetch_tile != 0 && whole(SlotB)) {
      ahead.push_back(share_of_next(code_, b_panel + b.group_floats(), b.group, b.tiles, row_tile,
                                    actual_row_tiles));
    }
    if (schedule_.prefetch_tile != 0 && whole(SlotA)) {
      const std::int64_t share = ceil_div(a.point_floats(), row_tiles * b.groups * b.tiles);
      ahead.push_back(
          {a_point + a.point_floats() + (panel * row_tiles + row_tile) * (share * b.tiles), share});
    }
    return ahead;
  }

  ir::Builder& code_;
  const Winograd& conv_;
  const ContractionSchedule& schedule_;
  Blocks blocks_;
  std::int64_t prefetch_bytes_;
  Expr row_blocks_;
  Expr column_tasks_;
  Expr depth_;  ///< The extent of `blocks_.depth`, which is open in an open weight gradient.
  Expr depth_blocks_;
  std::optional<Expr> open_tiles_;  ///< With open sizes, the tiles of all images.
  std::array<Expr, 2> storage_;
};

void Winograd::emit(ir::Builder& code, const ContractionSchedule& schedule, const Target& target,
                    const Epilogue& epilogue) const {
  Emitter{code, *this, schedule, target}.emit(epilogue);
}

}  // namespace aoe::compiler::cpu::contraction
