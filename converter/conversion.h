// Converting networks to .om files, for `atc` and for `aoe --output`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "bank/location.h"
#include "compiler/generator.h"
#include "compiler/plan/graph_kernel_flags.h"
#include "converter/networks.h"
#include "runtime/om/contents.h"
#include "support/environment.h"
#include "tuner/options.h"
#include "tuner/report/precision_report.h"

namespace aoe::converter {

enum class CacheMode : std::uint8_t {
  Enable,
  Disable,  ///< The kernel cache is neither read nor written.
  Force,    ///< Every kernel is compiled anew, and replaces the cache's.
};

struct Conversion {
  compiler::Target target;
  bank::Location bank;
  plan::GraphKernelFlags graph_flags;
  CacheMode cache_mode = CacheMode::Enable;
  toolchain::Command worker;  ///< The measuring worker, which checks kernels on their device.
};

struct ConvertedSubgraph : runtime::om::SubgraphNote {
  std::string dtype;
};

/// Is given a finished .om file before it is put in place. If the file will not do, it changes the
/// network, which is then converted again, and returns false.
using FileCheck = std::function<bool(const std::filesystem::path&, Network&)>;

/// Compiles each network, and then writes those that have an output, calling `written` with a
/// sentence for each. Returns their distinct subgraphs. Throws `support::Interrupted` after a
/// signal.
std::vector<ConvertedSubgraph> convert(const std::vector<Network>& networks,
                                       const Conversion& conversion,
                                       support::Environment environment,
                                       const tuner::Observer& observer,
                                       const std::function<void(const std::string&)>& written,
                                       const FileCheck& check);

/// "24 subgraphs: 20 exact, 2 variant, 0 nearest, 2 default."
std::string count_sources(const std::vector<ConvertedSubgraph>& subgraphs);
/// The text of `atc --report`.
std::string conversion_report(const Conversion& conversion,
                              const std::vector<ConvertedSubgraph>& subgraphs,
                              const tuner::PrecisionReport& precision, double seconds);

}  // namespace aoe::converter
