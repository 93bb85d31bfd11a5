// What hwloc knows of the machine's layout. `host_chip` is built on it.
#pragma once

#include "target/chip.h"

namespace aoe::target {

/// `chip` with the sizes of CPU 0's data caches. A level that the system does not report keeps its
/// size. `synthetic` describes a made-up machine in hwloc's syntax, to read instead of this one.
Chip with_cache_sizes(Chip chip, const char* synthetic = nullptr);

}  // namespace aoe::target
