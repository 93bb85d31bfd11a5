// A kernel of several subgraphs that run one after the other, and pass tensors through scratch.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/gpu/family.h"

namespace aoe::compiler::gpu {

struct Part {
  std::string name;  ///< The prefix of its knobs' names.
  graph::Subgraph graph;
  /// Maps each input and output to the id of the whole kernel's argument, or of a scratch tensor.
  std::map<graph::ValueId, graph::ValueId> outer;
};

FamilyPointer make_sequence(std::vector<Part> parts,
                            std::map<graph::ValueId, graph::TensorType> scratch,
                            const Target& target);

}  // namespace aoe::compiler::gpu
