// The window family's space. It computes pooling and depthwise convolution, which never mix
// channels.
//
//   layer.h         the operator as a source, a target and two axes
//   axis_tiling.h   along one axis, which source pixels a tile of targets reads
//   tiling.h        the knobs, and the counts that follow from them
//   tasks.h         the bands and tasks at the sizes of a call
//   loops.h         the loops over tasks, bands and tiles
//   pooling.h, depthwise.h   what each operator computes in a tile
#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/cpu/band.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/window/depthwise.h"
#include "compiler/cpu/window/pooling.h"

namespace aoe::compiler::cpu {
namespace window {
namespace {

using search::Knob;
using search::Tiling;
using Field = std::int64_t WindowSchedule::*;

constexpr KnobFields<WindowSchedule, 8> kFields{
    {&WindowSchedule::along_columns, &WindowSchedule::rows, &WindowSchedule::columns,
     &WindowSchedule::band, &WindowSchedule::block, &WindowSchedule::split,
     &WindowSchedule::prefetch, &WindowSchedule::by_pixels}};

constexpr std::int64_t kLongestSide = 8;

double ratio(std::int64_t a, std::int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

class WindowFamily final : public CpuFamily {
 public:
  WindowFamily(WindowLayer layer, Target target)
      : layer_(std::move(layer)),
        target_(std::move(target)),
        suits_columns_(suits_columns(layer_, target_.chip)),
        knobs_(make_knobs()) {}

  [[nodiscard]] std::vector<Knob> knobs() const override { return knobs_; }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<Tiling> starts{kFields.pack(guess(false))};
    if (in_place() && tiles({}).strips > 1) {
      starts.insert(prefers_pixels() ? starts.begin() : starts.end(),
                    kFields.pack(guess_by_pixels()));
    }
    if (!suits_columns_) return starts;
    // Prefer lanes along columns, unless many would be idle: transposing costs more than unaligned
    // loads.
    const bool first =
        lane_use(tiles({.along_columns = 1})) >= (few_taps() ? 0.3 : 1.5) * lane_use(tiles({}));
    starts.insert(first ? starts.begin() : starts.end(), kFields.pack(guess(true)));
    return starts;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    return kFields.pack(repaired(kFields.unpack(tiling)));
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const WindowTiling t = tiles(kFields.unpack(tiling));
    const std::int64_t per_task = ir::ceil_div(t.bands, t.schedule.split);
    return {lane_use(t),
            std::log(static_cast<double>(work(t))),
            ratio(t.loads(), t.size() * t.group()),
            ratio(t.rows.targets(), t.rows.tiles() * t.rows.size()),
            ratio(t.columns.targets(), t.columns.tiles() * t.columns.size()),
            ratio(registers(t), target_.chip.vector_registers()),
            std::log(ratio(strip_bytes(t), target_.chip.l1_bytes)),
            std::log(ratio(strip_bytes(t) * t.schedule.block, target_.chip.l2_bytes)),
            ratio(t.bands, per_task * t.schedule.split) *
                ratio(t.strips, t.blocks() * std::min(t.schedule.block, t.strips)),
            load_balance(t.tasks(), target_.threads),
            std::log(static_cast<double>(t.tasks()))};
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const WindowTiling t = tiles(kFields.unpack(tiling));
    if (layer_.op == graph::Opcode::ConvWeightGrad) {
      emit_weight_gradient(code, layer_, t, target_);
    } else if (layer_.filter) {
      emit_depthwise(code, layer_, t, target_);
    } else {
      emit_pooling(code, layer_, t, target_);
    }
  }

 private:
  [[nodiscard]] WindowTiling tiles(const WindowSchedule& schedule) const {
    return {layer_, schedule, target_.chip};
  }

  [[nodiscard]] const Knob& knob(Field field) const { return knobs_[kFields.index_of(field)]; }

  [[nodiscard]] std::vector<Knob> make_knobs() const {
    const WindowTiling finest = tiles({.along_columns = suits_columns_ ? 1 : 0});
    const std::vector<std::int64_t> sides = consecutive_values(1, kLongestSide);
    return {
        {"lanes", suits_columns_ ? graph::Dims{0, 1} : graph::Dims{0}, {"channels", "columns"}},
        {"rows", sides},
        {"columns", sides},
        {"band", geometric_values(1, finest.rows.tiles())},
        {"block", geometric_values(1, finest.strips)},
        {"split", geometric_values(1, std::min<std::int64_t>(finest.bands, 16 * target_.threads))},
        {"prefetch", {0, 1, 2, 3}, {"no", "source", "target", "both"}},
        {"order", in_place() ? graph::Dims{0, 1} : graph::Dims{0}, {"strips", "pixels"}}};
  }

  /// Whether the kernel is bound by memory, and not by arithmetic.
  [[nodiscard]] bool few_taps() const { return layer_.rows.taps * layer_.columns.taps <= 16; }

  /// Whether lanes can run along channels without transposing.
  [[nodiscard]] bool in_place() const {
    return channels_contiguous(layer_.source.type) && channels_contiguous(layer_.target.type);
  }

  /// The fraction of the lanes that do useful work.
  [[nodiscard]] double lane_use(const WindowTiling& t) const {
    const std::int64_t extent =
        t.schedule.along_columns != 0 ? t.columns.tiles() : layer_.channels();
    return ratio(extent, ir::round_up(extent, t.lanes));
  }

  [[nodiscard]] std::int64_t registers(const WindowTiling& t) const {
    return t.size() * (layer_.indices ? 2 : 1) + (t.holds_filter ? t.group() : 0) + 2;
  }

  /// Whether a tile stays in registers, and its code is short enough to compile quickly.
  [[nodiscard]] bool fits(const WindowTiling& t) const {
    constexpr std::int64_t kMaxOperations = 200;
    const std::int64_t per_tap = layer_.op == graph::Opcode::MaxPool ? 3 : 1;
    const std::int64_t per_target = layer_.epilogue.is_long() ? 20 : 2;
    const std::int64_t copies =
        t.schedule.along_columns != 0
            ? std::min<std::int64_t>(ir::ceil_div(t.columns.tiles(), t.lanes), 3)
            : 1;
    const std::int64_t operations =
        t.schedule.rows * t.schedule.columns * t.group() * per_tap + t.size() * per_target;
    return registers(t) <= target_.chip.vector_registers() && operations * copies <= kMaxOperations;
  }

  /// The bytes of source and target that a strip touches.
  [[nodiscard]] static std::int64_t strip_bytes(const WindowTiling& t) {
    const std::int64_t pixels =
        t.rows.sources() * t.columns.sources() + t.rows.targets() * t.columns.targets();
    return ir::ceil_div(pixels, t.bands_per_image) * t.strip_channels * kFloatBytes;
  }

  [[nodiscard]] WindowSchedule repaired(WindowSchedule schedule) const {
    if (schedule.along_columns != 0) schedule.columns = 1;
    const WindowTiling finest = tiles({});
    const auto fit_side = [&](std::int64_t& side, const AxisTiling& axis) {
      side = axis.step() == 0 ? 1 : std::min(side, axis.tiles());
      // A weight gradient cannot have partial tiles, because their zeros could multiply an
      // infinity.
      while (layer_.op == graph::Opcode::ConvWeightGrad && axis.tiles() % side != 0) --side;
    };
    while (true) {
      fit_side(schedule.rows, finest.rows);
      fit_side(schedule.columns, finest.columns);
      if (schedule.rows * schedule.columns == 1 || fits(tiles(schedule))) break;
      --(schedule.rows >= schedule.columns ? schedule.rows : schedule.columns);
    }
    const auto cover = [&](Field field, std::int64_t extent) {
      schedule.*field = std::min(schedule.*field, at_least(field, extent));
    };
    if (schedule.along_columns != 0 || finest.strips == 1) schedule.by_pixels = 0;
    if (schedule.by_pixels != 0) schedule.band = 1;
    cover(&WindowSchedule::band, tiles(schedule).rows.tiles());
    while (schedule.along_columns == 0 && !in_place() && schedule.band > 1 &&
           strip_bytes(tiles(schedule)) > target_.chip.l2_bytes) {
      schedule.band = at_most(&WindowSchedule::band, schedule.band - 1);
    }
    cover(&WindowSchedule::block, tiles(schedule).strips);
    schedule.split =
        at_most(&WindowSchedule::split, std::min(schedule.split, tiles(schedule).bands));
    return schedule;
  }

  /// These two round `wanted` up or down to one of a knob's values, or else give the nearest end.
  [[nodiscard]] std::int64_t at_least(Field field, std::int64_t wanted) const {
    const std::vector<std::int64_t>& values = knob(field).values;
    return *std::ranges::lower_bound(values, std::min(wanted, values.back()));
  }
  [[nodiscard]] std::int64_t at_most(Field field, std::int64_t wanted) const {
    const std::vector<std::int64_t>& values = knob(field).values;
    return *std::prev(std::ranges::upper_bound(values, std::max(wanted, values.front())));
  }

  /// Estimates the instructions for the tiles of one plane.
  [[nodiscard]] static std::int64_t work(const WindowTiling& t) {
    constexpr std::int64_t kPerTile = 12;
    const std::int64_t products = t.schedule.rows * t.schedule.columns * t.group();
    return t.rows.tiles() * t.columns.tiles() * (products + t.loads() + kPerTile);
  }

  [[nodiscard]] WindowSchedule cheapest_tile(bool along_columns, std::int64_t max_rows,
                                             std::int64_t max_columns) const {
    WindowSchedule best{.along_columns = along_columns ? 1 : 0};
    for (std::int64_t rows = 1; rows <= max_rows; ++rows) {
      for (std::int64_t columns = 1; columns <= max_columns; ++columns) {
        const WindowSchedule other = repaired({best.along_columns, rows, columns});
        // If weights are loaded for each use, the compilers need two more registers or they spill.
        const WindowTiling t = tiles(other);
        const bool spills =
            layer_.filter && !t.holds_filter && registers(t) + 2 > target_.chip.vector_registers();
        if (!spills && work(t) < work(tiles(best))) best = other;
      }
    }
    return best;
  }

  /// A schedule that reads memory as nearly in address order as possible.
  [[nodiscard]] WindowSchedule guess(bool along_columns) const {
    const target::Chip& chip = target_.chip;
    const bool weights = layer_.op == graph::Opcode::ConvWeightGrad;
    const std::int64_t tasks = wanted_tasks();

    std::int64_t max_rows = layer_.rows.stride > 1 ? 1 : 2;
    if (along_columns) max_rows = layer_.op == graph::Opcode::MaxPool ? 2 : kLongestSide;
    WindowSchedule schedule =
        cheapest_tile(along_columns, max_rows, has_short_rows() || !few_taps() ? kLongestSide : 4);
    schedule.prefetch = exceeds_l2() ? kPrefetchSource + kPrefetchTarget : 0;
    if (along_columns || !in_place() || (weights && layer_.columns.pixels <= kLongestSide)) {
      const auto too_tall = [&](const WindowTiling& t) {
        return t.bands * t.strips < tasks || (!along_columns && strip_bytes(t) > chip.l2_bytes / 8);
      };
      schedule.band = at_least(&WindowSchedule::band, tiles(schedule).rows.tiles());
      while (schedule.band > 1 && too_tall(tiles(schedule))) {
        schedule.band = at_most(&WindowSchedule::band, schedule.band - 1);
      }
    }
    return with_tasks(schedule, tasks);
  }

  /// Whether to default to `by_pixels`. It takes more instructions, because each tile reloads the
  /// filter or adds to its gradient in memory. It pays if the tensors are much larger than the L2
  /// caches.
  [[nodiscard]] bool prefers_pixels() const {
    if (!layer_.filter || !few_taps()) return false;
    if (layer_.op == graph::Opcode::ConvWeightGrad && layer_.columns.stride == 1 &&
        (!exceeds_l2() || has_short_vectors())) {
      return false;
    }
    return ratio(layer_.bytes(), target_.chip.l2_bytes * target_.threads) >
           (has_short_rows() ? 1 : 1.5);
  }

  /// Whether a vector is shorter than a cache line, which makes arithmetic count for more.
  [[nodiscard]] bool has_short_vectors() const { return target_.chip.lanes() < kLineFloats; }

  /// The tile is one tall column of windows, so that each row is accessed without gaps. With short
  /// vectors it is a square, which takes fewer loads.
  [[nodiscard]] WindowSchedule guess_by_pixels() const {
    const bool weights = layer_.op == graph::Opcode::ConvWeightGrad;
    const bool square = has_short_vectors() && !weights;
    WindowSchedule schedule = cheapest_tile(false, square ? 2 : kLongestSide, square ? 2 : 1);
    schedule.by_pixels = 1;
    schedule.prefetch = (weights ? 0 : kPrefetchTarget) + (square ? kPrefetchSource : 0);
    return with_tasks(schedule, wanted_tasks());
  }

  /// Whether the tensors are large enough to need prefetching.
  [[nodiscard]] bool exceeds_l2() const {
    return layer_.bytes() > (has_short_rows() ? 4 : 1) * target_.chip.l2_bytes * target_.threads;
  }

  /// The hardware prefetcher follows a few dozen streams, and each pixel of a strip's row is a
  /// stream.
  [[nodiscard]] bool has_short_rows() const { return layer_.columns.pixels <= 16; }

  [[nodiscard]] std::int64_t wanted_tasks() const {
    // Each task of a weight gradient has its own sums to zero and to combine, so use few.
    const bool few = layer_.op == graph::Opcode::ConvWeightGrad && !exceeds_l2();
    return layer_.worthwhile_tasks(target_.threads * (few ? 1 : 4));
  }

  /// Splits the work into about that many tasks, or into more if they would be uneven.
  [[nodiscard]] WindowSchedule with_tasks(WindowSchedule schedule, std::int64_t tasks) const {
    const WindowTiling t = tiles(schedule);
    std::int64_t split = tasks;
    if (layer_.op == graph::Opcode::ConvWeightGrad && schedule.along_columns != 0) {
      // A task reads one channel of all its images at a time, so limit its images.
      constexpr std::int64_t kMaxImages = 8;
      split = ir::ceil_div(t.bands, kMaxImages);
    }
    schedule.split = at_most(&WindowSchedule::split, std::min(split, t.bands));
    const std::int64_t blocks = ir::ceil_div(tasks, schedule.split);
    if (layer_.open) {
      // Whether the typical bands divide evenly says nothing about other sizes.
      schedule.block = at_least(&WindowSchedule::block, ir::ceil_div(t.strips, blocks));
      return schedule;
    }
    const bool even = t.bands % schedule.split == 0 || t.bands >= 4 * schedule.split;
    schedule.block = blocks == 1 && even ? at_least(&WindowSchedule::block, t.strips)
                                         : at_most(&WindowSchedule::block, t.strips / (2 * blocks));
    return schedule;
  }

  WindowLayer layer_;
  Target target_;
  bool suits_columns_;
  std::vector<Knob> knobs_;
};

}  // namespace
}  // namespace window

FamilyPointer make_window(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<window::WindowFamily>(window::analyse(subgraph), target);
}

}  // namespace aoe::compiler::cpu
