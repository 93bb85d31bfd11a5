// The knobs of one contraction, and which of their combinations are equivalent.
#pragma once

#include <vector>

#include "compiler/cpu/contraction/algorithms.h"

namespace aoe::compiler::cpu::contraction {

using ScheduleField = std::int64_t ContractionSchedule::*;

class ScheduleSpace {
 public:
  explicit ScheduleSpace(const Algorithms& algorithms)
      : algorithms_(algorithms), knobs_(make_knobs()) {}

  [[nodiscard]] const std::vector<search::Knob>& knobs() const { return knobs_; }
  [[nodiscard]] const search::Knob& knob(ScheduleField field) const {
    return knobs_[kScheduleFields.index_of(field)];
  }
  /// The one schedule that stands for all that mean the same as this one.
  [[nodiscard]] ContractionSchedule repaired(ContractionSchedule schedule) const;
  [[nodiscard]] bool padding_applies(const ContractionSchedule& schedule) const;

 private:
  [[nodiscard]] std::vector<search::Knob> make_knobs() const;
  void limit(ContractionSchedule& schedule, ScheduleField field, std::int64_t extent) const;
  [[nodiscard]] ContractionSchedule repaired_for_amx(const ContractionSchedule& given) const;
  [[nodiscard]] bool prefetches_nothing() const;

  const Algorithms& algorithms_;
  std::vector<search::Knob> knobs_;
};

}  // namespace aoe::compiler::cpu::contraction
