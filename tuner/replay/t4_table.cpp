// Reads T4 results, as AOE, Kernel Tuner and KTT write them.
#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <stdexcept>

#include "tuner/replay/table.h"

namespace aoe::tuner {
namespace {

using T4Json = nlohmann::ordered_json;

double milliseconds_in(const std::string& unit) {
  // Published files have "miliseconds".
  static const std::map<std::string, double> units{
      {"nanoseconds", 1e-6}, {"ns", 1e-6},        {"microseconds", 1e-3},
      {"us", 1e-3},          {"milliseconds", 1}, {"ms", 1},
      {"miliseconds", 1},    {"seconds", 1e3},    {"s", 1e3}};
  const auto found = units.find(boost::to_lower_copy(unit));
  if (found != units.end()) return found->second;
  throw std::invalid_argument(fmt::format("\"{}\" is not a unit of time", unit));
}

/// Nothing for a trial that failed. `unit` holds where the measurement names none.
std::optional<double> time_ms_of(const T4Json& result, const std::string& unit) {
  if (result.value("invalidity", "correct") != "correct" || result.value("correctness", 1.0) == 0) {
    return std::nullopt;
  }
  for (const T4Json& measurement : result.value("measurements", T4Json::array())) {
    // The second is KTT's name.
    const std::string name = measurement.value("name", "");
    if (name != "time" && name != "TotalDuration") continue;
    const T4Json& value = measurement.at("value");
    if (!value.is_number() || value <= 0) return std::nullopt;
    const std::string own = measurement.value("unit", "");
    return value.get<double>() * milliseconds_in(own.empty() ? unit : own);
  }
  auto runtimes = result.at("times").value("runtimes", std::vector<double>{});
  if (runtimes.empty())
    throw std::invalid_argument("it has no measurement named time, and no runtimes");
  std::ranges::sort(runtimes);
  return runtimes[runtimes.size() / 2] * milliseconds_in(unit);
}

/// Adds the result's row, unless it broke a constraint or repeats one.
void add_t4_row(const T4Json& result, const std::string& unit, std::set<Cells>& seen,
                Table& table) {
  if (result.value("invalidity", "") == "constraints") return;
  const T4Json& configuration = result.at("configuration");
  if (table.header.empty()) {
    for (const auto& knob : configuration.items()) table.header.push_back(knob.key());
  }
  if (configuration.size() != table.header.size()) {
    throw std::invalid_argument("its knobs are not those of the first result");
  }
  Cells cells;
  for (const std::string& knob : table.header) {
    const T4Json& value = configuration.at(knob);
    cells.push_back(value.is_string() && value != "" ? value.get<std::string>() : value.dump());
  }
  if (!seen.insert(cells).second) return;
  const std::optional<double> time = time_ms_of(result, unit);
  cells.push_back(time ? fmt::to_string(*time) : "failed");
  table.rows.push_back({table.rows.size() + 1, std::move(cells)});
}

}  // namespace

Table read_t4_table(const std::string& text) {
  Table table;
  std::string place = "it is not T4 results";
  try {
    const T4Json file = T4Json::parse(text);
    const std::string unit = file.value("metadata", T4Json::object()).value("timeunit", "ms");
    std::set<Cells> seen;
    const T4Json& results = file.at("results");
    for (std::size_t i = 0; i < results.size(); ++i) {
      place = fmt::format("results[{}]", i);
      add_t4_row(results.at(i), unit, seen, table);
    }
  } catch (const T4Json::exception& error) {
    const std::string_view what = error.what();
    throw std::invalid_argument(
        fmt::format("{}: {:.200}.", place, what.substr(what.find(' ') + 1)));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}: {}.", place, error.what()));
  }
  if (table.rows.empty() || table.header.empty()) throw std::invalid_argument("it has no results.");
  table.header.emplace_back("time_ms");
  return table;
}

}  // namespace aoe::tuner
