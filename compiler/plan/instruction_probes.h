// Small subgraphs of awkward sizes, whose kernels show whether some instructions work.
#pragma once

#include <string>
#include <vector>

#include "compiler/cpu/micro_kernel/table.h"
#include "graph/graph.h"

namespace aoe::plan {

struct Probe {
  graph::Subgraph subgraph;  ///< It takes no scalars.
  std::string tiling;        ///< The knobs that differ from the default.
};

/// Probes of one row of the table, which must be for integers or for AMX.
std::vector<Probe> micro_kernel_probes(const compiler::cpu::MicroKernel& row);
/// Probes of every kind of kernel for quantised tensors that the chip's `Isa` alone gives.
std::vector<Probe> quantized_probes(const target::Chip& chip);

}  // namespace aoe::plan
