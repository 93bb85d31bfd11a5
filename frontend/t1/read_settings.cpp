// Reads `General`, `Search` and `Budget`.
#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "frontend/t1/readers.h"

namespace aoe::t1 {
namespace {

void read_general(const Field& general, ProblemFile& problem) {
  general.allow_only(
      {"BenchmarkName", "FormatVersion", "LoggingLevel", "TimeUnit", "OutputFile", "OutputFormat"});
  RunSettings& settings = problem.settings;
  if (const auto name = general.find("BenchmarkName")) problem.name = name->text();
  if (const auto version = general.find("FormatVersion"); version && version->count(0) > 1) {
    version->refuse("is above 1, the only version that AOE reads");
  }
  if (const auto level = general.find("LoggingLevel")) {
    settings.log_level = level->one_of({"Off", "Error", "Warning", "Info", "Debug"}) == 0
                             ? "null"
                             : boost::to_lower_copy(level->text());
  }
  if (const auto unit = general.find("TimeUnit")) settings.time_unit = read_time_unit(*unit);
  if (const auto file = general.find("OutputFile"))
    settings.results_file = file->text() + ".t4.json";
  if (const auto format = general.find("OutputFormat");
      format && format->one_of({"XML", "JSON", "JSON_T4"}) == 0) {
    warn_of_unused(*format, "AOE writes T4 results as JSON, and no XML", problem);
  }
}

void read_search(const Field& search, ProblemFile& problem) {
  search.allow_only({"Name", "Attributes"});
  const Field field = search.at("Name");
  const std::string name = boost::to_lower_copy(field.text());
  RunSettings& settings = problem.settings;
  if (name == "random" || name == "random_sample") {
    settings.strategy = "random";
  } else if (name == "ga" || name == "genetic_algorithm" || name == "rl") {
    settings.strategy = name == "rl" ? "RL" : "GA";
  } else if (name == "deterministic" || name == "brute_force") {
    settings.exhaustive = true;
  } else {
    warn_of_unused(field, fmt::format("AOE has no {} search, and uses GA", field.text()), problem);
  }
  if (!search.items_of("Attributes").empty()) {
    warn_of_unused(search.at("Attributes"), "AOE's strategies have no settings", problem);
  }
}

void read_budget(const Field& budget, RunSettings& settings) {
  budget.allow_only({"Type", "BudgetValue"});
  const Field value = budget.at("BudgetValue");
  const auto lower = [](auto& limit, auto to) { limit = std::min(limit.value_or(to), to); };
  switch (
      budget.at("Type").one_of({"TuningDuration", "ConfigurationCount", "ConfigurationFraction"})) {
    case 0:
      return lower(settings.time_budget_s, value.positive());
    case 1:
      return lower(settings.max_trials, value.count(1));
    default:
      if (value.positive() > 1) value.refuse("is a fraction, so it must be at most 1");
      return lower(settings.share_of_space, value.positive());
  }
}

}  // namespace

TimeUnit read_time_unit(const Field& field) {
  return kTimeUnits.at(field.one_of({"Nanoseconds", "Microseconds", "Milliseconds", "Seconds"}));
}

void read_settings(const Field& root, ProblemFile& problem) {
  if (const auto general = root.find("General")) read_general(*general, problem);
  if (const auto search = root.find("Search")) read_search(*search, problem);
  for (const Field& budget : root.items_of("Budget")) read_budget(budget, problem.settings);
  if (const auto config = root.find("BenchmarkConfig")) {
    warn_of_unused(*config, "it is not part of T1", problem);
  }
}

}  // namespace aoe::t1
