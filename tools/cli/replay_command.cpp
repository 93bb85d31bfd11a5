#include "tools/cli/replay_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "search/strategy.h"
#include "tools/cli/outputs.h"
#include "tools/cli/replay_csv.h"

namespace aoe::cli {
namespace {

using search::Learning;

/// Tuning compiles a batch in parallel, so a strategy must propose several before it learns.
constexpr std::size_t kBatch = 4;
constexpr double kNever = std::numeric_limits<double>::infinity();

std::string_view parse_mode(const std::string& mode) {
  for (const auto kind : search::strategy_names()) {
    if (boost::iequals(mode, kind)) return kind;
  }
  throw std::invalid_argument(
      fmt::format("--auto_tune_mode is \"{}\", but a replay runs one strategy, out of: {}.", mode,
                  fmt::join(search::strategy_names(), ", ")));
}

Learning parse_learning(const std::string& learning, std::string_view kind) {
  if (learning == "all") return Learning::All;
  if (kind != "RL") throw std::invalid_argument("--learning needs --auto_tune_mode RL.");
  if (learning == "policy") return Learning::Policy;
  if (learning == "model") return Learning::Model;
  if (learning == "none") return Learning::None;
  throw std::invalid_argument(
      fmt::format("--learning is \"{}\". Use all, policy, model or none.", learning));
}

struct Replay {
  /// Of each trial in turn; infinite for a failure, which JSON writes as null.
  std::vector<double> times_ms;
  double best_ms = kNever;
  search::Tiling best;
};

Replay replay(search::Strategy& strategy, const RecordedSpace& recorded, std::size_t max_trials) {
  Replay result;
  while (result.times_ms.size() < max_trials) {
    const auto batch = strategy.ask(std::min(kBatch, max_trials - result.times_ms.size()));
    if (batch.empty()) break;
    for (const search::Tiling& tiling : batch) {
      const double ms = recorded.times_ms.at(tiling).value_or(kNever);
      strategy.tell(tiling, ms == kNever ? search::Outcome::failed(search::Failure::Crash)
                                         : search::Outcome::timed(ms / 1000));
      result.times_ms.push_back(ms);
      if (ms >= result.best_ms) continue;
      result.best_ms = ms;
      result.best = tiling;
    }
  }
  return result;
}

}  // namespace

int run_replay(const ReplayOptions& options) {
  const std::string_view kind = parse_mode(options.mode);
  const Learning learning = parse_learning(options.learning, kind);
  const RecordedSpace recorded = read_recorded_space(options.file);
  const search::Space space{
      .knobs = recorded.knobs,
      .starts = {recorded.first_row},
      .valid = [&](const search::Tiling& tiling) { return recorded.times_ms.contains(tiling); }};
  const auto strategy =
      search::make_strategy(kind, space, {.seed = options.seed, .learning = learning});
  const Replay result = replay(*strategy, recorded, options.max_trials);

  double optimum_ms = kNever;
  for (const auto& [tiling, ms] : recorded.times_ms) {
    optimum_ms = std::min(optimum_ms, ms.value_or(kNever));
  }
  const bool found = result.best_ms != kNever;
  nlohmann::ordered_json report{{"strategy", kind},
                                {"trials", result.times_ms.size()},
                                {"best_ms", nullptr},
                                {"optimum_ms", optimum_ms},
                                {"best", nullptr}};
  if (found) {
    report["best_ms"] = result.best_ms;
    report["best"] = search::format_tiling(space, result.best);
  }
  if (options.as_json) {
    report["times_ms"] = result.times_ms;
    print(report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  } else {
    for (const auto& [name, value] : report.items()) {
      const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      print("{:<12}{}\n", name, value.is_null() ? "none" : text);
    }
  }
  if (!found) throw std::runtime_error("every trial failed. Raise --max_trials.");
  return 0;
}

}  // namespace aoe::cli
