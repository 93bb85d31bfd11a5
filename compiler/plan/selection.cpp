#include "compiler/plan/selection.h"

#include <fmt/format.h>

#include <utility>

#include "graph/key.h"

namespace aoe::plan {
namespace {

constexpr std::string_view kWinogradClass = "winograd";
constexpr std::string_view kInnerProductClass = "inner_product";

/// The largest distance between shapes, in doublings, at which a neighbour's tiling is a better
/// guess than the analytic default. It is enough to get from training at batch 8 to serving at
/// batch 1.
constexpr double kMaxNeighbourDistance = 3.1;

constexpr const char* kUntuned = "it has not been tuned";

/// Explains how a record of another key differs from this key.
std::string explain_difference(const bank::Match& match, const support::Key& key) {
  if (match.distance > kMaxNeighbourDistance) return kUntuned;
  if (match.source == bank::MatchKind::Nearest)
    return "it was tuned at other sizes: " + match.record.description;
  return fmt::format("it differs in {}: it was tuned as {}, and is used as {}",
                     graph::differing_fields(match.record.key.variant, key.variant),
                     match.record.key.variant, key.variant);
}

}  // namespace

compiler::Target target_for(const target::Chip& chip, int threads,
                            const support::Environment& environment) {
  return {chip, chip.gpu ? 1 : threads, environment.winograd};
}

bank::AccuracyClasses allowed_accuracy_classes(const compiler::Target& target) {
  bank::AccuracyClasses classes{""};
  if (target.winograd) classes.emplace_back(kWinogradClass);
  if (target.winograd) classes.emplace_back(kInnerProductClass);
  return classes;
}

bank::AccuracyClasses allowed_accuracy_classes(const compiler::Target& target,
                                               const support::Key& key) {
  bank::AccuracyClasses classes = allowed_accuracy_classes(target);
  if (key.family.starts_with("matmul.")) std::erase(classes, kWinogradClass);
  return classes;
}

std::string name_of(compiler::AccuracyClass accuracy) {
  if (accuracy == compiler::AccuracyClass::InnerProduct) return std::string{kInnerProductClass};
  return std::string{accuracy == compiler::AccuracyClass::Winograd ? kWinogradClass : ""};
}

std::string_view name_of(TilingOrigin origin) {
  switch (origin) {
    case TilingOrigin::Exact:
      return "exact";
    case TilingOrigin::Variant:
      return "variant";
    case TilingOrigin::Nearest:
      return "nearest";
    case TilingOrigin::Default:
      return "default";
  }
  return {};
}

Selection select_tiling(const bank::Snapshot& snapshot,
                        const compiler::KernelGenerator& generator) {
  const compiler::Target& target = generator.target();
  const support::Key key = graph::make_key(generator.subgraph(), target.threads);
  std::string miss;
  const auto explain = [&](std::string reason) {
    if (miss.empty()) miss = std::move(reason);
  };
  for (bank::Match& match : snapshot.lookup(key, allowed_accuracy_classes(target, key))) {
    bank::Record& record = match.record;
    if (record.generator_version != compiler::kGeneratorVersion) {
      explain(fmt::format("the record is from generator version {}, and this is {}",
                          record.generator_version, compiler::kGeneratorVersion));
    } else if (match.source == bank::MatchKind::Exact) {
      if (auto tiling = generator.parse_tiling(record.tiling)) {
        return {std::move(*tiling), TilingOrigin::Exact, std::move(record), {}};
      }
      explain(fmt::format("the record's tiling is not in its space: {}", record.tiling));
    } else if (match.distance <= kMaxNeighbourDistance) {
      const bool variant = match.source == bank::MatchKind::Variant;
      explain(explain_difference(match, key));
      auto tiling =
          generator.transfer_tiling(search::refit_tiling(generator.space(), record.tiling));
      if (!tiling) continue;
      return {std::move(*tiling), variant ? TilingOrigin::Variant : TilingOrigin::Nearest,
              std::move(record), std::move(miss)};
    }
  }
  explain(kUntuned);
  return {generator.space().default_tiling(), TilingOrigin::Default, std::nullopt, std::move(miss)};
}

Selection select_winner(const bank::Snapshot& snapshot, const graph::Subgraph& subgraph,
                        const compiler::Target& target) {
  const support::Key key = graph::make_key(subgraph, target.threads);
  const auto verdict = snapshot.verdict(key, kFramework, allowed_accuracy_classes(target, key));
  if (verdict && !verdict->won()) {
    return {.miss = fmt::format("PyTorch {} won the race{}: {:.1f} us against {:.1f} us",
                                verdict->release, verdict->busy ? ", on a busy machine" : "",
                                verdict->framework_us, verdict->our_us)};
  }
  // Return early if there is no exact record. Shapes that change every step end here, and building
  // a space would cost them milliseconds.
  const std::vector<bank::Match> best =
      snapshot.lookup(key, allowed_accuracy_classes(target, key), 1);
  if (best.empty()) return {.miss = kUntuned};
  if (best.front().source != bank::MatchKind::Exact)
    return {.miss = explain_difference(best.front(), key)};
  const compiler::KernelGenerator generator{subgraph, target};
  Selection selection = select_tiling(snapshot, generator);
  if (selection.origin != TilingOrigin::Exact) return selection;
  if (!verdict) return {.miss = "it was tuned, but not raced against PyTorch"};
  if (!selection.record || selection.record->accuracy_class == verdict->accuracy_class)
    return selection;
  // The records of the two accuracy classes were timed side by side, so their ranking is reliable.
  // Their races may have run minutes apart, with PyTorch several times slower in one of them, so a
  // race only decides whether a class may be used.
  const auto own = snapshot.verdict(key, kFramework, {selection.record->accuracy_class});
  if (own && own->won()) return selection;
  selection.tiling = generator.parse_tiling(verdict->tiling).value_or(selection.tiling);
  return selection;
}

}  // namespace aoe::plan
