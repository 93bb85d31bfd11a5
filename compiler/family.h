// What a generator family gives `kernels.cpp`.
#pragma once

#include <memory>

#include "compiler/ir/builder.h"
#include "compiler/kernels.h"

namespace aoe::kernels {

/// A family's view of one subgraph on one target: analysed once, then asked about many tilings.
class Schedules {
 public:
  Schedules() = default;
  Schedules(const Schedules&) = delete;
  Schedules& operator=(const Schedules&) = delete;
  virtual ~Schedules() = default;

  [[nodiscard]] virtual std::vector<search::Knob> knobs() const = 0;
  /// Tilings worth trying first, the default first. They are snapped to the knobs' values and made
  /// canonical for it, and invalid ones are dropped; at least one must remain.
  [[nodiscard]] virtual std::vector<search::Tiling> starts() const = 0;
  [[nodiscard]] virtual search::Tiling canonical(search::Tiling tiling) const { return tiling; }
  [[nodiscard]] virtual bool valid(const search::Tiling& /*tiling*/) const { return true; }
  [[nodiscard]] virtual std::vector<double> features(const search::Tiling& /*tiling*/) const {
    return {};
  }
  /// An analytic guess at a valid tiling's time, if the family has one.
  [[nodiscard]] virtual std::optional<double> estimated_cycles(
      const search::Tiling& /*tiling*/) const {
    return std::nullopt;
  }
  /// Whether the value of knob number `knob` means in one tiling what it does in the other.
  [[nodiscard]] virtual bool alike(std::size_t /*knob*/, const search::Tiling& /*one*/,
                                   const search::Tiling& /*other*/) const {
    return true;
  }
};

/// A family for CPUs. Those for GPUs are in `gpu/generator.h`.
class Generator : public Schedules {
 public:
  virtual void emit(ir::Builder& code, const search::Tiling& tiling) const = 0;
};

/// Without starts, whose estimates take milliseconds.
search::Space bare_space_of(const std::shared_ptr<const Schedules>& family);
/// It has no starts if the family gave no valid one.
search::Space space_of(const std::shared_ptr<const Schedules>& family);

/// The value of `knob` that is nearest to `wanted` by ratio.
std::int64_t nearest_value(const search::Knob& knob, std::int64_t wanted);

/// About two values per doubling (1, 2, 3, 4, 6, 8, 12, …) from `least`, ending with the first that
/// reaches `most`.
std::vector<std::int64_t> ladder(std::int64_t least, std::int64_t most);

/// The share of the threads' time spent on tasks, when `tasks` equal ones are dealt out.
double balance(std::int64_t tasks, int threads);

}  // namespace aoe::kernels
