#include "converter/layer_profile.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "support/deadline.h"
#include "tuner/measure/statistics.h"

namespace aoe::converter {

std::string LayerTime::name() const {
  if (!note.nodes.empty()) return note.nodes.front();
  return "(" + (note.op.empty() ? "unnamed" : note.op) + ")";
}

LayerProfile profile_layers(const runtime::Session& session, Feed& feed, std::optional<int> loop) {
  if (session.chip().gpu)
    throw std::invalid_argument("--profile needs a model that was converted for the CPU.");
  constexpr int kMostRuns = 1000;
  const auto& ports = session.contents().specialisations[feed.specialisation].inputs;
  LayerProfile result{shapes_in_words(ports_with(ports, feed.inputs))};
  run_feed(session, feed);
  std::map<const void*, std::vector<double>> times_ms;
  const double end_s = support::now_s() + 1;
  for (int run = 0; run < loop.value_or(kMostRuns); ++run) {
    runtime::Profile profile;
    run_feed(session, feed);
    for (const runtime::Profile::Event& event : profile.events) {
      std::vector<double>& own = times_ms[event.layer];
      own.resize(run + 1);
      own.back() += (event.end_s - event.start_s) * 1e3;
    }
    result.last_run = std::move(profile.events);
    if (!loop && support::now_s() > end_s) break;
  }
  std::map<const void*, std::size_t> positions;
  for (const runtime::Profile::Event& event : result.last_run) {
    const auto [entry, added] = positions.try_emplace(event.layer, result.layers.size());
    if (added) result.layers.push_back({event.note, 0, tuner::median(times_ms[event.layer])});
    ++result.layers[entry->second].calls;
  }
  std::ranges::stable_sort(result.layers, std::greater{}, &LayerTime::ms);
  return result;
}

std::string chrome_trace(std::span<const LayerProfile> profiles) {
  nlohmann::json events = nlohmann::json::array();
  for (std::size_t track = 0; track < profiles.size(); ++track) {
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", 0},
                      {"tid", track},
                      {"args", {{"name", profiles[track].title}}}});
    const std::vector<runtime::Profile::Event>& run = profiles[track].last_run;
    for (const runtime::Profile::Event& event : run) {
      events.push_back(
          {{"ph", "X"},
           {"name", LayerTime{event.note}.name()},
           {"cat", event.note.op},
           {"pid", 0},
           {"tid", track},
           {"ts", (event.start_s - run.front().start_s) * 1e6},
           {"dur", (event.end_s - event.start_s) * 1e6},
           {"args", {{"subgraph", event.note.description}, {"nodes", event.note.nodes}}}});
    }
  }
  const nlohmann::json trace{{"traceEvents", events}, {"displayTimeUnit", "ms"}};
  return trace.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace aoe::converter
