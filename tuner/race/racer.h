// The interface through which a job times its kernels against a framework's.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "tuner/problem.h"

namespace aoe::tuner {

/// Microseconds for one call, in each of a number of interleaved rounds.
struct RaceTimes {
  struct Kernel {
    std::vector<double> rounds_us;
    std::string error;  ///< Why it was not timed.
  };
  std::string release;  ///< The framework's version.
  std::vector<double> framework_us;
  std::vector<Kernel> kernels;
  bool busy = false;  ///< Other programs took enough of the cores' time to shift the medians.
  std::string error;  ///< Why there was no race. Empty if there was one.
};

/// Times kernels against the framework's own, calling both through the framework.
class Racer {
 public:
  virtual ~Racer() = default;

  /// Waits for the framework to load. Returns false if it has not loaded yet, or never will.
  virtual bool ready(const support::Deadline& deadline) = 0;
  /// Why it will never be ready. Empty as long as it may be.
  [[nodiscard]] virtual std::string unusable() const = 0;
  /// It must be ready, and the problem must have an origin. Takes about `seconds`.
  virtual RaceTimes race(const ProblemInfo& problem, std::span<const std::filesystem::path> kernels,
                         double seconds, const support::Deadline& deadline) = 0;
  /// It must be ready. Takes and returns the protocol's objects for a whole step, or an "error".
  virtual nlohmann::json time_step(const nlohmann::json& request,
                                   const support::Deadline& deadline) = 0;
};

}  // namespace aoe::tuner
