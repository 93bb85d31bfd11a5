// Converting networks to .om files, for `atc` and for `aoe --output`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bank/location.h"
#include "compiler/kernels.h"
#include "compiler/plan/graph_kernel_flags.h"
#include "runtime/om/contents.h"
#include "support/environment.h"
#include "tools/cli/console.h"
#include "tools/cli/networks.h"

namespace aoe::cli {

enum class CacheMode : std::uint8_t {
  Enable,
  Disable,  ///< The kernel cache is neither read nor written.
  Force,    ///< Every kernel is compiled anew, and replaces the cache's.
};

struct Conversion {
  kernels::Target target;
  bank::Location bank;
  plan::GraphKernelFlags graph_flags;
  CacheMode cache_mode = CacheMode::Enable;
  toolchain::Command worker;  ///< As in `tuner::Options`. It checks kernels on their device.
};

/// Compiles each network, and writes those that have an output: none until all are complete.
/// Returns their distinct subgraphs. Throws `Interrupted` after a signal.
std::vector<runtime::om::SubgraphNote> convert(const std::vector<Network>& networks,
                                               const Conversion& conversion,
                                               support::Environment environment, Console& console);

/// "24 subgraphs: 20 exact, 2 variant, 0 nearest, 2 default."
std::string count_sources(const std::vector<runtime::om::SubgraphNote>& subgraphs);

}  // namespace aoe::cli
