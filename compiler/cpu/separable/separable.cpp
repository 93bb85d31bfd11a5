// The family's knobs, and an estimate that picks its default.
#include "compiler/cpu/separable/separable.h"

#include <algorithm>
#include <cmath>

#include "compiler/cpu/contraction/micro_kernel.h"
#include "compiler/cpu/separable/block.h"

namespace aoe::kernels {
namespace separable {
namespace {

using ir::ceil_div;
using search::Tiling;

Schedule schedule_of(const Tiling& t) {
  return {t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8]};
}

std::vector<std::int64_t> up_to(std::int64_t most) {
  std::vector<std::int64_t> values;
  for (std::int64_t value = 1; value <= std::max<std::int64_t>(most, 1); ++value)
    values.push_back(value);
  return values;
}

double real(std::int64_t value) { return static_cast<double>(value); }

class SeparableGenerator final : public Generator {
 public:
  SeparableGenerator(const graph::Separable& parts, Target target)
      : block_(parts), target_(std::move(target)) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    constexpr std::int64_t kLongestTile = 14;
    constexpr std::int64_t kMostProducts = 100;
    const std::int64_t tasks = 4 * std::int64_t{target_.threads};
    const std::int64_t taps = down().taps * across().taps;
    return {{"parts", up_to(std::min(down().windows, tasks))},
            {"groups", up_to(block_.after ? 1 : std::min(vectors(), tasks))},
            {"band", up_to(std::min<std::int64_t>(down().windows, 28))},
            {"vectors", up_to(std::min<std::int64_t>(vectors(), 4))},
            {"rows", up_to(block_.before ? std::min(across().pixels, kLongestTile) : 1)},
            {"columns", up_to(std::min({across().windows, std::int64_t{8}, kMostProducts / taps}))},
            {"after_rows", up_to(block_.after ? std::min(across().windows, kLongestTile) : 1)},
            {"after_vectors", up_to(std::min<std::int64_t>(after_vectors(), 5))},
            {"unroll", {1, 2, 4}}};
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const Schedule s = schedule_of(tiling);
    return tile_fits(target_.chip, s.rows, s.vectors) &&
           tile_fits(target_.chip, s.after_rows, s.after_vectors) &&
           s.groups <= ceil_div(vectors(), s.vectors);
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    tiling[2] = std::min(tiling[2], ceil_div(down().windows, tiling[0]));
    return tiling;
  }

  /// Descends on the estimate, two knobs at a time.
  [[nodiscard]] std::vector<Tiling> starts() const override {
    const std::vector<search::Knob> all = knobs();
    Tiling best{1, 1, 1, 1, 1, 1, 1, 1, 4};
    for (const std::size_t first : {3, 6, 0, 2, 5, 3, 0, 2}) {
      const std::size_t second = first == 2 || first == 5 ? first : first + 1;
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
    const Schedule s = schedule_of(tiling);
    return {std::log(cycles(tiling)),
            balance(tasks(s), target_.threads),
            std::log(real(tasks(s))),
            std::log(l1_share(s)),
            std::log1p(l2_share(s)),
            real(s.rows * s.vectors),
            real(s.after_rows * s.after_vectors)};
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return cycles(tiling);
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    emit_block(code, block_, schedule_of(tiling), target_.chip);
  }

 private:
  [[nodiscard]] const window::Axis& down() const { return block_.depthwise.rows; }
  [[nodiscard]] const window::Axis& across() const { return block_.depthwise.columns; }
  [[nodiscard]] std::int64_t vectors() const {
    return ceil_div(block_.depthwise.channels(), target_.chip.lanes());
  }
  [[nodiscard]] std::int64_t after_vectors() const {
    return block_.after ? ceil_div(block_.after->filter.type.shape[0], target_.chip.lanes()) : 1;
  }
  [[nodiscard]] std::int64_t tasks(const Schedule& s) const {
    return block_.depthwise.images() * s.parts * s.groups;
  }

  /// Of the strip that the depthwise convolution reads.
  [[nodiscard]] double l1_share(const Schedule& s) const {
    return real(block_.source_rows(s.band) * across().pixels * s.vectors * target_.chip.lanes() *
                window::kFloatBytes) /
           real(target_.chip.l1_bytes);
  }
  /// Of the band that it writes.
  [[nodiscard]] double l2_share(const Schedule& s) const {
    return real(s.band * across().windows * block_.depthwise.channels() * window::kFloatBytes) /
           real(target_.chip.l2_bytes);
  }

  [[nodiscard]] double cycles(const Tiling& tiling) const {
    const Schedule s = schedule_of(tiling);
    const target::Chip& chip = target_.chip;
    const std::int64_t rows = ceil_div(down().windows, s.parts);
    const std::int64_t bands = ceil_div(rows, s.band);
    const std::int64_t strips = ceil_div(ceil_div(vectors(), s.vectors), s.groups);
    const std::int64_t taps = down().taps * across().taps;
    const auto tiles = [&](std::int64_t pixels, std::int64_t size) {
      return (real(pixels) + real(bands * (size - 1)) / 2) / real(size);
    };

    const bool held = taps + s.columns + 2 <= chip.vector_registers();
    const double per_tile =
        real(taps) * std::max(real(s.columns) * (held ? 0.55 : 0.7), 2.0) + 2 * real(s.columns) + 4;
    const double spill =
        1 + 0.15 * std::clamp(l1_share(s) - 0.6, 0.0, 2.0) + 0.3 * std::max(l2_share(s) - 0.4, 0.0);
    double task =
        real(strips * s.vectors) *
        (real(rows * ceil_div(across().windows, s.columns)) * per_tile + 30 * real(bands + rows));
    if (block_.before) {
      const std::int64_t pixels =
          std::min(block_.source_rows(rows), down().pixels) * across().pixels;
      const double tile =
          real(block_.before->filter.type.shape[1]) * tile_cycles(chip, s.rows, s.vectors) +
          2 * real(s.rows * s.vectors) + 12;
      const std::int64_t halo = std::max<std::int64_t>(block_.source_rows(1) - down().stride, 0) *
                                across().pixels * s.vectors;
      task += real(strips) * (tiles(pixels, s.rows) * tile + 3 * real((bands - 1) * halo));
    }
    if (block_.after) {
      const double step =
          grid_cycles(chip, s.after_rows, after_vectors(), s.after_rows, s.after_vectors);
      task += tiles(rows * across().windows, s.after_rows) * step *
              real(block_.depthwise.channels() + 4);
    }
    constexpr double kTaskCycles = 1000;
    return real(ceil_div(tasks(s), target_.threads)) * (task * spill + kTaskCycles);
  }

  Block block_;
  Target target_;
};

}  // namespace
}  // namespace separable

std::unique_ptr<Generator> make_separable(const graph::Separable& parts, const Target& target) {
  return std::make_unique<separable::SeparableGenerator>(parts, target);
}

}  // namespace aoe::kernels
