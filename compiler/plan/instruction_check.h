// Checks code that has never run on real hardware against the reference, before a machine uses it.
//
// That is each row of the micro-kernel table that is `unproven`, and the AVX-512 form of the
// kernels for quantised tensors. A few probes run in a child process, which an illegal instruction
// may end.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "compiler/generator.h"
#include "compiler/plan/instruction_probes.h"
#include "support/environment.h"

namespace aoe::plan {

/// The target to generate the subgraph's kernel for: `target`, without the features that it could
/// use and that fail their check. Each failure adds a warning. Without AVX-512, the source is that
/// for AVX2, which the original target's compiler also builds. A process checks each thing once.
compiler::Target checked_target(const graph::Subgraph& subgraph, compiler::Target target,
                                std::set<std::string>& warnings);

/// Why the chip's kernels for the probes fail on this machine, or nothing if they pass. Those that
/// pass go into the kernel cache, under this machine's `soc_version`, and do not run again.
std::optional<std::string> probe_failure(std::span<const Probe> probes, const target::Chip& chip,
                                         const support::Environment& environment);

}  // namespace aoe::plan
