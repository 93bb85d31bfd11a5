#include "compiler/cpu/contraction/weight_gradient/by_taps.h"

#include <algorithm>
#include <array>

#include "compiler/analysis/index_map.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/copy_stages.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using graph::Dims;
using ir::Expr;
using ir::Range;

class TapProducts {
 public:
  TapProducts(ir::Builder& code, const graph::Subgraph& subgraph,
              const ContractionSchedule& schedule)
      : code_(code),
        subgraph_(subgraph),
        schedule_(schedule),
        conv_(subgraph),
        depthwise_(conv_.group_inputs == 1 && conv_.group_outputs == 1),
        column_side_(schedule.swap != 0 || depthwise_ ? 0 : 1),
        channels_{conv_.group_outputs, conv_.group_inputs},
        rows_(channels_.at(1 - column_side_)),
        columns_(depthwise_ ? conv_.groups : channels_.at(column_side_)),
        images_{image(0), image(1)} {
    const Dims& shape = subgraph.type(subgraph.outputs[0]).shape;
    taps_.assign(shape.begin() + 2, shape.end());
    std::vector<std::size_t> order;
    for (std::size_t axis = 2; axis < shape.size(); ++axis) order.push_back(axis);
    order.insert(order.end(), {1 - column_side_, column_side_});
    sums_type_ = dense_type(shape, order);
  }

  void emit() {
    const std::int64_t floats = sums_type_.elements();
    const Expr sums = code_.shared("partial_sums", schedule_.split * floats);
    const std::int64_t row_block = ir::round_up(schedule_.row_block, schedule_.rows);
    const std::int64_t column_block =
        ir::round_up(schedule_.column_block, schedule_.vectors * code_.lanes());
    const Dims grid{schedule_.split, depthwise_ ? 1 : conv_.groups, ir::ceil_div(rows_, row_block),
                    ir::ceil_div(columns_, column_block)};
    code_.stage("multiply", product_of(grid), [&](const Expr& task) {
      const std::vector<Expr> at = code_.unflatten(task, grid, "block");
      row_range_ = code_.block("row", at[2], row_block, rows_);
      column_range_ = code_.block("column", at[3], column_block, columns_);
      const Expr corner = code_.let(
          "corner", sums + at[0] * floats + at[1] * (channels_[0] * sums_type_.strides[0]) +
                        row_range_.begin * row_stride() + column_range_.begin);
      code_.loop("tap", product_of(taps_), [&](const Expr& tap) {
        code_.loop("row", row_range_.count, [&](const Expr& row) {
          emit_fill(code_, corner + tap * tap_floats() + row * row_stride(), column_range_.count);
        });
      });
      each_depth_block(at[0], [&](const std::vector<Range>& box) {
        code_.loop("tap", product_of(taps_), [&](const Expr& tap) {
          multiply_tap(box, at[1], code_.unflatten(tap, taps_, "tap"), corner + tap * tap_floats());
        });
      });
    });
    const graph::ValueId result = subgraph_.outputs[0];
    combine_stages(code_, {code_.argument(result), subgraph_.type(result)}, {sums, sums_type_},
                   schedule_.split);
  }

 private:
  struct Image {
    Expr pointer;
    std::vector<Expr> extents;
    std::vector<Expr> strides;
    std::int64_t channel_stride = 1;
  };

  /// The gradient, or the data. A planar one of fixed size is first transposed.
  Image image(std::size_t operand) {
    const graph::ValueId id = graph::heavy_node(subgraph_)->inputs[operand];
    const graph::TensorType& type = subgraph_.type(id);
    Image seen{.pointer = code_.argument(id), .channel_stride = type.strides[1]};
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      seen.extents.push_back(axis_extent(subgraph_, id, axis));
      seen.strides.push_back(axis_stride(subgraph_, id, axis));
    }
    if (type.strides[1] <= 1 || !subgraph_.open.empty()) return seen;
    const Tensor copy{code_.shared("transposed", type.elements()), with_innermost(type, 1)};
    relayout_stage(code_, "relayout", copy, {seen.pointer, type}, Dims(type.rank()));
    return {copy.pointer, seen.extents, {copy.type.strides.begin(), copy.type.strides.end()}};
  }

  [[nodiscard]] std::int64_t row_stride() const { return sums_type_.strides[1 - column_side_]; }
  [[nodiscard]] std::int64_t tap_floats() const {
    return sums_type_.shape[0] * sums_type_.shape[1];
  }

  /// Cuts a part of the windows into boxes of about `depth_block`. A box has a range for the batch
  /// and for each spatial axis, and only the last two have more than one index.
  void each_depth_block(const Expr& part,
                        const std::function<void(const std::vector<Range>&)>& body) {
    std::vector<Expr> extents = images_[0].extents;
    extents.erase(extents.begin() + 1);
    std::vector<Expr> sizes(extents.size(), 1);
    sizes.back() = schedule_.depth_block;
    *(sizes.end() - 2) = code_.derived("lines", ir::max(schedule_.depth_block / extents.back(), 1));
    std::vector<Expr> grid;
    for (std::size_t i = 0; i < extents.size(); ++i)
      grid.push_back(code_.derived("boxes", block_count(extents[i], sizes[i])));
    const Range own =
        share_of(code_, "box", part, schedule_.split, derived_volume(code_, grid), kUnbounded);
    code_.loop("box", own.begin, own.begin + own.count, 1, [&](const Expr& number) {
      const std::vector<Expr> at = open_unflatten(code_, number, grid, "box");
      std::vector<Range> box;
      for (std::size_t i = 0; i < at.size(); ++i) {
        const Expr begin = code_.let("begin", at[i] * sizes[i]);
        box.push_back({begin, code_.let("count", ir::min(extents[i] - begin, sizes[i]))});
      }
      body(box);
    });
  }

  void multiply_tap(const std::vector<Range>& box, const Expr& group, const std::vector<Expr>& tap,
                    const Expr& sums) {
    std::array<Expr, 2> pointers;
    for (const std::size_t side : {0, 1}) {
      const Image& own = images_.at(side);
      const bool has_columns = side == column_side_ || depthwise_;
      const Expr channel =
          group * channels_.at(side) + (has_columns ? column_range_ : row_range_).begin;
      pointers.at(side) =
          own.pointer + box[0].begin * own.strides[0] + channel * own.channel_stride;
    }
    std::vector<DepthLoop> depth;
    Expr occupied = 1;
    for (std::size_t d = 0; d < conv_.axes.size(); ++d) {
      const analysis::WindowAxis& axis = conv_.axes[d];
      const Range& windows = box[1 + d];
      const Expr shift = code_.let("shift", tap[d] * axis.dilation - axis.pad);
      const auto windows_before = [&](const Expr& pixel) {
        return ir::max(pixel - shift + (axis.stride - 1), 0) / axis.stride;
      };
      const Expr first = code_.let("first", ir::max(windows.begin, windows_before(0)));
      const Expr end =
          ir::min(windows.begin + windows.count, windows_before(images_[1].extents[2 + d]));
      const Expr count = code_.let("count", end - first);
      occupied = ir::both(occupied, ir::less(0, count));
      const std::array steps{images_[0].strides[2 + d], images_[1].strides[2 + d] * axis.stride};
      pointers[0] = pointers[0] + first * steps[0];
      pointers[1] = pointers[1] + first * steps[1] + shift * images_[1].strides[2 + d];
      if (d + 2 >= conv_.axes.size())
        depth.push_back({count, steps.at(1 - column_side_), steps.at(column_side_)});
    }
    code_.when(occupied, [&] {
      const Expr a = code_.let("a", pointers.at(1 - column_side_));
      const Expr b = code_.let("b", pointers.at(column_side_));
      const Expr c = code_.let("c", sums);
      code_.outlined("multiply_block", [&] { multiply_block(a, b, c, depth); });
    });
  }

  void multiply_block(const Expr& a, const Expr& b, const Expr& c,
                      const std::vector<DepthLoop>& depth) {
    const std::int64_t lanes = code_.lanes();
    const std::int64_t a_stride = images_.at(1 - column_side_).channel_stride;
    const std::int64_t b_stride = images_.at(column_side_).channel_stride;
    const auto counts = [](const Range& range, std::int64_t extent, std::int64_t unit) {
      return Dims{ir::ceil_div(range.max_count, unit),
                  ir::ceil_div((extent - 1) % range.max_count + 1, unit)};
    };
    const auto multiply_panel = [&](const Expr& panel, std::int64_t width) {
      const Expr column = code_.let("column", panel * (schedule_.vectors * lanes));
      RegisterTile tile{.lane_stride = b_stride, .depth = depth, .unroll = schedule_.unroll};
      const Expr b_tile = code_.let("b_tile", b + column * b_stride);
      for (std::int64_t j = 0; j < width; ++j) {
        const bool whole = columns_ % lanes == 0 || j + 1 < width;
        tile.columns.push_back(b_tile + j * lanes * b_stride);
        tile.active.push_back(
            whole ? Expr{lanes}
                  : code_.let("active", ir::min(column_range_.count - column - j * lanes, lanes)));
      }
      if (depthwise_)
        return add_sums(c + column, {multiply_lanes(a + column * a_stride, a_stride, tile)}, tile);
      for_tiles(code_, "row_tile", row_range_.count, counts(row_range_, rows_, 1), schedule_.rows,
                [&](const Expr& row_tile, std::int64_t height) {
                  const Expr row = row_tile * schedule_.rows;
                  const Expr a_tile = code_.let("a_tile", a + row * a_stride);
                  tile.rows.clear();
                  for (std::int64_t i = 0; i < height; ++i)
                    tile.rows.push_back(a_tile + i * a_stride);
                  add_sums(c + row * row_stride() + column, emit_tile(code_, tile), tile);
                });
    };
    for_tiles(code_, "column_tile", code_.let("vectors", block_count(column_range_.count, lanes)),
              counts(column_range_, columns_, lanes), schedule_.vectors, multiply_panel);
  }

  /// Multiplies each lane of the tile's columns by the same lane at `a`.
  std::vector<Expr> multiply_lanes(const Expr& a, std::int64_t a_stride, const RegisterTile& tile) {
    std::vector<Expr> sums(tile.columns.size());
    for (Expr& sum : sums) sum = code_.var("sum", code_.splat(0));
    const DepthLoop& lines = tile.depth[0];
    const DepthLoop& pixels = tile.depth[1];
    code_.loop("h", lines.count, [&](const Expr& h) {
      code_.loop("w", pixels.count, [&](const Expr& w) {
        const Expr in_a = code_.let("in_a", h * lines.a_stride + w * pixels.a_stride);
        const Expr in_b = code_.let("in_b", h * lines.b_stride + w * pixels.b_stride);
        for (std::int64_t j = 0; j < std::ssize(sums); ++j) {
          const Expr left =
              code_.load(a + in_a + j * code_.lanes() * a_stride, tile.active[j], a_stride);
          code_.assign(sums[j], sums[j] + left * code_.load(tile.columns[j] + in_b, tile.active[j],
                                                            tile.lane_stride));
        }
      });
    });
    return sums;
  }

  void add_sums(const Expr& corner, const Sums& sums, const RegisterTile& tile) {
    const Expr c_tile = code_.let("c_tile", corner);
    for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
      for (std::int64_t j = 0; j < std::ssize(sums[i]); ++j) {
        const Expr at = c_tile + (i * row_stride() + j * code_.lanes());
        code_.store(at, code_.load(at, tile.active[j]) + sums[i][j], tile.active[j]);
      }
    }
  }

  ir::Builder& code_;
  const graph::Subgraph& subgraph_;
  const ContractionSchedule& schedule_;
  analysis::Convolution conv_;
  bool depthwise_;
  /// The operand whose channels are the product's columns, which is also their axis in the result.
  std::size_t column_side_;
  std::array<std::int64_t, 2> channels_;  ///< Those of one group, in each operand.
  std::int64_t rows_;
  std::int64_t columns_;
  std::array<Image, 2> images_;
  Dims taps_;
  graph::TensorType sums_type_;  ///< The result as [tap][row][column].
  Range row_range_;
  Range column_range_;
};

}  // namespace

void emit_by_taps(ir::Builder& code, const graph::Subgraph& subgraph,
                  const ContractionSchedule& schedule) {
  TapProducts{code, subgraph, schedule}.emit();
}

}  // namespace aoe::compiler::cpu::contraction
