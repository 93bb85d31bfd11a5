// Runs generated kernels and compares them with the float64 reference.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "compiler/generator.h"
#include "graph/reference/reference.h"
#include "tests/compiler/draw.h"

namespace aoe::test {

/// Runs a program, and fails the test with its messages unless it succeeds.
void run_program(std::vector<std::string> arguments);

struct Setup {
  compiler::Target target;
  /// The C compiler. NEON is emulated on x86, and x86 code that this machine cannot run is only
  /// compiled.
  std::string compiler = "cc";
};

/// This machine's chip, without AMX if Linux refuses it.
target::Chip usable_host_chip();
Setup host_setup(int threads = 2);
/// Cycles through the instruction sets, compilers and thread counts.
Setup setup_for(int seed);
/// The same among chips with AMX. A machine without it runs a model of its instructions.
Setup amx_setup(int seed);

compiler::Source default_source(const graph::Subgraph& subgraph, const compiler::Target& target);

/// A random tiling whose text contains `fixed`, such as "algorithm=dot".
search::Tiling draw_tiling(const search::Space& space, Draw& draw, const std::string& fixed = "");

/// The buffers after a run, inputs first. Empty if this machine can only compile the kernel.
std::vector<std::vector<std::byte>> run_kernel(const graph::Subgraph& subgraph, const Setup& setup,
                                               const search::Tiling& tiling,
                                               const graph::Inputs& inputs, bool in_bucket = false);

/// Fails the test unless every output is within tolerance and no other memory changed. Scratch
/// starts as NaN, and each buffer ends at an unmapped page. Returns the largest relative error.
/// With `in_bucket`, the tiling and the kernel are those of the subgraph's bucket.
double check_kernel(const graph::Subgraph& subgraph, const Setup& setup,
                    const search::Tiling& tiling, const graph::Inputs& inputs,
                    bool in_bucket = false);
/// `check_kernel` with the default tiling, on the given inputs or on random ones.
void check_default(const graph::Subgraph& subgraph, const Setup& setup,
                   const graph::Inputs& inputs);
void check_default(const graph::Subgraph& subgraph, const Setup& setup = host_setup());
/// `check_kernel` with random inputs and a random tiling. Some subgraphs that have a heavy operator
/// are checked again with most of their buffers in 16 bits.
void check_drawn(const graph::Subgraph& subgraph, const Setup& setup, Draw& draw,
                 const std::string& fixed = "");
/// `check_kernel` on the subgraph's bucket, with a random or default tiling, and sometimes in 16
/// bits.
void check_bucket(graph::Subgraph subgraph, const Setup& setup, Draw& draw,
                  const std::string& fixed = "");

/// Builds a subgraph, given the values of some sizes.
using SizedSubgraph = std::function<graph::Subgraph(const graph::Dims& sizes)>;
/// Opens the sizes of `make`, compiles one kernel that is meant for `typical`, and checks it like
/// `check_kernel` at each of `runs`. The tiling is random, or sometimes the default. `change` may
/// alter each run's random inputs.
void check_open(const SizedSubgraph& make, const graph::Dims& typical,
                const std::vector<graph::Dims>& runs, const Setup& setup, Draw& draw,
                const std::string& fixed = "",
                const std::function<void(graph::Inputs&)>& change = {});

}  // namespace aoe::test
