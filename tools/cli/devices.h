// From `--device_target`, `--device` and `--soc_version` to a chip.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "subgraph_dump/workload.h"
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

/// Asks no driver. Throws `std::invalid_argument`, naming the flag and what it accepts.
DeviceChoice choose_device(const DeviceFlags& flags, const support::Environment& environment);

/// The chosen chip, or without a target one of the kind that the dump ran on. On a chip of another
/// kind nothing can be raced, so the workload then forgets its framework's calls.
target::Chip chip_for_dump(DeviceChoice choice, dump::Workload& workload);

/// Gives `flags` the target that a device's `--soc_version` implies. Throws if they disagree.
void imply_target(const std::string& soc_version, DeviceFlags& flags);
/// What `--soc_version` names: this machine, a portable CPU, one of the machine's devices, or a GPU
/// that is known by its name.
target::Chip chip_named(const std::string& soc_version, const DeviceChoice& choice);

/// Empty if there is no driver, or it does not work.
std::vector<target::Chip> devices_at_hand(target::GpuApi api);

}  // namespace aoe::cli
