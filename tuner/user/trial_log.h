// Every trial of a user's problem: those of this run, and those that the bank kept from earlier
// ones.
#pragma once

#include <cstddef>
#include <ctime>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bank/timings.h"
#include "search/outcome.h"
#include "search/space.h"

namespace aoe::tuner {

struct LoggedTrial {
  search::Tiling tiling;
  std::vector<double> times_s;  ///< Each of its readings.
  std::optional<search::Failure> failure;
  bool stored = false;

  // The bank does not keep these.
  std::time_t date = 0;
  std::string error;
  double build_s = 0;
  double reading_s = 0;  ///< The wall time of its latest reading.

  /// Its time is the median.
  [[nodiscard]] search::Outcome outcome() const;
};

class TrialLog {
 public:
  /// It keeps nothing beyond this run.
  TrialLog() = default;
  /// Reads the key's timings, and takes those whose tilings are in `space`. `search` describes this
  /// run. With `afresh`, timings are dropped if they come from that same search.
  TrialLog(std::filesystem::path bank, support::Key key, search::Space space,
           bank::EndedSearch search, bool afresh);

  /// Whether there are timings, but from no search of this space and shard that came to its end.
  [[nodiscard]] bool unfinished() const { return unfinished_; }
  /// In the order of their first trials.
  [[nodiscard]] const std::vector<LoggedTrial>& trials() const { return trials_; }
  /// The tiling must have one.
  [[nodiscard]] LoggedTrial& at(const search::Tiling& tiling) {
    return trials_[places_.at(tiling)];
  }
  /// Starts an entry, in place of the tiling's earlier one.
  LoggedTrial& begin(const search::Tiling& tiling);

  /// Adds what is new to the bank. `ended` says that the search needs no resuming.
  void store(bool ended = false);
  /// Stores every few seconds, which bounds what a killed run loses.
  void store_if_due();

 private:
  void add_stored(const bank::Timing& timing);

  std::filesystem::path bank_;
  support::Key key_;
  search::Space space_;
  bank::EndedSearch search_;
  bool unfinished_ = false;
  bool replace_earlier_ = false;
  double stored_at_s_ = 0;
  std::vector<LoggedTrial> trials_;
  std::map<search::Tiling, std::size_t> places_;
};

}  // namespace aoe::tuner
