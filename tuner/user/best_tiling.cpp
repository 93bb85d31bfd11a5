#include "tuner/user/best_tiling.h"

#include <fmt/format.h>

#include <algorithm>

#include "tuner/user/tiling_json.h"
#include "tuner/user/user_problem.h"

namespace aoe::tuner {
namespace {

bool names_a_knob(const search::Space& space, const std::string& tiling) {
  return std::ranges::any_of(space.knobs, [words = ' ' + tiling](const search::Knob& knob) {
    return words.find(' ' + knob.name + '=') != std::string::npos;
  });
}

std::string line_for_each_knob(const char* format, const t1::ConfigurationSpace& space,
                               const search::Tiling& tiling) {
  const t1::Value::List values = space.values_of(tiling);
  std::string text;
  for (std::size_t k = 0; k < tiling.size(); ++k) {
    text += fmt::format(fmt::runtime(format), space.parameters()[k].name, values[k].spelling());
  }
  return text;
}

}  // namespace

BestTiling find_best_tiling(const t1::ProblemFile& file, std::optional<int> threads,
                            const bank::Snapshot& snapshot) {
  constexpr std::size_t kMostRecords = 256;
  std::vector<bank::Match> matches = snapshot.lookup(file.key(threads), {""}, kMostRecords);
  // Times of different sources do not compare, so of those the latest is taken.
  const auto stale =
      std::ranges::equal_range(matches, bank::MatchKind::Variant, {}, &bank::Match::source);
  std::ranges::sort(stale, std::greater{},
                    [](const bank::Match& match) { return match.record.id; });

  const search::Space space = file.space.search_space();
  const search::Space listed{space.knobs, space.starts};
  for (const bank::Match& match : matches) {
    const std::string& text = match.record.tiling;
    const std::optional<search::Tiling> tiling = search::parse_tiling(listed, text);
    if (match.record.generator_version != kUserProblemVersion || !tiling ||
        !names_a_knob(space, text))
      continue;
    const bool exact = match.source == bank::MatchKind::Exact;
    if (space.contains(*tiling)) return {*tiling, exact ? "exact" : "nearest"};
    // A condition may read the sizes, and so rule out the winner of others.
    if (match.source == bank::MatchKind::Nearest)
      return {search::refit_tiling(space, text), "nearest"};
  }
  return {space.default_tiling(), "default"};
}

std::string to_lines(const t1::ProblemFile& file, const BestTiling& best) {
  return line_for_each_knob("{}={}\n", file.space, best.tiling);
}

std::string to_json(const t1::ProblemFile& file, const BestTiling& best) {
  const nlohmann::ordered_json object{{"tiling", tiling_json(file.space, best.tiling)},
                                      {"source", best.source}};
  return object.dump() + '\n';
}

std::string to_header(const t1::ProblemFile& file, const BestTiling& best) {
  return fmt::format("// The {} tiling of {}, as aoe best wrote it.\n", best.source,
                     file.description()) +
         line_for_each_knob("#define {} {}\n", file.space, best.tiling);
}

}  // namespace aoe::tuner
