// The stages and loops of `Winograd`.
#include <algorithm>
#include <utility>

#include "compiler/cpu/contraction/winograd/blocks.h"
#include "compiler/cpu/contraction/winograd/data_outliers.h"
#include "compiler/cpu/contraction/winograd/guard.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/sizes.h"
#include "compiler/knobs.h"

namespace aoe::compiler::cpu::contraction {

using graph::Dims;
using ir::ceil_div;
using ir::Expr;
using ir::Range;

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
    const std::int64_t enough_tasks = std::max<std::int64_t>(16, 2 * code_.threads());
    const PointLayout& layout = blocks_.layouts.at(operand);
    const std::int64_t count = blocks_.across(operand).blocks() * blocks_.depth.blocks();
    const Expr across = operand == SlotA ? row_blocks_ : blocks_.columns.blocks();
    const bool constant = conv_.constant_.at(operand);
    const std::string name = operand == SlotA ? "points_a" : "points_b";
    storage_.at(operand) = constant ? code_.prepared(name, count * layout.floats())
                                    : code_.shared(name, across * depth_blocks_ * layout.floats());
    // If the blocks are few, tasks split them by channels, in whole cache lines, and then by bands.
    const std::int64_t channels = layout.groups * layout.group;
    const std::int64_t part = ir::round_up(ceil_div(channels, ceil_div(enough_tasks, count)), 16);
    const std::int64_t parts = ceil_div(channels, part);
    const TiledImage& tiled = conv_.tensors_.at(operand);
    const bool has_bands = !tiled.open && !conv_.volume();
    const std::int64_t bands = has_bands ? layout.tiles / tiled.tiles_per_band : 1;
    const std::int64_t slice = ceil_div(bands, ceil_div(code_.threads(), count * parts));
    const std::vector<Expr> grid{across, depth_blocks_, parts, ceil_div(bands, slice)};
    const auto transform_task = [&](const Expr& task) {
      const std::vector<Expr> at = open_unflatten(code_, task, grid, "block");
      PointBlock block = block_of(operand, at[0], at[1]);
      if (slice < bands) {
        const Expr before = code_.let("bands_before", at[3] * slice);
        block.pointer = block.pointer + before * (tiled.tiles_per_band * layout.group);
        block.bands = {block.bands.begin + before,
                       code_.let("bands", ir::min(block.bands.count - before, slice)), slice};
      }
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
      std::optional<DataOutliers> outliers;
      if (conv_.weight_gradient_) {
        const TensorSlot data = conv_.data_slot();
        outliers.emplace(code_, conv_.tensors_.at(data), blocks_.layouts.at(data),
                         data == SlotA ? c.bands : c.channels, data == SlotB);
      }
      code_.loop("depth_block", first, end, 1, [&](const Expr& k) {
        if (!blocks_.hoisted) a = fetch(SlotA, row_block, k);
        const PointBlock b = fetch(SlotB, column_block, k);
        if (outliers) {
          const PointBlock& data = conv_.data_slot() == SlotA ? a : b;
          outliers->add(data.pointer,
                        (data.bands.count + conv_.planes_.reach()) * blocks_.depth.scale);
        }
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
      OutlierGuard guarded = guard(first, end);
      if (outliers) guarded.lanes_with_outliers = outliers->finish();
      emit_inverse_transform(code_, result, target, with_planes(SlotC, c), epilogue, guarded);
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
