#include "graph/passes/nibbles.h"

#include "graph/composites.h"
#include "graph/quantization.h"
#include "graph/view.h"

namespace aoe::graph::passes {

ValueId unpack_nibbles(Graph& graph, ValueId packed, DType dtype) {
  const auto with = [&](Opcode op, ValueId x, double number) {
    return graph.add(op, {x, graph.constant(number)});
  };
  const Dims shape = graph.type(packed).shape;
  const ValueId bytes = reshape(graph, packed, {shape[0], 1, shape[1]});
  const ValueId half = graph.add(Opcode::Iota, {}, {{"axis", Dims{1}}}, {contiguous({1, 2, 1})})[0];
  const ValueId divisor = with(Opcode::Add, with(Opcode::Mul, half, 15), 1);
  const ValueId shifted = graph.add(Opcode::Floor, {graph.add(Opcode::Div, {bytes, divisor})});
  const ValueId above = graph.add(Opcode::Floor, {with(Opcode::Mul, shifted, 1.0 / 16)});
  const ValueId nibbles = graph.add(Opcode::Sub, {shifted, with(Opcode::Mul, above, 16)});
  const ValueId values =
      with(Opcode::Add, nibbles, static_cast<double>(weight_range(dtype, 4).least));
  return reshape(graph, typed_pointwise(graph, Opcode::Copy, {values}, dtype),
                 {shape[0], 2 * shape[1]});
}

}  // namespace aoe::graph::passes
