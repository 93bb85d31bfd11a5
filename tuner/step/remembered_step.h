// Keeps a step's times in the kernel cache, so that repeating a finished run ends at once.
#pragma once

#include <filesystem>
#include <optional>

#include "tuner/report/report.h"

namespace aoe::tuner {

/// The times of a run with the same subgraphs, tilings and verdicts as `report`, if there was one.
std::optional<StepReport> recall_step(const std::filesystem::path& cache, const Report& report);
/// Does nothing if the report has no step, or the cache cannot be written.
void remember_step(const std::filesystem::path& cache, const Report& report);

}  // namespace aoe::tuner
