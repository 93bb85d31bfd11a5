// The separable family's knobs, and the estimate that picks its default.
//
// It fuses a depthwise convolution with the 1×1 convolutions around it. A task works down its rows
// one band at a time, so the wide tensors between the layers never leave the core's cache.
#include <algorithm>
#include <cmath>

#include "compiler/cpu/family.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/separable/block.h"

namespace aoe::compiler::cpu {
namespace separable {
namespace {

using ir::ceil_div;
using search::Tiling;

constexpr KnobFields<SeparableSchedule, 9> kFields{
    {&SeparableSchedule::parts, &SeparableSchedule::groups, &SeparableSchedule::band,
     &SeparableSchedule::vectors, &SeparableSchedule::rows, &SeparableSchedule::columns,
     &SeparableSchedule::after_rows, &SeparableSchedule::after_vectors,
     &SeparableSchedule::unroll}};

class SeparableFamily final : public CpuFamily {
 public:
  SeparableFamily(const graph::Separable& parts, Target target)
      : block_(parts), target_(std::move(target)) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    constexpr std::int64_t kLongestTile = 14;
    constexpr std::int64_t kMaxProducts = 100;
    const std::int64_t tasks = 4 * std::int64_t{target_.threads};
    const std::int64_t taps = down().taps * across().taps;
    return {{"parts", consecutive_values(1, std::min(down().windows, tasks))},
            {"groups", consecutive_values(1, block_.after ? 1 : std::min(vectors(), tasks))},
            {"band", consecutive_values(1, std::min<std::int64_t>(down().windows, 28))},
            {"vectors", consecutive_values(1, std::min<std::int64_t>(vectors(), 4))},
            {"rows",
             consecutive_values(1, block_.before ? std::min(across().pixels, kLongestTile) : 1)},
            {"columns", consecutive_values(
                            1, std::min({across().windows, std::int64_t{8}, kMaxProducts / taps}))},
            {"after_rows",
             consecutive_values(1, block_.after ? std::min(across().windows, kLongestTile) : 1)},
            {"after_vectors", consecutive_values(1, std::min<std::int64_t>(after_vectors(), 5))},
            {"unroll", {1, 2, 4}}};
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const SeparableSchedule s = kFields.unpack(tiling);
    return tile_fits(target_.chip, s.rows, s.vectors) &&
           tile_fits(target_.chip, s.after_rows, s.after_vectors) &&
           s.groups <= ceil_div(vectors(), s.vectors);
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    SeparableSchedule s = kFields.unpack(tiling);
    s.band = std::min(s.band, ceil_div(down().windows, s.parts));
    return kFields.pack(s);
  }

  /// Finds the default by coordinate descent on the estimate, varying up to two knobs at a time.
  [[nodiscard]] std::vector<Tiling> starts() const override {
    const std::vector<search::Knob> all = knobs();
    Tiling best{1, 1, 1, 1, 1, 1, 1, 1, 4};
    using S = SeparableSchedule;
    const auto pair = [](std::int64_t S::* a, std::int64_t S::* b) {
      return std::pair{kFields.index_of(a), kFields.index_of(b)};
    };
    const auto first_tile = pair(&S::vectors, &S::rows);
    const auto last_tile = pair(&S::after_rows, &S::after_vectors);
    const auto task_grid = pair(&S::parts, &S::groups);
    const auto band = pair(&S::band, &S::band);
    const auto columns = pair(&S::columns, &S::columns);
    for (const auto& [first, second] :
         {first_tile, last_tile, task_grid, band, columns, first_tile, task_grid, band}) {
      Tiling other = best;
      for (const std::int64_t a : all[first].values) {
        for (const std::int64_t b : first == second ? graph::Dims{a} : all[second].values) {
          other[first] = a;
          other[second] = b;
          if (valid(other) && cycles(canonical(other)) < cycles(best)) best = canonical(other);
        }
      }
    }
    return {best};
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const SeparableSchedule s = kFields.unpack(tiling);
    return {std::log(cycles(tiling)),
            load_balance(tasks(s), target_.threads),
            std::log(to_double(tasks(s))),
            std::log(l1_share(s)),
            std::log1p(l2_share(s)),
            to_double(s.rows * s.vectors),
            to_double(s.after_rows * s.after_vectors)};
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return cycles(tiling);
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    emit_block(code, block_, kFields.unpack(tiling), target_.chip);
  }

 private:
  [[nodiscard]] const analysis::WindowAxis& down() const { return block_.depthwise.rows; }
  [[nodiscard]] const analysis::WindowAxis& across() const { return block_.depthwise.columns; }
  [[nodiscard]] std::int64_t vectors() const {
    return ceil_div(block_.depthwise.channels(), target_.chip.lanes());
  }
  [[nodiscard]] std::int64_t after_vectors() const {
    return block_.after ? ceil_div(block_.after->filter.type.shape[0], target_.chip.lanes()) : 1;
  }
  [[nodiscard]] std::int64_t tasks(const SeparableSchedule& s) const {
    return block_.depthwise.images() * s.parts * s.groups;
  }

  /// The fraction of L1 taken by the strip that the depthwise convolution reads.
  [[nodiscard]] double l1_share(const SeparableSchedule& s) const {
    return to_double(block_.source_rows(s.band) * across().pixels * s.vectors *
                     target_.chip.lanes() * kFloatBytes) /
           to_double(target_.chip.l1_bytes);
  }
  /// The fraction of L2 taken by the band that it writes.
  [[nodiscard]] double l2_share(const SeparableSchedule& s) const {
    return to_double(s.band * across().windows * block_.depthwise.channels() * kFloatBytes) /
           to_double(target_.chip.l2_bytes);
  }

  [[nodiscard]] double cycles(const Tiling& tiling) const {
    const SeparableSchedule s = kFields.unpack(tiling);
    const target::Chip& chip = target_.chip;
    const std::int64_t rows = ceil_div(down().windows, s.parts);
    const std::int64_t bands = ceil_div(rows, s.band);
    const std::int64_t strips = ceil_div(ceil_div(vectors(), s.vectors), s.groups);
    const std::int64_t taps = down().taps * across().taps;
    const auto tiles = [&](std::int64_t pixels, std::int64_t size) {
      return (to_double(pixels) + to_double(bands * (size - 1)) / 2) / to_double(size);
    };

    const bool held = taps + s.columns + 2 <= chip.vector_registers();
    const double per_tile =
        to_double(taps) * std::max(to_double(s.columns) * (held ? 0.55 : 0.7), 2.0) +
        2 * to_double(s.columns) + 4;
    const double spill =
        1 + 0.15 * std::clamp(l1_share(s) - 0.6, 0.0, 2.0) + 0.3 * std::max(l2_share(s) - 0.4, 0.0);
    double task = to_double(strips * s.vectors) *
                  (to_double(rows * ceil_div(across().windows, s.columns)) * per_tile +
                   30 * to_double(bands + rows));
    if (block_.before) {
      const std::int64_t pixels =
          std::min(block_.source_rows(rows), down().pixels) * across().pixels;
      const double tile =
          to_double(block_.before->filter.type.shape[1]) * tile_cycles(chip, s.rows, s.vectors) +
          2 * to_double(s.rows * s.vectors) + 12;
      const std::int64_t halo = std::max<std::int64_t>(block_.source_rows(1) - down().stride, 0) *
                                across().pixels * s.vectors;
      task +=
          to_double(strips) * (tiles(pixels, s.rows) * tile + 3 * to_double((bands - 1) * halo));
    }
    if (block_.after) {
      const double step =
          grid_cycles(chip, s.after_rows, after_vectors(), s.after_rows, s.after_vectors);
      task += tiles(rows * across().windows, s.after_rows) * step *
              to_double(block_.depthwise.channels() + 4);
    }
    constexpr double kTaskCycles = 1000;
    return to_double(ceil_div(tasks(s), target_.threads)) * (task * spill + kTaskCycles);
  }

  SeparableBlock block_;
  Target target_;
};

}  // namespace
}  // namespace separable

FamilyPointer make_separable(const graph::Separable& parts, const Target& target) {
  return std::make_unique<separable::SeparableFamily>(parts, target);
}

}  // namespace aoe::compiler::cpu
