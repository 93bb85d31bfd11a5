// From `--device_target`, `--device` and `--soc_version` to a chip.
#pragma once

#include <optional>
#include <string>

#include "support/environment.h"
#include "target/chip.h"

namespace aoe::cli {

/// As they were typed.
struct DeviceFlags {
  std::optional<std::string> target, number;
};

struct DeviceChoice {
  bool has_target = false;
  std::optional<target::GpuApi> api;  ///< None for the CPU.
  int index = 0;                      ///< `--device`, or else ASCEND_DEVICE_ID.

  /// Throws like `runtime::find_chip`.
  [[nodiscard]] target::Chip chip() const;
};

/// Loads no driver. Throws `std::invalid_argument`, naming the flag and what it accepts.
DeviceChoice choose_device(const DeviceFlags& flags, const support::Environment& environment);

/// Gives `flags` the target that a device's `--soc_version` implies. Throws if they disagree.
void imply_target(const std::string& soc_version, DeviceFlags& flags);

}  // namespace aoe::cli
