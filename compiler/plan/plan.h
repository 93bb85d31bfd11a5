// Plans a graph as a runnable program, with tilings from the bank. `atc` and `torch.compile` both
// use this.
#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "compiler/plan/selection.h"
#include "compiler/toolchain/kernel_cache.h"
#include "graph/optimize.h"
#include "runtime/program.h"

namespace aoe::plan {

/// One distinct subgraph of a program, with its tiling and source.
struct PlannedKernel {
  graph::Subgraph subgraph;
  std::string key;
  std::size_t calls = 0;  ///< Calls in one run. 0 if it is only used to prepare constants.
  Selection selection;
  compiler::Source source;
};

struct Plan {
  /// The program's inputs, scalars and first constants are the graph's inputs with the roles
  /// `Tensor`, `Scalar` and `Constant`, each in order. It has no kernels until `load`, and its
  /// constants have no data.
  runtime::Program program;
  std::vector<PlannedKernel> entries;  ///< One for each of the program's kernels.
  std::vector<graph::TensorType> outputs;
  /// For each of the program's steps, the size of each buffer in bytes. The buffers of a bucket's
  /// subgraph are larger than these.
  std::vector<graph::Dims> buffer_bytes;
  std::set<std::string> warnings;  ///< Of instructions that failed their check.
};

/// Like `graph::optimize`, but throws `std::runtime_error` between two passes once the deadline has
/// passed.
graph::Optimized optimize_until(const graph::Graph& graph, graph::OptimizeOptions options,
                                const support::Deadline& deadline);

/// Optimises the graph with the choices that the bank holds for it, gives each subgraph its tiling
/// and source, and plans the memory. Kernels in `known`, which come from earlier plans with the
/// same bank and target, are reused. Throws `std::invalid_argument`, naming the operators, if there
/// are some that no kernel computes, and `std::runtime_error` once the deadline has passed.
Plan make_plan(const graph::Graph& graph, const graph::OptimizeOptions& options,
               const bank::Snapshot& snapshot, const compiler::Target& target,
               std::span<const PlannedKernel> known = {}, const support::Deadline& deadline = {});
/// The same for a graph that has been optimised with these options.
Plan make_plan(const graph::Optimized& optimized, const graph::OptimizeOptions& options,
               const bank::Snapshot& snapshot, const compiler::Target& target,
               std::span<const PlannedKernel> known = {}, const support::Deadline& deadline = {});

/// Returns the program with its compiled kernels, or with their images for a device. Throws like
/// `KernelCache::load_all`, and throws `std::runtime_error` if a kernel does not compile.
runtime::Program load(const Plan& plan, const compiler::Target& target,
                      const toolchain::KernelCache& cache, const toolchain::Compiler& compiler,
                      const support::Deadline& deadline = {});

}  // namespace aoe::plan
