// `aoe info`: what AOE finds on this machine.
#pragma once

#include <string>

#include "bank/location.h"
#include "support/environment.h"
#include "tools/cli/devices.h"

namespace aoe::cli {

/// Returns the exit status.
int run_info(const support::Environment& environment, const DeviceFlags& device, bool as_json);

/// A sentence if the bank holds records, but only for other chips. Otherwise empty.
std::string other_chips_note(const bank::Location& location);

}  // namespace aoe::cli
