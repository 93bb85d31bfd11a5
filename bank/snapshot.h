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

enum class Source : std::uint8_t {
  Exact,
  Variant,  ///< The same family and sizes.
  Nearest,  ///< The same family.
};

/// "exact", "variant" or "nearest".
std::string_view name_of(Source source);

struct Match {
  Record record;
  Source source = Source::Exact;
  bool builtin = false;
  /// The sum of |log2| of the sizes' ratios: 1 when one size is doubled.
  double distance = 0;
};

/// Immutable memory with no file or lock behind it: cheap to copy, safe across threads and forks.
class Snapshot {
 public:
  /// An empty bank.
  Snapshot() = default;
  /// Creates nothing and needs no write right. A missing bank is an empty one. A bank that cannot
  /// be read is an empty one too, with a warning: no fault of a bank throws.
  explicit Snapshot(const Location& location);

  /// What could not be read, each naming the file and what to do.
  [[nodiscard]] std::vector<std::string> warnings() const;
  /// The number of current records.
  [[nodiscard]] std::size_t size() const;

  /// The key's own records in `lanes`: custom before built-in, then fastest first.
  [[nodiscard]] std::vector<Match> exact(const support::Key& key, const Lanes& lanes) const;
  /// Up to `limit` records to try in order: exact ones, other variants, then the nearest sizes.
  [[nodiscard]] std::vector<Match> lookup(const support::Key& key, const Lanes& lanes,
                                          std::size_t limit = 8) const;

  /// Of the latest verdict in each of `lanes`, the one most in our favour. Custom before built-in.
  [[nodiscard]] std::optional<Verdict> verdict(const support::Key& key, std::string_view framework,
                                               const Lanes& lanes) const;
  /// For each framework operator with a won verdict, the microseconds that the wins save, averaged
  /// over all of that operator's calls in a step. Compare it with an override's cost per call.
  [[nodiscard]] std::map<std::string, double> gain_us_per_call(std::string_view framework,
                                                               const Lanes& lanes) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace aoe::bank
