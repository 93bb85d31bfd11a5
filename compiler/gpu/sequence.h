// A kernel of several subgraphs that run one after the other, and pass tensors through scratch.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/gpu/generator.h"

namespace aoe::kernels::gpu {

struct Part {
  std::string name;  ///< It goes before the names of its knobs.
  graph::Subgraph graph;
  /// For each input and output: the whole kernel's argument, or the key of a scratch.
  std::map<graph::ValueId, graph::ValueId> outer;
};

GeneratorPointer make_sequence(std::vector<Part> parts,
                               std::map<graph::ValueId, graph::TensorType> scratch,
                               const Target& target);

/// For a subgraph with several heavy operators: a part for each, with its epilogue.
GeneratorPointer make_pieces(const graph::Subgraph& subgraph, const Target& target);

}  // namespace aoe::kernels::gpu
