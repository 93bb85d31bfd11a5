#include "compiler/cpu/contraction/winograd/line.h"

#include <algorithm>
#include <vector>

#include "compiler/cpu/band.h"
#include "compiler/cpu/contraction/winograd/check.h"
#include "compiler/cpu/contraction/winograd/guard.h"
#include "compiler/cpu/micro_kernel/costs.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/sizes.h"
#include "compiler/knobs.h"

namespace aoe::compiler::cpu::contraction {

using ir::ceil_div;
using ir::Expr;
using ir::Range;

bool line_winograd_applies(const graph::Subgraph& subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  if (node.op != graph::Opcode::Conv || subgraph.type(node.outputs[0]).rank() != 4) return false;
  const auto is_line = [&](graph::ValueId id) {
    return axis_extent(subgraph, id, 2).is(1) && channels_contiguous(subgraph.type(id));
  };
  const auto of_filter = [&](const auto& entry) { return entry.first.first == node.inputs[1]; };
  const graph::Dims& filter = subgraph.type(node.inputs[1]).shape;
  return filter[2] == 1 && filter[3] >= 3 && node.ints("groups")[0] == 1 &&
         node.ints("stride")[1] == 1 && node.ints("pad")[0] == 0 && is_line(node.inputs[0]) &&
         is_line(subgraph.outputs[0]) && std::ranges::none_of(subgraph.open.slots, of_filter);
}

LineWinograd::LineWinograd(const graph::Subgraph& subgraph, std::int64_t growth)
    : subgraph_(subgraph),
      image_(graph::heavy_node(subgraph)->inputs[0]),
      filter_(graph::heavy_node(subgraph)->inputs[1]),
      result_(subgraph.outputs[0]),
      axis_(analysis::window_axis(subgraph, *graph::heavy_node(subgraph), 1)),
      inputs_(subgraph.type(image_).shape[1]),
      outputs_(subgraph.type(result_).shape[1]),
      pieces_(ceil_div(axis_.taps - 1, kStep)),
      matrices_(winograd_matrices(
          kStep, std::max(axis_.taps - (pieces_ - 1) * kStep, std::min(axis_.taps, kStep)))),
      tiles_(tiles_in(axis_.windows * growth)->integer) {}

Expr LineWinograd::tiles_in(const Expr& length) const {
  const std::int64_t gap = axis_.dilation;
  return length / (gap * kStep) * gap + ir::min(length % (gap * kStep), gap);
}

std::array<std::int64_t, 3> LineWinograd::extents() const {
  return {tiles_, outputs_, pieces_ * inputs_};
}

/// A task transforms a block of one image's tiles, and multiplies it by some blocks of columns.
struct LineWinograd::Blocks {
  std::int64_t tile_rows;
  std::int64_t tile_vectors;
  std::int64_t panel;    ///< The columns of a register tile.
  std::int64_t columns;  ///< In a block.
  std::int64_t halo;     ///< The later tiles that a block reads too.
  std::int64_t pitch;    ///< The floats of a transformed tile, at one point.
  OpenGrid<std::int64_t> grid;

  Blocks(const LineWinograd& conv, const ContractionSchedule& schedule, const Target& target)
      : tile_rows(std::min(schedule.rows, conv.tiles_)),
        tile_vectors(std::min(schedule.vectors, ceil_div(conv.outputs_, target.chip.lanes()))),
        panel(tile_vectors * target.chip.lanes()),
        columns(ir::round_up(
            ceil_div(conv.outputs_, ceil_div(conv.outputs_, schedule.column_block)), panel)),
        halo((conv.pieces_ - 1) * conv.axis_.dilation),
        pitch(ir::round_up(conv.inputs_, target.chip.lanes())) {
    // Rows that are a multiple of a kilobyte apart would share few cache sets.
    if (pitch % 256 == 0) pitch += kLineFloats;
    const std::int64_t column_blocks = ceil_div(conv.outputs_, columns);
    grid = {{ceil_div(conv.tiles_, tile_rows), column_blocks},
            {tile_rows * kStep, columns},
            {ceil_div(schedule.row_block, tile_rows), column_blocks},
            conv.subgraph_.type(conv.result_).shape[0],
            conv.points() * conv.pieces_ * conv.inputs_ * (columns / panel),
            target.threads,
            1,
            true};
  }
};

Estimate LineWinograd::estimate(const ContractionSchedule& schedule, const Target& target) const {
  const Blocks blocks{*this, schedule, target};
  const target::Chip& chip = target.chip;
  const Costs costs = costs_of(chip);
  const auto [row_tasks, column_tasks] = block_counts(blocks.grid);
  const std::int64_t images = blocks.grid.batch;
  const std::int64_t vectors = ceil_div(outputs_, chip.lanes());
  const double products = to_double(images * points());
  const auto bytes = [](std::int64_t floats) { return to_double(floats) * kFloatBytes; };

  Estimate total{.tasks = images * row_tasks * column_tasks};
  total.multiply = products * to_double(pieces_ * inputs_) *
                   grid_cycles(chip, tiles_, vectors, blocks.tile_rows, blocks.tile_vectors);
  total.overhead =
      products * ((costs.tile + costs.run * to_double(pieces_)) *
                      to_double(blocks.grid.tiles[0] * ceil_div(vectors, blocks.tile_vectors)) +
                  costs.point_result * to_double(tiles_ * vectors));
  const std::int64_t transformed = (tiles_ + row_tasks * blocks.halo) * column_tasks;
  total.move = products * to_double(3 * transformed * ceil_div(inputs_, chip.lanes()) +
                                    4 * tiles_ * (vectors + blocks.grid.tiles[1]));
  total.memory = bytes(images * tiles_ * kStep * inputs_) / costs.first_read +
                 bytes(images * tiles_ * kStep * outputs_) / costs.write;

  const std::int64_t weights = points() * pieces_ * inputs_ * vectors * chip.lanes();
  const double l2 = to_double(chip.l2_bytes);
  const bool cached = bytes(weights) < 0.5 * l2;
  total.memory += 0.5 * bytes(weights) / costs.points_read +
                  bytes(weights) * to_double(images * row_tasks - 1) / (cached ? 64 : costs.reread);
  if (subgraph_.values[filter_].role != graph::Role::Constant) {
    total.move += 3 * to_double(weights);
    ++total.stages;
  }

  const std::int64_t rows = ceil_div(blocks.grid.tiles[0], row_tasks) * blocks.tile_rows;
  const std::int64_t scratch =
      points() * ((rows + blocks.halo) * blocks.pitch + rows * blocks.columns);
  // The image and the result pass through L2 too.
  const double resident = bytes(scratch + rows * kStep * (inputs_ + blocks.columns)) +
                          (cached ? bytes(weights) : 0.1 * l2);
  total.l1_share = bytes(pieces_ * inputs_ * blocks.panel) / to_double(chip.l1_bytes);
  total.l2_share = resident / l2;
  total.memory +=
      costs.spill * std::max(0.0, resident - 0.6 * l2) * to_double(total.tasks) / costs.first_read;
  total.scratch_floats = weights + scratch * target.threads;
  return total;
}

class LineWinograd::Emitter {
 public:
  Emitter(ir::Builder& code, const LineWinograd& conv, const ContractionSchedule& schedule,
          const Target& target, const Epilogue& epilogue)
      : code_(code),
        conv_(conv),
        schedule_(schedule),
        epilogue_(epilogue),
        blocks_(conv, schedule, target) {}

  void emit() {
    transform_filter();
    const OpenGrid<std::int64_t>& typical = blocks_.grid;
    const Expr images = extent(conv_.result_, 0);
    const Expr tiles = code_.derived("line_tiles", conv_.tiles_in(extent(conv_.result_, 3)));
    const Expr row_tiles = block_count(tiles, blocks_.tile_rows);
    const std::array<Expr, 2> counts = block_counts(code_, {{row_tiles, typical.tiles[1]},
                                                            typical.tile_sizes,
                                                            typical.capacities,
                                                            images,
                                                            typical.steps,
                                                            typical.threads,
                                                            typical.tasks_per_thread,
                                                            typical.stretches_rows});
    const std::vector grid{images, counts[1], counts[0]};
    code_.stage("multiply", size_of(grid), [&](const Expr& task) {
      const std::vector<Expr> at = open_unflatten(code_, task, grid, "block");
      const Range rows = share_of(code_, "row_tile", at[2], counts[0], row_tiles, 0);
      const Range columns = share_of(code_, "column_blocks", at[1], counts[1], typical.tiles[1], 0);
      number_ = at[0];
      tiles_.begin = code_.let("first_tile", rows.begin * blocks_.tile_rows);
      tiles_.count =
          code_.let("tiles", ir::min(rows.count * blocks_.tile_rows, tiles - tiles_.begin));
      a_ = code_.local("points_a", a_layout_.floats());
      c_ = code_.local("points_c", c_layout_.floats());
      code_.outlined("spread", [&] { transform_image(); });
      code_.loop("column_block", columns.count, [&](const Expr& i) {
        const Range channels =
            code_.block("column", columns.begin + i, blocks_.columns, conv_.outputs_);
        code_.outlined("multiply_points", [&] { multiply(channels); });
        code_.outlined("gather_points", [&] { transform_back(channels); });
      });
    });
  }

 private:
  [[nodiscard]] Expr extent(graph::ValueId id, std::size_t axis) const {
    return axis_extent(conv_.subgraph_, id, axis);
  }
  [[nodiscard]] Expr stride(graph::ValueId id, std::size_t axis) const {
    return axis_stride(conv_.subgraph_, id, axis);
  }
  /// The address of a pixel in the task's image, or in its result.
  [[nodiscard]] Expr pixel(graph::ValueId id, const Expr& column) const {
    return code_.argument(id) + number_ * stride(id, 0) + column * stride(id, 3);
  }
  [[nodiscard]] Expr first_column(const Expr& tile) const {
    return tile / gap_ * (gap_ * kStep) + tile % gap_;
  }
  /// The weights of `active` output channels.
  [[nodiscard]] Expr load_filter(const Expr& output, const Expr& active, const Expr& input,
                                 const Expr& tap) const {
    const graph::ValueId id = conv_.filter_;
    return code_.load(
        code_.argument(id) + output * stride(id, 0) + input * stride(id, 1) + tap * stride(id, 3),
        active, stride(id, 0));
  }

  /// Adds a stage that stores the filter as [panel][point][piece][input channel][output channel].
  void transform_filter() {
    const std::int64_t floats =
        ceil_div(conv_.outputs_, blocks_.panel) * conv_.points() * panel_floats_;
    const bool constant = conv_.subgraph_.values[conv_.filter_].role == graph::Role::Constant;
    b_ = constant ? code_.prepared("points_b", floats) : code_.shared("points_b", floats);
    const auto transform_vector = [&](const Expr& vector) {
      const Expr output = code_.let("channel", vector * lanes_);
      const Expr active = active_channels(code_, output, conv_.outputs_);
      const Expr target =
          code_.let("target", b_ + output / blocks_.panel * (conv_.points() * panel_floats_) +
                                  output % blocks_.panel);
      code_.loop("k", conv_.pieces_ * conv_.inputs_, [&](const Expr& k) {
        const Expr first = code_.let("first_tap", k / conv_.inputs_ * kStep);
        std::vector<Expr> taps;
        for (std::int64_t i = 0; i < std::ssize(conv_.matrices_.filter[0]); ++i) {
          const Expr present = i < kStep ? ir::less(first + i, conv_.axis_.taps)
                                         : ir::equal(first + i + 1, conv_.axis_.taps);
          taps.push_back(code_.let(
              "w", ir::select(present, load_filter(output, active, k % conv_.inputs_, first + i),
                              code_.splat(0))));
        }
        std::int64_t point = 0;
        for (const Expr& value : to_points(code_, conv_.matrices_.filter, taps))
          code_.store(target + k * blocks_.panel + point++ * panel_floats_, value);
      });
    };
    code_.stage("transform_b", ceil_div(conv_.outputs_, lanes_), transform_vector, constant);
  }

  void transform_image() {
    const graph::ValueId id = conv_.image_;
    code_.loop("tile", tiles_.count + blocks_.halo, [&](const Expr& tile) {
      const Expr start = code_.let("start", first_column(tiles_.begin + tile) - conv_.axis_.pad);
      const Expr source = code_.let("source", pixel(id, start));
      const Expr target = code_.let("target", a_ + tile * blocks_.pitch);
      const auto transform = [&](bool whole) {
        code_.loop("c", 0, conv_.inputs_, lanes_, [&](const Expr& c) {
          const Expr active = active_channels(code_, c, conv_.inputs_);
          std::vector<Expr> line;
          for (std::int64_t i = 0; i < conv_.points(); ++i) {
            const Expr present = whole ? 1 : ir::inside(start + i * gap_, extent(id, 3));
            const Expr value = code_.load(source + c + i * gap_ * stride(id, 3), active);
            line.push_back(code_.let("x", ir::select(present, value, code_.splat(0))));
          }
          std::int64_t point = 0;
          for (const Expr& value : to_points(code_, conv_.matrices_.data, line))
            code_.store(target + c + point++ * a_layout_.point_floats(), value);
        });
      };
      code_.when(
          ir::both(ir::less_equal(0, start),
                   ir::less(start + (conv_.points() - 1) * gap_, extent(id, 3))),
          [&] { transform(true); }, [&] { transform(false); });
    });
  }

  /// Prefetches a register tile's share of the block's results, of the epilogue's operands, and of
  /// the next block's image. The transforms have too little arithmetic to hide their own misses.
  void prefetch_pixels(const Expr& row, const Expr& point, const Expr& panel) {
    const std::int64_t share = ceil_div(blocks_.tile_rows * kStep, conv_.points());
    const Expr column = code_.let("ahead", (tiles_.begin + row) * kStep + point * share);
    const auto prefetch = [&](const Expr& first, const Expr& step, std::int64_t floats) {
      const Expr corner = code_.let("corner", first);
      for (std::int64_t i = 0; i < share; ++i) {
        for (std::int64_t at = 0; at < floats; at += kLineFloats)
          code_.prefetch(corner + i * step + at);
      }
    };
    const Expr channel = panel * blocks_.panel;
    prefetch(pixel(conv_.result_, column) + channel, stride(conv_.result_, 3), blocks_.panel);
    for (std::size_t i = 0; i < epilogue_.tensors().size(); ++i) {
      const std::vector<Expr>& strides = epilogue_.open_strides()[i];
      if (!strides[1].is(1) || strides[3].is(0)) continue;
      prefetch(code_.argument(epilogue_.tensors()[i]) + number_ * strides[0] + column * strides[3] +
                   channel,
               strides[3], blocks_.panel);
    }
    const std::int64_t inputs = std::min(
        ceil_div(conv_.inputs_, ceil_div(conv_.outputs_, blocks_.panel)), 2 * blocks_.panel);
    const Expr next = column + tiles_.count * kStep + (conv_.axis_.reach() - conv_.axis_.pad);
    prefetch(pixel(conv_.image_, next) + panel * inputs, stride(conv_.image_, 3), inputs);
  }

  void multiply_tile(const Expr& panel, const Expr& point, const Expr& row_tile,
                     std::int64_t height, std::int64_t width) {
    const Expr row = code_.let("row", row_tile * blocks_.tile_rows);
    const Expr a = code_.let("a_tile", a_ + point * a_layout_.point_floats() + row * blocks_.pitch);
    const Expr b = code_.let("b_tile", b_ + (panel * conv_.points() + point) * panel_floats_);
    const bool full = height == blocks_.tile_rows && width == blocks_.tile_vectors;
    RegisterTile tile{
        .depth = {{conv_.pieces_, gap_ * blocks_.pitch, conv_.inputs_ * blocks_.panel},
                  {conv_.inputs_, 1, blocks_.panel}},
        .unroll = full ? schedule_.unroll : 1};
    for (std::int64_t i = 0; i < height; ++i) tile.rows.push_back(a + i * blocks_.pitch);
    for (std::int64_t j = 0; j < width; ++j) tile.columns.push_back(b + j * lanes_);
    if (schedule_.prefetch_tile != 0) {
      tile.lookahead = {share_of_next(code_, b + panel_floats_, blocks_.panel,
                                      conv_.pieces_ * conv_.inputs_, row_tile,
                                      block_count(tiles_.count, blocks_.tile_rows))};
    }
    if (schedule_.prefetch_block != 0) prefetch_pixels(row, point, panel);
    const Expr column = panel % (blocks_.columns / blocks_.panel) * blocks_.panel;
    accumulate_tile(code_, tile,
                    c_ + point * c_layout_.point_floats() + c_layout_.place(row, column),
                    blocks_.columns, 0);
  }

  void multiply(const Range& channels) {
    const graph::Dims vector_counts{ceil_div(std::min(blocks_.columns, conv_.outputs_), lanes_),
                                    ceil_div((conv_.outputs_ - 1) % blocks_.columns + 1, lanes_)};
    const graph::Dims row_counts =
        extent(conv_.result_, 3).constant()
            ? graph::Dims{blocks_.tile_rows,
                          conv_.tiles_in(conv_.axis_.windows)->integer % blocks_.tile_rows}
            : consecutive_values(1, blocks_.tile_rows);
    const auto multiply_panel = [&](const Expr& index, std::int64_t width) {
      const Expr panel = code_.let("panel", channels.begin / blocks_.panel + index);
      code_.loop("point", conv_.points(), [&](const Expr& point) {
        for_tiles(code_, "row_tile", tiles_.count, row_counts, blocks_.tile_rows,
                  [&](const Expr& row_tile, std::int64_t height) {
                    multiply_tile(panel, point, row_tile, height, width);
                  });
      });
    };
    for_tiles(code_, "column_tile", block_count(channels.count, lanes_), vector_counts,
              blocks_.tile_vectors, multiply_panel);
  }

  /// Calls `body(first channel, active lanes)` for each vector of a block of columns.
  void each_vector(const Range& channels,
                   const std::function<void(const Expr&, const Expr&)>& body) {
    code_.loop("c", channels.begin, channels.begin + channels.count, lanes_,
               [&](const Expr& c) { body(c, active_channels(code_, c, conv_.outputs_)); });
  }

  void store_result(const Expr& column, const Expr& channel, const Expr& active, const Expr& sum) {
    const std::array<Expr, 4> position{number_, channel, 0, column};
    code_.store(pixel(conv_.result_, column) + channel,
                epilogue_.apply(code_, sum, position, 1, active), active);
  }

  /// The outlier check covers all the block's channels at once.
  void transform_back(const Range& channels) {
    OutlierCheck check{code_, 1, guard_ratio(conv_.pieces_ * conv_.inputs_), false};
    code_.loop("tile", tiles_.count, [&](const Expr& tile) {
      const Expr start = code_.let("start", first_column(tiles_.begin + tile));
      const Expr source = code_.let("source", c_ + tile * blocks_.columns - channels.begin);
      const Expr largest = code_.var("largest", code_.splat(0));
      std::array<Expr, kStep> sizes;
      for (Expr& size : sizes) size = code_.var("size", code_.splat(0));
      const auto present = [&](std::int64_t i) {
        return i == 0 ? 1 : ir::less(start + i * gap_, extent(conv_.result_, 3));
      };
      each_vector(channels, [&](const Expr& c, const Expr& active) {
        std::vector<Expr> line;
        for (std::int64_t point = 0; point < conv_.points(); ++point)
          line.push_back(code_.let("y", code_.load(source + c + point * c_layout_.point_floats())));
        check.add_points(largest, line);
        const std::vector<Expr> sums = from_points(code_, conv_.matrices_.result, line);
        for (std::int64_t i = 0; i < kStep; ++i) {
          const Expr sum = code_.let("value", sums[i]);
          check.add_points(sizes.at(i), {sum});
          code_.when(present(i), [&] { store_result(start + i * gap_, c, active, sum); });
        }
      });
      check.set_limits(0, largest);
      const Expr limit = check.limit(0);
      for (std::int64_t i = 0; i < kStep; ++i) {
        code_.when(ir::both(present(i), check.too_small(0, limit, sizes.at(i))),
                   [&] { check.mark_failed(0); });
      }
      code_.when(check.has_failed(0), [&] {
        code_.outlined("recompute_directly", [&] { recompute(start, channels); });
      });
    });
  }

  void recompute(const Expr& start, const Range& channels) {
    const graph::ValueId id = conv_.image_;
    const Expr results = code_.local("direct_results", kStep * lanes_);
    each_vector(channels, [&](const Expr& output, const Expr& active) {
      std::array<Expr, kStep> sums;
      for (Expr& sum : sums) sum = code_.var("sum", code_.splat(0));
      code_.loop("tap", conv_.axis_.taps, [&](const Expr& tap) {
        code_.loop("k", conv_.inputs_, [&](const Expr& k) {
          const Expr weight = code_.let("weight", load_filter(output, active, k, tap));
          for (std::int64_t i = 0; i < kStep; ++i) {
            const Expr column = start + (tap + i) * gap_ - conv_.axis_.pad;
            code_.when(ir::inside(column, extent(id, 3)), [&] {
              code_.assign(sums.at(i),
                           sums.at(i) + weight * code_.load(pixel(id, column) + k, lanes_, 0));
            });
          }
        });
      });
      for (std::int64_t i = 0; i < kStep; ++i) code_.store(results + i * lanes_, sums.at(i));
      code_.loop("i", kStep, [&](const Expr& i) {
        code_.when(ir::less(start + i * gap_, extent(conv_.result_, 3)), [&] {
          store_result(start + i * gap_, output, active, code_.load(results + i * lanes_));
        });
      });
    });
  }

  ir::Builder& code_;
  const LineWinograd& conv_;
  const ContractionSchedule& schedule_;
  const Epilogue& epilogue_;
  Blocks blocks_;
  std::int64_t lanes_ = code_.lanes();
  std::int64_t gap_ = conv_.axis_.dilation;
  /// The weights of one panel at one point.
  std::int64_t panel_floats_ = conv_.pieces_ * conv_.inputs_ * blocks_.panel;
  std::int64_t most_rows_ = most_tiles(blocks_.grid.capacities[0], true) * blocks_.tile_rows;
  PointLayout a_layout_{conv_.points(), 1, most_rows_ + blocks_.halo, blocks_.pitch};
  PointLayout c_layout_{conv_.points(), 1, most_rows_, blocks_.columns};
  Expr a_, b_, c_;
  Expr number_;  ///< The task's image.
  Range tiles_;  ///< The task's tiles.
};

void LineWinograd::emit(ir::Builder& code, const ContractionSchedule& schedule,
                        const Target& target, const Epilogue& epilogue) const {
  Emitter{code, *this, schedule, target, epilogue}.emit();
}

}  // namespace aoe::compiler::cpu::contraction
