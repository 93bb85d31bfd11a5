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
#include "bank/shelf.h"

namespace aoe::bank {
namespace {

using VerdictRows = std::span<const VerdictRow>;

/// On a thread of its own, if one can be had.
constexpr auto kSideBySide = std::launch::async | std::launch::deferred;

void load_custom(const Location& location, Shelf& shelf) {
  if (location.folder.empty()) return;
  const auto records = Database::read(database_file(location.folder));
  if (!records) return;
  // The first connection's lock keeps writers out, so the second sees the same moment.
  const auto verdicts = Database::read(database_file(location.folder));
  auto other_half = std::async(kSideBySide, [&] {
    if (verdicts) verdicts->scan_verdicts([&](const VerdictRow& row) { shelf.add_verdict(row); });
  });
  records->scan_records([&](const Row& row) { shelf.add_record(row); });
  other_half.get();
}

void load_builtin(const Location& location, Shelf& shelf) {
  if (location.builtin_file.empty()) return;
  ChipEntries chips = skim_json_lines(location.builtin_file);
  std::vector<Entry>& entries = chips[location.builtin_file.stem().string()];
  // Joined exports may repeat an entry. Its replaced copy sorts first, and is the one that counts.
  std::ranges::sort(entries, {},
                    [](const Entry& e) { return std::pair{e.identity(), !e.replaced}; });
  const Entry* previous = nullptr;
  for (const Entry& entry : entries) {
    const bool repeated = previous != nullptr && previous->identity() == entry.identity();
    previous = &entry;
    if (entry.replaced || repeated) continue;
    if (entry.kind == kRecordKind) shelf.add_record(row_of(entry));
    if (entry.kind == kVerdictKind) shelf.add_verdict(row_of(entry));
  }
}

/// A record that cannot be parsed is a miss. `aoe bank verify` names it.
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

/// Of one key's verdicts, the latest of each lane, and of those the one that gains most.
const VerdictRow* ruling(VerdictRows rows, std::string_view framework, const Lanes& lanes) {
  const VerdictRow* best = nullptr;
  for (const std::string& lane : lanes) {
    const VerdictRow* latest = nullptr;
    for (const VerdictRow& row : rows) {
      if (row.lane == lane && row.framework == framework) latest = &row;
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
  std::unique_ptr<Shelf> custom;
  std::unique_ptr<Shelf> builtin;
  std::vector<std::string> warnings;

  [[nodiscard]] std::array<const Shelf*, 2> shelves() const {
    return {custom.get(), builtin.get()};
  }

  void add_same_sizes(Source source, const support::Key& key, const Lanes& lanes,
                      std::vector<Match>& matches) const {
    for (const Shelf* shelf : shelves()) {
      for (const Row& row : shelf->records_like(key)) {
        if ((row.variant == key.variant) != (source == Source::Exact)) continue;
        if (!allows(lanes, row.lane)) continue;
        add_match(row, {.source = source, .builtin = shelf == builtin.get()}, matches);
      }
    }
  }
};

std::string_view name_of(Source source) {
  if (source == Source::Exact) return "exact";
  return source == Source::Variant ? "variant" : "nearest";
}

Snapshot::Snapshot(const Location& location) {
  auto contents = std::make_shared<Contents>();
  const auto load = [&](void (*fill)(const Location&, Shelf&), std::string& fault) {
    try {
      auto shelf = std::make_unique<Shelf>();
      fill(location, *shelf);
      return shelf;
    } catch (const std::exception& error) {
      fault = error.what();
      return std::make_unique<Shelf>();
    }
  };
  std::array<std::string, 2> faults;
  auto builtin = std::async(kSideBySide, load, load_builtin, std::ref(faults[1]));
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

std::vector<Match> Snapshot::exact(const support::Key& key, const Lanes& lanes) const {
  std::vector<Match> matches;
  if (contents_) contents_->add_same_sizes(Source::Exact, key, lanes, matches);
  sort_matches(key, matches);
  return matches;
}

std::vector<Match> Snapshot::lookup(const support::Key& key, const Lanes& lanes,
                                    std::size_t limit) const {
  if (!contents_) return {};
  std::vector<Match> matches;
  contents_->add_same_sizes(Source::Exact, key, lanes, matches);
  if (matches.size() < limit) contents_->add_same_sizes(Source::Variant, key, lanes, matches);
  const std::size_t missing = limit - std::min(limit, matches.size());
  for (const Shelf* shelf : contents_->shelves()) {
    for (const Shelf::Neighbour& neighbour : shelf->nearest(key, lanes, missing)) {
      add_match(*neighbour.row,
                {.source = Source::Nearest,
                 .builtin = shelf == contents_->builtin.get(),
                 .distance = neighbour.distance},
                matches);
    }
  }
  sort_matches(key, matches);
  if (matches.size() > limit) matches.resize(limit);
  return matches;
}

std::optional<Verdict> Snapshot::verdict(const support::Key& key, std::string_view framework,
                                         const Lanes& lanes) const {
  if (!contents_) return std::nullopt;
  const std::string sizes = join_sizes(key.sizes);
  const Row wanted{.family = key.family, .sizes = sizes, .variant = key.variant};
  for (const Shelf* shelf : contents_->shelves()) {
    const VerdictRow* row = ruling(shelf->verdicts_of(wanted), framework, lanes);
    if (row == nullptr) continue;
    try {
      return to_verdict(*row);
    } catch (const std::invalid_argument&) {
      break;
    }
  }
  return std::nullopt;
}

std::map<std::string, double> Snapshot::gain_us_per_call(std::string_view framework,
                                                         const Lanes& lanes) const {
  if (!contents_) return {};
  std::map<std::string_view, double> gains;
  for (const Shelf* shelf : contents_->shelves()) {
    for (VerdictRows rest = shelf->verdicts(); !rest.empty();) {
      const VerdictRow* row = ruling(take_key(rest), framework, lanes);
      if (row == nullptr || row->gain_us_per_call <= 0) continue;
      const bool overruled =
          shelf == contents_->builtin.get() &&
          ruling(contents_->custom->verdicts_of(*row), framework, lanes) != nullptr;
      if (!overruled) gains[row->framework_op] += row->gain_us_per_call;
    }
  }
  return {gains.begin(), gains.end()};
}

}  // namespace aoe::bank
