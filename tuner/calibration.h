// Makes times that were measured at different moments comparable.
#pragma once

#include <span>

#include "tuner/candidates.h"

namespace aoe::tuner {

struct MeasuredCandidate {
  Candidate* candidate = nullptr;
  Measurement measurement;
};

/// Converts the times of a batch to the candidates' reference scale, and updates their drift.
/// The batch's fast candidates are timed in turn with `anchor`, whose reference time is known.
void calibrate(std::span<MeasuredCandidate> batch, const Candidate& anchor, Problem& problem,
               Candidates& candidates, const support::Deadline& deadline);

}  // namespace aoe::tuner
