// Runs generated kernels and compares them with the float64 reference.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/kernels.h"
#include "graph/reference/reference.h"
#include "tests/compiler/draw.h"

namespace aoe::test {

struct Setup {
  kernels::Target target;
  /// Runs on this machine where it can. NEON is otherwise emulated, and x86 only compiled.
  std::string compiler = "cc";
};

Setup host_setup(int threads = 2);
/// Takes turns through the instruction sets and compilers, with a drawn thread count.
Setup setup_for(int seed);

/// A tiling of the space with these knobs, such as "algorithm=dot", and the others drawn.
search::Tiling draw_tiling(const search::Space& space, Draw& draw, const std::string& fixed = "");

/// The buffers after a run, inputs first. Empty if this machine can only compile the kernel.
std::vector<std::vector<std::byte>> run_kernel(const graph::Subgraph& subgraph, const Setup& setup,
                                               const search::Tiling& tiling,
                                               const graph::Inputs& inputs, bool in_bucket = false);

/// Fails the test unless every output is within tolerance, and all else is untouched. Scratch
/// starts as NaN, and each buffer ends at an unmapped page. Returns the largest relative error.
/// With `in_bucket`, the tiling and the kernel are those of the subgraph's bucket.
double check_kernel(const graph::Subgraph& subgraph, const Setup& setup,
                    const search::Tiling& tiling, const graph::Inputs& inputs,
                    bool in_bucket = false);
/// Likewise on random inputs, with the default tiling.
void check_default(const graph::Subgraph& subgraph, const Setup& setup = host_setup());
/// Likewise on random inputs, with a drawn tiling. Some subgraphs of a heavy operator are checked
/// again with most of their buffers in 16 bits.
void check_drawn(const graph::Subgraph& subgraph, const Setup& setup, Draw& draw,
                 const std::string& fixed = "");
/// Likewise on the kernel of its bucket, with a drawn tiling or the default, and at times in 16
/// bits.
void check_bucket(graph::Subgraph subgraph, const Setup& setup, Draw& draw,
                  const std::string& fixed = "");

}  // namespace aoe::test
