// The keys of the verdicts that come from timing a dump's whole step, and belong to no subgraph.
#pragma once

#include <array>
#include <string_view>

#include "frontend/aten/recording.h"
#include "support/key.h"

namespace aoe::dump {

/// Of a graph of `torch.compile`. It leaves out scalars, which a dump does not keep, and the
/// strides that the inputs get from another graph's plan.
support::Key compiled_graph_key(const aten::TracedGraph& traced, int threads);

/// Next to most calls of these an override costs little. So they get one even if no kernel has won,
/// and `aoe.stats()` can explain a miss, unless the override has lost in a whole step.
inline constexpr auto kUsuallyOverridden = std::to_array<std::string_view>(
    {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"});
/// Of the override of one of those.
support::Key override_key(std::string_view op);

}  // namespace aoe::dump
