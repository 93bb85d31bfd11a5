// `--dump_as_text`: writes the stages of planning to files for people to read.
#pragma once

#include <filesystem>

#include "compiler/plan/plan.h"

namespace aoe::plan {

/// Relative to the working directory. Each graph gets its own subfolder.
inline constexpr const char* kTextDumpFolder = "graph_kernel_dump";

/// Like `make_plan`, but also writes into `folder` the graph after each pass (`00-input.txt`, ...),
/// each kernel's source (`kernel-000-conv.c`, ...) and a list of the kernels (`kernels.txt`),
/// replacing an earlier dump. Throws `std::invalid_argument` if they cannot be written.
Plan make_plan_with_text(const std::filesystem::path& folder, const graph::Graph& graph,
                         graph::OptimizeOptions options, const bank::Snapshot& snapshot,
                         const compiler::Target& target);
/// The same for a plan that exists, with only the graph after the last pass.
void write_plan_text(const std::filesystem::path& folder, const graph::Graph& optimized,
                     const Plan& plan);

}  // namespace aoe::plan
