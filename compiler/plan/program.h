// Graph + bank → runnable program. `atc` and `torch.compile` both come through here.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "compiler/plan/selection.h"
#include "compiler/toolchain/kernel_cache.h"
#include "graph/optimize.h"
#include "runtime/program.h"

namespace aoe::plan {

/// A distinct subgraph of a program.
struct Entry {
  graph::Subgraph subgraph;
  std::string key;
  std::size_t calls = 0;  ///< In one run. 0 if it only helps to prepare constants.
  Selection selection;
  kernels::Source source;
};

struct Plan {
  /// Its inputs are the graph's of the role `Tensor`, its scalars those of the role `Scalar`, and
  /// its first constants those of the role `Constant`, each in their order. It has no kernels until
  /// `load`, and no constant has its data.
  runtime::Program program;
  std::vector<Entry> entries;  ///< For each of the program's kernels.
  std::vector<graph::TensorType> outputs;
  /// For each of the program's steps, the bytes that each buffer spans. A bucket's subgraph has
  /// more.
  std::vector<graph::Dims> buffer_bytes;
};

/// Like `graph::optimize`, but throws `std::runtime_error` between two passes once the deadline has
/// passed.
graph::Optimized optimize_until(const graph::Graph& graph, graph::OptimizeOptions options,
                                const toolchain::Deadline& deadline);

/// Optimises the graph, with the choices that the bank holds for it, gives each subgraph its
/// tiling and source, and plans the memory. Throws `std::invalid_argument`, naming the operators,
/// if there are any that no kernel computes. `known` entries, of earlier plans from the same bank
/// and target, are not made again. Throws `std::runtime_error` once the deadline has passed.
Plan make_plan(const graph::Graph& graph, const graph::OptimizeOptions& options,
               const bank::Snapshot& snapshot, const kernels::Target& target,
               std::span<const Entry> known = {}, const toolchain::Deadline& deadline = {});

/// The plan's program with its kernels, or for a device their images. Throws like
/// `KernelCache::load_all`, and `std::runtime_error` if a kernel does not compile.
runtime::Program load(const Plan& plan, const kernels::Target& target,
                      const toolchain::KernelCache& cache, const toolchain::Compiler& compiler,
                      const toolchain::Deadline& deadline = {});

}  // namespace aoe::plan
