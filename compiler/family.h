// The interface of a family: the generator for one kind of operator on one kind of chip.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "compiler/generator.h"
#include "compiler/knobs.h"

namespace aoe::compiler {

/// An instance is made for one subgraph and target, and is then asked about many tilings, possibly
/// from several threads. Implement `cpu::CpuFamily` or `gpu::GpuFamily`.
class Family {
 public:
  Family() = default;
  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;
  virtual ~Family() = default;

  // These six become the members of `search::Space` that have the same names.
  [[nodiscard]] virtual std::vector<search::Knob> knobs() const = 0;
  /// The default comes first. `space_of` rounds each to the knobs' values, makes it canonical, and
  /// drops it if it is invalid. At least one must remain.
  [[nodiscard]] virtual std::vector<search::Tiling> starts() const = 0;
  [[nodiscard]] virtual std::vector<search::Tiling> later_starts() const { return {}; }
  [[nodiscard]] virtual search::Tiling canonical(search::Tiling tiling) const { return tiling; }
  [[nodiscard]] virtual bool valid(const search::Tiling& /*tiling*/) const { return true; }
  [[nodiscard]] virtual std::vector<double> features(const search::Tiling& /*tiling*/) const {
    return {};
  }

  [[nodiscard]] virtual TilingProperties properties(const search::Tiling& /*tiling*/) const {
    return {};
  }
  /// See `KernelGenerator::least_work_share`. `starts` are those of the family's space.
  [[nodiscard]] virtual double least_work_share(std::span<const search::Tiling> /*starts*/) const {
    return 1;
  }
  /// An analytic estimate of a valid tiling's time, if the family has one.
  [[nodiscard]] virtual std::optional<double> estimated_cycles(
      const search::Tiling& /*tiling*/) const {
    return std::nullopt;
  }
  /// Whether a good value of knob number `knob` in `from` is likely to be good in `to` as well.
  [[nodiscard]] virtual bool knob_transfers(std::size_t /*knob*/, const search::Tiling& /*from*/,
                                            const search::Tiling& /*to*/) const {
    return true;
  }

  /// Fills in the source's body, `prepared_bytes` and `used`. The subgraph and the target must be
  /// those that the family was made for.
  [[nodiscard]] virtual Source generate(const graph::Subgraph& subgraph, const Target& target,
                                        const search::Tiling& tiling) const = 0;
};

/// The space has no starts if the family gave no valid one.
search::Space space_of(const std::shared_ptr<const Family>& family);
/// Much quicker than `space_of`, because choosing the starts takes milliseconds.
search::Space space_without_starts(const std::shared_ptr<const Family>& family);

}  // namespace aoe::compiler
