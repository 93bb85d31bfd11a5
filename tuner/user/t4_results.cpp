#include "tuner/user/t4_results.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include "tuner/user/tiling_json.h"

namespace aoe::tuner {
namespace {

const char* invalidity_of(std::optional<search::Failure> failure) {
  if (!failure) return "correct";
  if (failure == search::Failure::CompileError) return "compile";
  if (failure == search::Failure::WrongResult) return "correctness";
  return failure == search::Failure::Timeout ? "timeout" : "runtime";
}

nlohmann::ordered_json t4_result(const t1::ProblemFile& file, const LoggedTrial& trial) {
  using Json = nlohmann::ordered_json;
  const t1::TimeUnit& unit = file.settings.time_unit;
  // Nine digits hide the rounding of the change of units.
  const auto in_unit = [&](double seconds) {
    return std::stod(fmt::format("{:.9g}", seconds / unit.seconds));
  };
  Json result;
  Json times;
  if (trial.date != 0) {
    result["timestamp"] = fmt::format("{:%F %T}+00:00", fmt::gmtime(trial.date));
    times["compilation_time"] = in_unit(trial.build_s);
  }
  times["runtimes"] = Json::array();
  for (const double seconds : trial.times_s) times["runtimes"].push_back(in_unit(seconds));
  result["configuration"] = tiling_json(file.space, trial.tiling);
  result["times"] = times;
  result["invalidity"] = invalidity_of(trial.failure);
  result["correctness"] = trial.failure ? 0 : 1;
  result["measurements"] = Json::array();
  if (!trial.failure) {
    result["measurements"].push_back(
        {{"name", "time"}, {"value", in_unit(trial.outcome().seconds)}, {"unit", unit.symbol}});
  }
  result["objectives"] = Json::array({"time"});
  return result;
}

}  // namespace

std::string to_t4(const t1::ProblemFile& file, const std::string& soc_version,
                  std::span<const LoggedTrial> trials) {
  nlohmann::ordered_json all{{"schema_version", "1.0.0"},
                             {"metadata",
                              {{"autotuner", "AOE"},
                               {"autotuner_version", AOE_VERSION},
                               {"problem", file.description()},
                               {"device", soc_version},
                               {"timeunit", file.settings.time_unit.name}}},
                             {"results", nlohmann::ordered_json::array()}};
  for (const LoggedTrial& trial : trials) all["results"].push_back(t4_result(file, trial));
  return all.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace aoe::tuner
