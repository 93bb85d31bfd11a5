// `aoe info`: what AOE finds on this machine.
#pragma once

#include "support/environment.h"
#include "tools/cli/devices.h"

namespace aoe::cli {

/// Returns the exit status.
int run_info(const support::Environment& environment, const DeviceFlags& device, bool as_json);

}  // namespace aoe::cli
