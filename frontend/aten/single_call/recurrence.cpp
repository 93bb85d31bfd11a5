// The operators that `python/aoe/_compile/recurrence.py` makes of an LSTM or a GRU. Their arguments
// and results are those of the graph's operators.
#include "graph/analysis/recurrence.h"

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"

namespace aoe::aten {
namespace {

void lower_recurrence(CallBuilder& b, Opcode op) {
  Graph& g = b.part();
  std::vector<ValueId> operands;
  for (const auto& [name, value] : b.call().arguments) {
    if (b.is_tensor(name)) operands.push_back(b.read(name, b.tensor(name)));
  }
  require(operands.size() > 1 && g.type(operands[0]).rank() == 3 &&
          g.type(operands[1]).rank() == 2);
  const graph::Recurrence layer =
      graph::recurrence_of(op, g.type(operands[0]).shape, g.type(operands[1]).shape);
  std::vector<TensorType> types;
  for (const Dims& shape : layer.result_shapes()) types.push_back(laid_out(shape, false));
  const std::vector<ValueId> results =
      g.add(op, operands, {{"reverse", Dims{b.flag("reverse") ? 1 : 0}}}, types);
  for (std::size_t i = 0; i < types.size(); ++i) b.result(i, types[i], results[i]);
}

}  // namespace

void add_recurrence_rules(Rules& rules) {
  for (const Opcode op : {Opcode::Lstm, Opcode::LstmGrad, Opcode::Gru, Opcode::GruGrad}) {
    rules["aoe." + graph::operator_of(op).name + ".default"] = [op](CallBuilder& b) {
      lower_recurrence(b, op);
    };
  }
}

}  // namespace aoe::aten
