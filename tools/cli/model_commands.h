// `aoe run` times an .om file, and `aoe test` compares it with the float64 reference.
#pragma once

#include <optional>
#include <string>

namespace aoe::cli {

/// As they were typed.
struct SessionFlags {
  using Flag = std::optional<std::string>;
  Flag model, input, samples, threads, device, seed;
  Flag output, loop, profile;  ///< Of `aoe run`. `profile` is empty if it names no file.
  Flag golden, threshold;      ///< Of `aoe test`.
};

/// These return the exit status.
int run_model(const SessionFlags& flags);
int test_model(const SessionFlags& flags);

}  // namespace aoe::cli
