#include "compiler/plan/selection.h"

#include <fmt/format.h>

#include <utility>

#include "graph/key.h"
#include "graph/variant.h"

namespace aoe::plan {
namespace {

constexpr std::string_view kWinogradLane = "winograd";

/// Further away than this, in doublings, the analytic default is the better guess. It
/// reaches from training at batch 8 to serving at batch 1.
constexpr double kFurthestNeighbour = 3.1;

constexpr const char* kUntuned = "it has not been tuned";

/// Why a record of another key is not this one's.
std::string difference(const bank::Match& match, const support::Key& key) {
  if (match.distance > kFurthestNeighbour) return kUntuned;
  if (match.source == bank::Source::Nearest)
    return "it was tuned at other sizes: " + match.record.description;
  return fmt::format("it differs in {}: it was tuned as {}, and is used as {}",
                     graph::differing_fields(match.record.key.variant, key.variant),
                     match.record.key.variant, key.variant);
}

}  // namespace

kernels::Target target_for(const target::Chip& chip, int threads,
                           const support::Environment& environment) {
  return {chip, chip.gpu ? 1 : threads, environment.winograd};
}

bank::Lanes allowed_lanes(const kernels::Target& target) {
  bank::Lanes lanes{""};
  if (target.winograd) lanes.emplace_back(kWinogradLane);
  return lanes;
}

bank::Lanes allowed_lanes(const kernels::Target& target, const support::Key& key) {
  return key.family.starts_with("matmul.") ? bank::Lanes{""} : allowed_lanes(target);
}

std::string lane_of(const search::Space& space, const search::Tiling& tiling) {
  return std::string{kernels::uses_winograd(space, tiling) ? kWinogradLane : ""};
}

std::string_view name_of(Source source) {
  switch (source) {
    case Source::Exact:
      return "exact";
    case Source::Variant:
      return "variant";
    case Source::Nearest:
      return "nearest";
    case Source::Default:
      return "default";
  }
  return {};
}

Selection select_tiling(const bank::Snapshot& snapshot, const graph::Subgraph& subgraph,
                        const kernels::Target& target) {
  std::optional<search::Space> made;
  const auto space = [&]() -> const search::Space& {
    return made ? *made : made.emplace(kernels::make_space(subgraph, target));
  };
  const support::Key key = graph::make_key(subgraph, target.threads);
  std::string miss;
  const auto explain = [&](std::string reason) {
    if (miss.empty()) miss = std::move(reason);
  };
  for (bank::Match& match : snapshot.lookup(key, allowed_lanes(target, key))) {
    bank::Record& record = match.record;
    if (record.generator_version != kernels::kGeneratorVersion) {
      explain(fmt::format("the record is from generator version {}, and this is {}",
                          record.generator_version, kernels::kGeneratorVersion));
    } else if (match.source == bank::Source::Exact) {
      if (auto tiling = kernels::read_tiling(subgraph, target, record.tiling)) {
        return {std::move(*tiling), Source::Exact, std::move(record), {}};
      }
      explain(fmt::format("the record's tiling is not in its space: {}", record.tiling));
    } else if (match.distance <= kFurthestNeighbour) {
      const bool variant = match.source == bank::Source::Variant;
      explain(difference(match, key));
      auto tiling = kernels::carry_tiling(subgraph, target, space(),
                                          search::refit_tiling(space(), record.tiling));
      if (!tiling) continue;
      return {std::move(*tiling), variant ? Source::Variant : Source::Nearest, std::move(record),
              std::move(miss)};
    }
  }
  explain(kUntuned);
  return {space().default_tiling(), Source::Default, std::nullopt, std::move(miss)};
}

Selection select_winner(const bank::Snapshot& snapshot, const graph::Subgraph& subgraph,
                        const kernels::Target& target) {
  const support::Key key = graph::make_key(subgraph, target.threads);
  const auto verdict = snapshot.verdict(key, kFramework, allowed_lanes(target, key));
  if (verdict && !verdict->won()) {
    return {.miss = fmt::format("PyTorch {} won the race{}: {:.1f} us against {:.1f} us",
                                verdict->release, verdict->busy ? ", on a busy machine" : "",
                                verdict->framework_us, verdict->our_us)};
  }
  // Shapes that change every step all end here, before the milliseconds that a space takes.
  const std::vector<bank::Match> best = snapshot.lookup(key, allowed_lanes(target, key), 1);
  if (best.empty()) return {.miss = kUntuned};
  if (best.front().source != bank::Source::Exact) return {.miss = difference(best.front(), key)};
  Selection selection = select_tiling(snapshot, subgraph, target);
  if (selection.source != Source::Exact) return selection;
  if (!verdict) return {.miss = "it was tuned, but not raced against PyTorch"};
  if (!selection.record || selection.record->lane == verdict->lane) return selection;
  // The lanes' records were timed side by side. Their races may have been minutes apart, with the
  // framework several times slower in one, so those say only whether a lane may be used.
  const auto own = snapshot.verdict(key, kFramework, {selection.record->lane});
  if (own && own->won()) return selection;
  selection.tiling =
      kernels::read_tiling(subgraph, target, verdict->tiling).value_or(selection.tiling);
  return selection;
}

}  // namespace aoe::plan
