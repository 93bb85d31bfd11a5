// A finite, constrained space of knob values.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace aoe::search {

/// One value for each knob of a space, in the order of its knobs.
using Tiling = std::vector<std::int64_t>;

struct Knob {
  std::string name;
  /// Ascending, and never empty.
  std::vector<std::int64_t> values;
  /// Makes the knob a choice with no order: the value `v` is written `labels[v]`.
  std::vector<std::string> labels;
};

struct Space {
  std::vector<Knob> knobs;
  /// Valid tilings worth trying first. The first is the default; never empty.
  std::vector<Tiling> starts;
  /// The constraints. Empty: every combination is valid.
  std::function<bool(const Tiling&)> valid;
  /// Maps tilings that mean the same, such as those that differ in a knob that their algorithm
  /// ignores, to one of them. It is applied before `valid`, and may repair. Empty: the identity.
  std::function<Tiling(Tiling)> canonical;
  /// Numbers that help to predict a valid tiling's time, the same number for each tiling. May be
  /// empty.
  std::function<std::vector<double>(const Tiling&)> features;
  /// Tilings that a few changes do not reach from the starts, the most promising first. Only a
  /// longer search asks for them. May be empty.
  std::function<std::vector<Tiling>()> later_starts;

  [[nodiscard]] const Tiling& default_tiling() const { return starts.front(); }
  /// Whether each value is one of its knob's, and the constraints hold.
  [[nodiscard]] bool contains(const Tiling& tiling) const;
  /// The canonical form of a tiling, or nothing if that is not in the space.
  [[nodiscard]] std::optional<Tiling> normalize(Tiling tiling) const;
};

/// "algorithm=direct rows=6": the form that a bank stores.
std::string format_tiling(const Space& space, const Tiling& tiling);
/// Knobs that the text lacks keep their default, and those that the space lacks are ignored.
/// The result is canonical; nothing if it is not in the space.
std::optional<Tiling> parse_tiling(const Space& space, std::string_view text);
/// The valid tiling nearest to one from another space; at worst the default.
Tiling refit_tiling(const Space& space, std::string_view text);

}  // namespace aoe::search
