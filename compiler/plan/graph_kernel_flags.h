// `--graph_kernel_flags` and MS_GRAPH_KERNEL_FLAGS: how far graphs are optimised, and what is
// shown.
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

/// From text such as "--opt_level=2 --dump_as_text", which overrides `flags`. Throws
/// `std::invalid_argument`, naming `origin`, the flag at fault and what is accepted.
GraphKernelFlags parse_graph_kernel_flags(const std::string& text, std::string_view origin,
                                          GraphKernelFlags flags = {});

/// What the user gave, by the name `origin`. If that is empty, MS_GRAPH_KERNEL_FLAGS.
GraphKernelFlags graph_kernel_flags(const std::string& given, std::string_view origin,
                                    const support::Environment& environment);

}  // namespace aoe::plan
