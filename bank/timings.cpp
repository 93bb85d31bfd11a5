#include "bank/timings.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "bank/database.h"
#include "bank/files.h"

namespace aoe::bank {
namespace {

std::optional<Timings> parse_timings(const std::string& text) {
  try {
    const auto body = nlohmann::json::parse(text);
    Timings timings;
    for (const nlohmann::json& pair : body.at("timings")) {
      Timing& trial = timings.trials.emplace_back(Timing{pair.at(0).get<std::string>()});
      const nlohmann::json& outcome = pair.at(1);
      if (outcome.is_string()) {
        trial.failure = outcome.get<std::string>();
      } else {
        trial.us = outcome.get<double>();
      }
    }
    if (const auto ended = body.find("ended"); ended != body.end()) {
      timings.ended = {ended->at("space").get<std::string>(), ended->at("shard").get<int>(),
                       ended->at("shards").get<int>()};
    }
    return timings;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::string body_of(const Timings& timings) {
  using nlohmann::json;
  json body{{"timings", json::array()}};
  for (const auto& [tiling, us, failure] : timings.trials) {
    body["timings"].push_back(json::array({tiling, failure.empty() ? json(us) : json(failure)}));
  }
  if (const auto& ended = timings.ended) {
    body["ended"] = {{"space", ended->space}, {"shard", ended->shard}, {"shards", ended->shards}};
  }
  return body.dump();
}

}  // namespace

std::vector<Timings> read_timings(const std::filesystem::path& folder, const support::Key& key) {
  const auto database = Database::read(database_file(folder));
  if (!database) return {};
  std::vector<Entry> entries = database->current(kTimingsKind, key);
  std::ranges::sort(entries, {}, &Entry::id);
  std::vector<Timings> all;
  for (const Entry& entry : entries) {
    if (auto timings = parse_timings(entry.body)) all.push_back(*std::move(timings));
  }
  return all;
}

void store_timings(const std::filesystem::path& folder, const support::Key& key,
                   const Timings& timings, bool replace_earlier) {
  create_bank_files(folder);
  Database database = Database::write(database_file(folder));
  std::vector<Entry> changes;
  if (replace_earlier) changes = database.current(kTimingsKind, key);
  for (Entry& earlier : changes) earlier.replaced = true;
  changes.push_back({.kind = std::string{kTimingsKind},
                     .family = key.family,
                     .sizes = join_sizes(key.sizes),
                     .variant = key.variant,
                     .id = new_id(),
                     .body = body_of(timings)});
  database.add(changes);
  database.commit();
}

}  // namespace aoe::bank
