// Parses `--graph_kernel_flags` and MS_GRAPH_KERNEL_FLAGS: the optimisation level and the text
// dump.
#pragma once

#include <string>
#include <string_view>

#include "support/environment.h"

namespace aoe::plan {

struct GraphKernelFlags {
  int opt_level = 2;  ///< `graph::OptimizeOptions::level`
  bool dump_as_text = false;
  bool operator==(const GraphKernelFlags&) const = default;
};

/// Parses text such as "--opt_level=2 --dump_as_text", which errors call `origin`. If `given` is
/// empty, it parses MS_GRAPH_KERNEL_FLAGS instead. Throws `std::invalid_argument` with the wrong
/// flag and the accepted values.
GraphKernelFlags graph_kernel_flags(const std::string& given, std::string_view origin,
                                    const support::Environment& environment,
                                    GraphKernelFlags defaults = {});

}  // namespace aoe::plan
