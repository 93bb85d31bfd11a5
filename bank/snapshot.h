// Reading the custom and the built-in bank as they were at one moment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bank/location.h"
#include "bank/record.h"

namespace aoe::bank {

enum class MatchKind : std::uint8_t {
  Exact,
  Variant,  ///< The same family and sizes.
  Nearest,  ///< The same family.
};

/// "exact", "variant" or "nearest".
std::string_view name_of(MatchKind source);

struct Match {
  Record record;
  MatchKind source = MatchKind::Exact;
  bool builtin = false;
  /// The sum of |log2| of the sizes' ratios: 1 when one size is doubled.
  double distance = 0;
};

/// An immutable copy in memory that holds no file or lock. Cheap to copy, and safe across threads
/// and forks.
class Snapshot {
 public:
  /// An empty bank.
  Snapshot() = default;
  /// Creates nothing and needs no write permission. A missing bank counts as empty. So does an
  /// unreadable one, which adds a warning and never throws.
  explicit Snapshot(const Location& location);

  /// One message for each bank that could not be read, naming the file and what to do.
  [[nodiscard]] std::vector<std::string> warnings() const;
  /// The number of current records.
  [[nodiscard]] std::size_t size() const;

  /// The key's own records in `accuracy_classes`: custom before built-in, then fastest first.
  [[nodiscard]] std::vector<Match> exact(const support::Key& key,
                                         const AccuracyClasses& accuracy_classes) const;
  /// Up to `limit` records to try in order: exact ones, other variants, then the nearest sizes.
  [[nodiscard]] std::vector<Match> lookup(const support::Key& key,
                                          const AccuracyClasses& accuracy_classes,
                                          std::size_t limit = 8) const;

  /// Takes the latest verdict of each accuracy class, and returns the one with the largest gain.
  /// The custom bank takes precedence over the built-in one.
  [[nodiscard]] std::optional<Verdict> verdict(const support::Key& key, std::string_view framework,
                                               const AccuracyClasses& accuracy_classes) const;
  /// For each framework operator with a won verdict, the microseconds that the wins save, averaged
  /// over all of that operator's calls in a step. Compare it with an override's cost per call.
  [[nodiscard]] std::map<std::string, double> gain_us_per_call(
      std::string_view framework, const AccuracyClasses& accuracy_classes) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace aoe::bank
