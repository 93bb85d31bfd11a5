#include "tools/cli/replay_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/algorithm/string/predicate.hpp>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "search/strategy.h"
#include "tools/cli/print.h"
#include "tuner/replay/replay.h"

namespace aoe::cli {
namespace {

using search::Learning;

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

}  // namespace

int run_replay(const ReplayOptions& options) {
  const std::string_view kind = parse_mode(options.mode);
  const Learning learning = parse_learning(options.learning, kind);
  const tuner::Replay result =
      tuner::replay(tuner::read_recorded_space(options.file), kind,
                    {.seed = options.seed, .learning = learning}, options.max_trials);

  nlohmann::ordered_json report{{"strategy", kind},
                                {"trials", result.times_ms.size()},
                                {"best_ms", nullptr},
                                {"optimum_ms", result.optimum_ms},
                                {"best", nullptr}};
  if (result.best_ms) {
    report["best_ms"] = *result.best_ms;
    report["best"] = result.best;
  }
  if (options.as_json) {
    report["times_ms"] = result.times_ms;  // JSON writes the infinity of a failure as null.
    print(report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  } else {
    for (const auto& [name, value] : report.items()) {
      const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      print("{:<12}{}\n", name, value.is_null() ? "none" : text);
    }
  }
  if (!result.best_ms) throw std::runtime_error("every trial failed. Raise --max_trials.");
  return 0;
}

}  // namespace aoe::cli
