// The family's space: its knobs, which tilings mean the same, and which to try first.
#include "compiler/cpu/window/window.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "compiler/cpu/band.h"
#include "compiler/cpu/window/depthwise.h"
#include "compiler/cpu/window/pooling.h"
#include "compiler/cpu/window/unpooling.h"
#include "graph/shapes.h"

namespace aoe::kernels {
namespace window {
namespace {

using search::Knob;
using search::Tiling;
using Field = std::int64_t Schedule::*;

constexpr std::array kFields{&Schedule::along_columns, &Schedule::rows,     &Schedule::columns,
                             &Schedule::band,          &Schedule::block,    &Schedule::split,
                             &Schedule::prefetch,      &Schedule::by_pixels};

constexpr std::int64_t kLongestSide = 8;

Schedule to_schedule(const Tiling& tiling) {
  Schedule schedule;
  for (std::size_t i = 0; i < kFields.size(); ++i) schedule.*kFields.at(i) = tiling[i];
  return schedule;
}

Tiling to_tiling(const Schedule& schedule) {
  Tiling tiling;
  for (const Field field : kFields) tiling.push_back(schedule.*field);
  return tiling;
}

double ratio(std::int64_t a, std::int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

class WindowGenerator final : public Generator {
 public:
  WindowGenerator(Problem problem, Target target)
      : problem_(std::move(problem)),
        target_(std::move(target)),
        suits_columns_(suits_columns(problem_, target_.chip)),
        knobs_(make_knobs()) {}

  [[nodiscard]] std::vector<Knob> knobs() const override { return knobs_; }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<Tiling> starts{to_tiling(guess(false))};
    if (in_place() && tiles({}).strips > 1) {
      starts.insert(prefers_pixels() ? starts.begin() : starts.end(), to_tiling(guess_by_pixels()));
    }
    if (!suits_columns_) return starts;
    // Transposing costs more than idle lanes and unaligned loads, unless those are very many.
    const bool first =
        lane_use(tiles({.along_columns = 1})) >= (few_taps() ? 0.3 : 1.5) * lane_use(tiles({}));
    starts.insert(first ? starts.begin() : starts.end(), to_tiling(guess(true)));
    return starts;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    return to_tiling(repaired(to_schedule(tiling)));
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const Tiles t = tiles(to_schedule(tiling));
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
            balance(t.tasks(), target_.threads),
            std::log(static_cast<double>(t.tasks()))};
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const Tiles t = tiles(to_schedule(tiling));
    if (problem_.op == graph::Opcode::ConvWeightGrad) {
      emit_weight_gradient(code, problem_, t);
    } else if (problem_.filter) {
      emit_depthwise(code, problem_, t);
    } else {
      emit_pooling(code, problem_, t);
    }
  }

 private:
  [[nodiscard]] Tiles tiles(const Schedule& schedule) const {
    return {problem_, schedule, target_.chip};
  }

  [[nodiscard]] const Knob& knob(Field field) const {
    return knobs_[static_cast<std::size_t>(std::ranges::find(kFields, field) - kFields.begin())];
  }

  [[nodiscard]] std::vector<Knob> make_knobs() const {
    const Tiles finest = tiles({.along_columns = suits_columns_ ? 1 : 0});
    std::vector<std::int64_t> sides(kLongestSide);
    std::iota(sides.begin(), sides.end(), 1);
    return {{"lanes", suits_columns_ ? graph::Dims{0, 1} : graph::Dims{0}, {"channels", "columns"}},
            {"rows", sides},
            {"columns", sides},
            {"band", ladder(1, finest.rows.tiles())},
            {"block", ladder(1, finest.strips)},
            {"split", ladder(1, std::min<std::int64_t>(finest.bands, 16 * target_.threads))},
            {"prefetch", {0, 1, 2, 3}, {"no", "source", "target", "both"}},
            {"order", in_place() ? graph::Dims{0, 1} : graph::Dims{0}, {"strips", "pixels"}}};
  }

  /// Whether memory, and not arithmetic, sets the pace.
  [[nodiscard]] bool few_taps() const { return problem_.rows.taps * problem_.columns.taps <= 16; }

  /// Whether lanes along channels need no scratch.
  [[nodiscard]] bool in_place() const {
    return channels_contiguous(problem_.source.type) && channels_contiguous(problem_.target.type);
  }

  /// The share of the lanes that hold targets.
  [[nodiscard]] double lane_use(const Tiles& t) const {
    const std::int64_t extent =
        t.schedule.along_columns != 0 ? t.columns.tiles() : problem_.channels();
    return ratio(extent, ir::round_up(extent, t.lanes));
  }

  [[nodiscard]] std::int64_t registers(const Tiles& t) const {
    return t.size() * (problem_.indices ? 2 : 1) + (t.holds_filter ? t.group() : 0) + 2;
  }

  /// Whether a tile stays in registers, and its code is short enough to compile quickly.
  [[nodiscard]] bool fits(const Tiles& t) const {
    constexpr std::int64_t kMostOperations = 200;
    const std::int64_t per_tap = problem_.op == graph::Opcode::MaxPool ? 3 : 1;
    const std::int64_t per_target = problem_.epilogue.lengthy() ? 20 : 2;
    const std::int64_t copies =
        t.schedule.along_columns != 0
            ? std::min<std::int64_t>(ir::ceil_div(t.columns.tiles(), t.lanes), 3)
            : 1;
    const std::int64_t operations =
        t.schedule.rows * t.schedule.columns * t.group() * per_tap + t.size() * per_target;
    return registers(t) <= target_.chip.vector_registers() &&
           operations * copies <= kMostOperations;
  }

  /// What a strip touches, in source and target.
  [[nodiscard]] static std::int64_t strip_bytes(const Tiles& t) {
    const std::int64_t pixels =
        t.rows.sources() * t.columns.sources() + t.rows.targets() * t.columns.targets();
    return ir::ceil_div(pixels, t.bands_per_image) * t.strip_channels * kFloatBytes;
  }

  [[nodiscard]] Schedule repaired(Schedule schedule) const {
    if (schedule.along_columns != 0) schedule.columns = 1;
    const Tiles finest = tiles({});
    const auto fit_side = [&](std::int64_t& side, const Walk& walk) {
      side = walk.step() == 0 ? 1 : std::min(side, walk.tiles());
      // A weight gradient has no partial tiles: a zero there could meet an infinity.
      while (problem_.op == graph::Opcode::ConvWeightGrad && walk.tiles() % side != 0) --side;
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
    cover(&Schedule::band, tiles(schedule).rows.tiles());
    while (schedule.along_columns == 0 && !in_place() && schedule.band > 1 &&
           strip_bytes(tiles(schedule)) > target_.chip.l2_bytes) {
      schedule.band = at_most(&Schedule::band, schedule.band - 1);
    }
    cover(&Schedule::block, tiles(schedule).strips);
    schedule.split = at_most(&Schedule::split, std::min(schedule.split, tiles(schedule).bands));
    return schedule;
  }

  /// The nearest of a knob's values on that side of `wanted`, if it has one.
  [[nodiscard]] std::int64_t at_least(Field field, std::int64_t wanted) const {
    const std::vector<std::int64_t>& values = knob(field).values;
    return *std::ranges::lower_bound(values, std::min(wanted, values.back()));
  }
  [[nodiscard]] std::int64_t at_most(Field field, std::int64_t wanted) const {
    const std::vector<std::int64_t>& values = knob(field).values;
    return *std::prev(std::ranges::upper_bound(values, std::max(wanted, values.front())));
  }

  /// About how many instructions the tiles of one plane take.
  [[nodiscard]] static std::int64_t work(const Tiles& t) {
    constexpr std::int64_t kPerTile = 12;
    const std::int64_t products = t.schedule.rows * t.schedule.columns * t.group();
    return t.rows.tiles() * t.columns.tiles() * (products + t.loads() + kPerTile);
  }

  [[nodiscard]] Schedule cheapest_tile(bool along_columns, std::int64_t most_rows,
                                       std::int64_t most_columns) const {
    Schedule best{.along_columns = along_columns ? 1 : 0};
    for (std::int64_t rows = 1; rows <= most_rows; ++rows) {
      for (std::int64_t columns = 1; columns <= most_columns; ++columns) {
        const Schedule other = repaired({best.along_columns, rows, columns});
        // Where weights pass through registers too, compilers need a few to spare.
        const Tiles t = tiles(other);
        const bool spills = problem_.filter && !t.holds_filter &&
                            registers(t) + 2 > target_.chip.vector_registers();
        if (!spills && work(t) < work(tiles(best))) best = other;
      }
    }
    return best;
  }

  /// Memory is walked in the order in which it lies, as nearly as can be.
  [[nodiscard]] Schedule guess(bool along_columns) const {
    const target::Chip& chip = target_.chip;
    const bool weights = problem_.op == graph::Opcode::ConvWeightGrad;
    const std::int64_t tasks = wanted_tasks();

    std::int64_t most_rows = problem_.rows.stride > 1 ? 1 : 2;
    if (along_columns) most_rows = problem_.op == graph::Opcode::MaxPool ? 2 : kLongestSide;
    Schedule schedule =
        cheapest_tile(along_columns, most_rows, narrow() || !few_taps() ? kLongestSide : 4);
    schedule.prefetch = far() ? kPrefetchSource + kPrefetchTarget : 0;
    if (along_columns || !in_place() || (weights && problem_.columns.pixels <= kLongestSide)) {
      const auto too_tall = [&](const Tiles& t) {
        return t.bands * t.strips < tasks || (!along_columns && strip_bytes(t) > chip.l2_bytes / 8);
      };
      schedule.band = at_least(&Schedule::band, tiles(schedule).rows.tiles());
      while (schedule.band > 1 && too_tall(tiles(schedule))) {
        schedule.band = at_most(&Schedule::band, schedule.band - 1);
      }
    }
    return dealt(schedule, tasks);
  }

  /// That order takes more instructions, as each tile loads the filter or adds to its gradient.
  /// It repays them where the tensors are well beyond the L2 caches.
  [[nodiscard]] bool prefers_pixels() const {
    if (!problem_.filter || !few_taps()) return false;
    if (problem_.op == graph::Opcode::ConvWeightGrad && problem_.columns.stride == 1 &&
        (!far() || half_lines())) {
      return false;
    }
    return ratio(problem_.bytes(), target_.chip.l2_bytes * target_.threads) > (narrow() ? 1 : 1.5);
  }

  /// Whether a vector is less than a cache line, so that arithmetic weighs more against memory.
  [[nodiscard]] bool half_lines() const { return target_.chip.lanes() < kLineFloats; }

  /// One tall column of windows, so that every row is read or written without a gap; or a square,
  /// which takes fewer loads.
  [[nodiscard]] Schedule guess_by_pixels() const {
    const bool weights = problem_.op == graph::Opcode::ConvWeightGrad;
    const bool square = half_lines() && !weights;
    Schedule schedule = cheapest_tile(false, square ? 2 : kLongestSide, square ? 2 : 1);
    schedule.by_pixels = 1;
    schedule.prefetch = (weights ? 0 : kPrefetchTarget) + (square ? kPrefetchSource : 0);
    return dealt(schedule, wanted_tasks());
  }

  /// Whether strips need their memory prefetched.
  [[nodiscard]] bool far() const {
    return problem_.bytes() > (narrow() ? 4 : 1) * target_.chip.l2_bytes * target_.threads;
  }

  /// The hardware prefetches a few dozen streams, and each pixel of a strip's row is one.
  [[nodiscard]] bool narrow() const { return problem_.columns.pixels <= 16; }

  [[nodiscard]] std::int64_t wanted_tasks() const {
    // Each share of a weight gradient's bands has sums to clear and to combine.
    const bool few = problem_.op == graph::Opcode::ConvWeightGrad && !far();
    return problem_.worthwhile_tasks(target_.threads * (few ? 1 : 4));
  }

  /// Cuts the work into about that many tasks, or more where they would be uneven.
  [[nodiscard]] Schedule dealt(Schedule schedule, std::int64_t tasks) const {
    const Tiles t = tiles(schedule);
    std::int64_t split = tasks;
    if (problem_.op == graph::Opcode::ConvWeightGrad && schedule.along_columns != 0) {
      // It reads one channel of all its images at a time.
      constexpr std::int64_t kMostImages = 8;
      split = ir::ceil_div(t.bands, kMostImages);
    }
    schedule.split = at_most(&Schedule::split, std::min(split, t.bands));
    const std::int64_t blocks = ir::ceil_div(tasks, schedule.split);
    const bool even = t.bands % schedule.split == 0 || t.bands >= 4 * schedule.split;
    schedule.block = blocks == 1 && even ? at_least(&Schedule::block, t.strips)
                                         : at_most(&Schedule::block, t.strips / (2 * blocks));
    return schedule;
  }

  Problem problem_;
  Target target_;
  bool suits_columns_;
  std::vector<Knob> knobs_;
};

}  // namespace
}  // namespace window

bool keeps_channels_apart(const graph::Subgraph& subgraph, const graph::Node& conv) {
  const std::optional<graph::WindowShapes> shapes = graph::window_shapes(subgraph, conv);
  return shapes && shapes->image[1] > 1 && shapes->filter[1] == 1 &&
         shapes->result[1] == shapes->image[1];
}

std::unique_ptr<Generator> make_window(const graph::Subgraph& subgraph, const Target& target) {
  window::Problem problem = window::analyse(subgraph);
  if (problem.op == graph::Opcode::MaxPoolGrad) {
    return window::make_unpooling(std::move(problem), target);
  }
  return std::make_unique<window::WindowGenerator>(std::move(problem), target);
}

}  // namespace aoe::kernels
