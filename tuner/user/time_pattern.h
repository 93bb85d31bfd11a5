// The regular expression that finds a run's time in its output.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace aoe::tuner {

/// The syntax is Perl's, which Python's follows. `^` and `$` match at every line.
class TimePattern {
 public:
  /// Throws `std::invalid_argument` with the cause, if it is malformed or has no group.
  explicit TimePattern(const std::string& pattern);

  /// The first group of the last match, as a warm-up prints first. NaN if that is no number.
  [[nodiscard]] std::optional<double> find_in(const std::string& output) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace aoe::tuner
