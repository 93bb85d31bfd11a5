#include "graph/analysis/arithmetic.h"

#include "graph/quantization.h"

namespace aoe::graph {

std::string arithmetic_dtype(const Subgraph& subgraph) {
  if (const Node* heavy = heavy_node(subgraph)) {
    if (heavy->op == Opcode::DequantizeMatmul) {
      return "int" + std::to_string(weight_bits(*heavy)) + "_weights";
    }
    if (reads_bytes(subgraph, *heavy)) return "int8";
    return std::string(dtype_name(subgraph.type(heavy->inputs[0]).dtype));
  }
  for (const ValueId id : buffer_values(subgraph)) {
    if (is_float(subgraph.type(id).dtype)) return std::string(dtype_name(subgraph.type(id).dtype));
  }
  return std::string(dtype_name(subgraph.type(subgraph.outputs.at(0)).dtype));
}

}  // namespace aoe::graph
