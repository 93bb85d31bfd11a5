// Replaces records after the loop has ended, because of times that were taken inside the whole.
#pragma once

#include <string>
#include <vector>

#include "bank/bank.h"
#include "tuner/report/job_report.h"
#include "tuner/step/step_setting.h"

namespace aoe::tuner {

/// An empty `tiling` means the default.
plan::PlannedKernel with_tiling(plan::PlannedKernel kernel, const compiler::Target& target,
                                const std::string& tiling);

class RecordEditor {
 public:
  explicit RecordEditor(const StepSetting& setting)
      : target_(setting.target), location_(setting.location) {}

  /// The bank at the last `commit`. It is empty before the first.
  [[nodiscard]] const bank::Snapshot& snapshot() const { return snapshot_; }
  bank::Batch& changes() { return changes_; }

  /// Lookup takes the record with the least time, so the new one gets that of the best so far,
  /// times the `ratio` that was measured against it. A subgraph without a record needs its
  /// `call_us`.
  void replace(const plan::PlannedKernel& kernel, double ratio, double call_us,
               std::vector<JobReport>& rows);
  /// Stores the changes, if there are any, and reads the bank.
  void commit();

 private:
  const compiler::Target& target_;
  const bank::Location& location_;
  bank::Snapshot snapshot_;
  bank::Batch changes_;
};

}  // namespace aoe::tuner
