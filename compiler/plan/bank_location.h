// Finds and reads a chip's bank, using the paths from the environment.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "bank/location.h"
#include "bank/snapshot.h"
#include "support/environment.h"
#include "target/chip.h"

namespace aoe::plan {

/// Throws like `bank::locate`.
inline bank::Location locate_bank(const support::Environment& environment, bank::Purpose purpose,
                                  const target::Chip& chip = target::host_chip()) {
  return bank::locate(environment, chip.soc_version, purpose);
}

/// Reads the bank for a running model, which a broken bank must not stop. Problems are appended to
/// `warnings`.
inline bank::Snapshot read_bank(const support::Environment& environment, const target::Chip& chip,
                                std::vector<std::string>& warnings) {
  try {
    bank::Snapshot snapshot(locate_bank(environment, bank::Purpose::Reuse, chip));
    for (std::string& warning : snapshot.warnings()) warnings.push_back(std::move(warning));
    return snapshot;
  } catch (const std::invalid_argument& error) {
    warnings.push_back(std::string("going on without a bank: ") + error.what());
    return {};
  }
}

}  // namespace aoe::plan
