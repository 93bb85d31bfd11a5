// The measuring worker: the only process of a tuning run in which candidates are run.
#pragma once

#include <iosfwd>

namespace aoe::tuner {

/// The argument that makes the `aoe` program a worker.
inline constexpr const char* kWorkerArgument = "--measuring-worker";

/// Answers each line of a `Runner`'s requests, but for a prefetch, with one line, until they end.
void serve_measurements(std::istream& requests, std::ostream& replies);

}  // namespace aoe::tuner
