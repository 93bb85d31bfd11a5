// The measuring worker: the only process of a tuning run in which candidates are run.
#pragma once

#include <iosfwd>

namespace aoe::tuner {

/// The argument that makes the `aoe` program a worker.
inline constexpr const char* kWorkerArgument = "--measuring-worker";

/// Answers each line of a `Runner`'s requests with one line, until the requests end.
void serve_measurements(std::istream& requests, std::ostream& replies);

}  // namespace aoe::tuner
