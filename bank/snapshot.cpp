#include "bank/snapshot.h"

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <future>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "bank/database.h"
#include "bank/files.h"
#include "bank/json_lines.h"
#include "bank/record_index.h"

namespace aoe::bank {
namespace {

using VerdictRows = std::span<const VerdictRow>;

/// Runs on a new thread, or on the calling one if none can be started.
constexpr auto kInParallel = std::launch::async | std::launch::deferred;

void load_custom(const Location& location, RecordIndex& index) {
  if (location.folder.empty()) return;
  const auto records = Database::read(database_file(location.folder));
  if (!records) return;
  // The first connection's lock keeps writers out, so the second sees the same contents.
  const auto verdicts = Database::read(database_file(location.folder));
  auto verdict_scan = std::async(kInParallel, [&] {
    if (verdicts) verdicts->scan_verdicts([&](const VerdictRow& row) { index.add_verdict(row); });
  });
  records->scan_records([&](const Row& row) { index.add_record(row); });
  verdict_scan.get();
}

void load_builtin(const Location& location, RecordIndex& index) {
  if (location.builtin_file.empty()) return;
  ChipEntries chips = index_json_lines(location.builtin_file);
  std::vector<Entry>& entries = chips[location.builtin_file.stem().string()];
  // Joined exports may repeat an entry. Its replaced copy sorts first, and is the one that counts.
  std::ranges::sort(entries, {},
                    [](const Entry& e) { return std::pair{e.identity(), !e.replaced}; });
  const Entry* previous = nullptr;
  for (const Entry& entry : entries) {
    const bool repeated = previous != nullptr && previous->identity() == entry.identity();
    previous = &entry;
    if (entry.replaced || repeated) continue;
    if (entry.kind == kRecordKind) index.add_record(row_of(entry));
    if (entry.kind == kVerdictKind) index.add_verdict(row_of(entry));
  }
}

/// Skips a record that cannot be parsed. `aoe bank verify` reports it.
void add_match(const Row& row, Match match, std::vector<Match>& matches) {
  try {
    match.record = to_record(row);
  } catch (const std::invalid_argument&) {
    return;
  }
  matches.push_back(std::move(match));
}

void sort_matches(const support::Key& key, std::vector<Match>& matches) {
  std::ranges::stable_sort(matches, {}, [&](const Match& match) {
    return std::tuple{match.source, match.distance, match.builtin,
                      variant_distance(match.record.key.variant, key.variant),
                      match.record.tuned_us};
  });
}

/// Given one key's verdicts, takes the latest of each accuracy class, and returns the one with the
/// largest gain.
const VerdictRow* deciding_verdict(VerdictRows rows, std::string_view framework,
                                   const AccuracyClasses& accuracy_classes) {
  const VerdictRow* best = nullptr;
  for (const std::string& accuracy_class : accuracy_classes) {
    const VerdictRow* latest = nullptr;
    for (const VerdictRow& row : rows) {
      if (row.accuracy_class == accuracy_class && row.framework == framework) latest = &row;
    }
    if (latest == nullptr) continue;
    if (best == nullptr || latest->gain_us_per_call > best->gain_us_per_call) best = latest;
  }
  return best;
}

/// Takes the rows of the first key off the front.
VerdictRows take_key(VerdictRows& rows) {
  const Row& first = rows.front();
  const VerdictRows taken{rows.begin(), std::ranges::find_if(rows, [&](const Row& row) {
                            return row.sizes != first.sizes || row.variant != first.variant ||
                                   row.family != first.family;
                          })};
  rows = rows.subspan(taken.size());
  return taken;
}

}  // namespace

struct Snapshot::Contents {
  std::unique_ptr<RecordIndex> custom;
  std::unique_ptr<RecordIndex> builtin;
  std::vector<std::string> warnings;

  [[nodiscard]] std::array<const RecordIndex*, 2> indexes() const {
    return {custom.get(), builtin.get()};
  }

  void add_same_sizes(MatchKind source, const support::Key& key,
                      const AccuracyClasses& accuracy_classes, std::vector<Match>& matches) const {
    for (const RecordIndex* index : indexes()) {
      for (const Row& row : index->records_with_sizes(key)) {
        if ((row.variant == key.variant) != (source == MatchKind::Exact)) continue;
        if (!allows(accuracy_classes, row.accuracy_class)) continue;
        add_match(row, {.source = source, .builtin = index == builtin.get()}, matches);
      }
    }
  }
};

std::string_view name_of(MatchKind source) {
  if (source == MatchKind::Exact) return "exact";
  return source == MatchKind::Variant ? "variant" : "nearest";
}

Snapshot::Snapshot(const Location& location) {
  auto contents = std::make_shared<Contents>();
  const auto load = [&](void (*fill)(const Location&, RecordIndex&), std::string& fault) {
    try {
      auto index = std::make_unique<RecordIndex>();
      fill(location, *index);
      return index;
    } catch (const std::exception& error) {
      fault = error.what();
      return std::make_unique<RecordIndex>();
    }
  };
  std::array<std::string, 2> faults;
  auto builtin = std::async(kInParallel, load, load_builtin, std::ref(faults[1]));
  contents->custom = load(load_custom, faults[0]);
  contents->builtin = builtin.get();
  for (std::string& fault : faults) {
    if (!fault.empty()) contents->warnings.push_back(std::move(fault));
  }
  contents_ = std::move(contents);
}

std::vector<std::string> Snapshot::warnings() const {
  return contents_ ? contents_->warnings : std::vector<std::string>{};
}

std::size_t Snapshot::size() const {
  return contents_ ? contents_->custom->records().size() + contents_->builtin->records().size() : 0;
}

std::vector<Match> Snapshot::exact(const support::Key& key,
                                   const AccuracyClasses& accuracy_classes) const {
  std::vector<Match> matches;
  if (contents_) contents_->add_same_sizes(MatchKind::Exact, key, accuracy_classes, matches);
  sort_matches(key, matches);
  return matches;
}

std::vector<Match> Snapshot::lookup(const support::Key& key,
                                    const AccuracyClasses& accuracy_classes,
                                    std::size_t limit) const {
  if (!contents_) return {};
  std::vector<Match> matches;
  contents_->add_same_sizes(MatchKind::Exact, key, accuracy_classes, matches);
  if (matches.size() < limit)
    contents_->add_same_sizes(MatchKind::Variant, key, accuracy_classes, matches);
  const std::size_t missing = limit - std::min(limit, matches.size());
  for (const RecordIndex* index : contents_->indexes()) {
    for (const RecordIndex::Neighbour& neighbour : index->nearest(key, accuracy_classes, missing)) {
      add_match(*neighbour.row,
                {.source = MatchKind::Nearest,
                 .builtin = index == contents_->builtin.get(),
                 .distance = neighbour.distance},
                matches);
    }
  }
  sort_matches(key, matches);
  if (matches.size() > limit) matches.resize(limit);
  return matches;
}

std::optional<Verdict> Snapshot::verdict(const support::Key& key, std::string_view framework,
                                         const AccuracyClasses& accuracy_classes) const {
  if (!contents_) return std::nullopt;
  const std::string sizes = join_sizes(key.sizes);
  const Row wanted{.family = key.family, .sizes = sizes, .variant = key.variant};
  for (const RecordIndex* index : contents_->indexes()) {
    const VerdictRow* row =
        deciding_verdict(index->verdicts_of(wanted), framework, accuracy_classes);
    if (row == nullptr) continue;
    try {
      return to_verdict(*row);
    } catch (const std::invalid_argument&) {
      break;
    }
  }
  return std::nullopt;
}

std::map<std::string, double> Snapshot::gain_us_per_call(
    std::string_view framework, const AccuracyClasses& accuracy_classes) const {
  if (!contents_) return {};
  std::map<std::string_view, double> gains;
  for (const RecordIndex* index : contents_->indexes()) {
    for (VerdictRows rest = index->verdicts(); !rest.empty();) {
      const VerdictRow* row = deciding_verdict(take_key(rest), framework, accuracy_classes);
      if (row == nullptr || row->gain_us_per_call <= 0) continue;
      const bool has_custom_verdict = index == contents_->builtin.get() &&
                                      deciding_verdict(contents_->custom->verdicts_of(*row),
                                                       framework, accuracy_classes) != nullptr;
      if (!has_custom_verdict) gains[row->framework_op] += row->gain_us_per_call;
    }
  }
  return {gains.begin(), gains.end()};
}

}  // namespace aoe::bank
