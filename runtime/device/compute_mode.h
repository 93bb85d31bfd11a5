// Whether several processes may use a device at once.
#pragma once

#include "target/chip.h"

namespace aoe::runtime {

/// True for an installed CUDA device in the compute mode EXCLUSIVE_PROCESS. Asking does not open
/// it.
bool admits_one_process(const target::Chip& chip);

}  // namespace aoe::runtime
