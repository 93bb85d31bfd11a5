#include "graph/analysis/recurrence.h"

namespace aoe::graph {

std::vector<Dims> Recurrence::operand_shapes() const {
  const std::int64_t width = gates() * hidden;
  const Dims state{1, batch, hidden};
  if (!gradient)
    return {{steps, batch, width}, {width, hidden}, state, lstm ? state : Dims{1, 1, width}};
  std::vector<Dims> shapes{
      {steps, batch, hidden}, {width, hidden}, {steps, batch, kSavedParts * hidden}};
  if (lstm) shapes.push_back(state);
  return shapes;
}

std::vector<Dims> Recurrence::result_shapes() const {
  const Dims state{1, batch, hidden};
  const Dims terms{steps, batch, gates() * hidden};
  if (gradient) return {terms, state, lstm ? state : terms};
  std::vector<Dims> shapes{{steps, batch, hidden}, {steps, batch, kSavedParts * hidden}};
  if (lstm) shapes.push_back(state);
  return shapes;
}

Recurrence recurrence_of(Opcode op, const Dims& sequence, const Dims& weights) {
  return {op == Opcode::Lstm || op == Opcode::LstmGrad,
          op == Opcode::LstmGrad || op == Opcode::GruGrad, sequence.at(0), sequence.at(1),
          weights.at(1)};
}

Recurrence recurrence_of(const Graph& graph, const Node& node) {
  return recurrence_of(node.op, graph.type(node.inputs[0]).shape, graph.type(node.inputs[1]).shape);
}

}  // namespace aoe::graph
