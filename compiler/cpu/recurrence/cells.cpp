#include "compiler/cpu/recurrence/cells.h"

#include <array>

#include "compiler/cpu/pointwise.h"

namespace aoe::compiler::cpu::recurrence {
namespace {

using graph::Opcode;
using ir::Expr;

Expr squash(ir::Builder& code, Opcode op, const Expr& x) {
  return emit_pointwise(code, {op}, graph::DType::Float32, std::array{code.let("gate", x)});
}

/// The gradient of a sigmoid's or a tanh's input, given its result `y`.
Expr unsquash(ir::Builder& code, Opcode op, const Expr& gradient, const Expr& y) {
  return emit_pointwise(code, {op}, graph::DType::Float32,
                        std::array{code.let("gradient", gradient), y});
}

CellResults lstm_cell(ir::Builder& code, const CellInputs& in) {
  const auto gate = [&](Opcode op, std::size_t number) {
    return squash(code, op, in.sequence[number] + in.product[number]);
  };
  const Expr i = gate(Opcode::Sigmoid, 0);
  const Expr f = gate(Opcode::Sigmoid, 1);
  const Expr g = gate(Opcode::Tanh, 2);
  const Expr o = gate(Opcode::Sigmoid, 3);
  const Expr c = code.let("c", f * in.carried + i * g);
  const Expr h = code.let("h", o * squash(code, Opcode::Tanh, c));
  return {{h}, {i, f, g, o, in.carried}, {h}, c};
}

CellResults gru_cell(ir::Builder& code, const CellInputs& in) {
  const Expr r = squash(code, Opcode::Sigmoid, in.sequence[0] + in.product[0]);
  const Expr z = squash(code, Opcode::Sigmoid, in.sequence[1] + in.product[1]);
  const Expr n = squash(code, Opcode::Tanh, in.sequence[2] + r * in.product[2]);
  const Expr h = code.let("h", n + z * (in.carried - n));
  return {{h}, {r, z, n, in.product[2], in.carried}, {h}, h};
}

CellResults lstm_cell_gradient(ir::Builder& code, const CellInputs& in) {
  const Expr& i = in.saved[0];
  const Expr& f = in.saved[1];
  const Expr& g = in.saved[2];
  const Expr& o = in.saved[3];
  const Expr& before = in.saved[4];
  const Expr dh = code.let("dh", in.sequence[0] + in.product[0]);
  const Expr squashed = squash(code, Opcode::Tanh, f * before + i * g);
  const Expr dc =
      code.let("dc", in.carried + unsquash(code, Opcode::TanhBackward, dh * o, squashed));
  const Vectors gates{unsquash(code, Opcode::SigmoidBackward, dc * g, i),
                      unsquash(code, Opcode::SigmoidBackward, dc * before, f),
                      unsquash(code, Opcode::TanhBackward, dc * i, g),
                      unsquash(code, Opcode::SigmoidBackward, dh * squashed, o)};
  return {gates, {}, gates, dc * f};
}

CellResults gru_cell_gradient(ir::Builder& code, const CellInputs& in) {
  const Expr& r = in.saved[0];
  const Expr& z = in.saved[1];
  const Expr& n = in.saved[2];
  const Expr dh = code.let("dh", in.sequence[0] + in.product[0] + in.carried);
  const Expr dn = unsquash(code, Opcode::TanhBackward, dh * (code.splat(1) - z), n);
  const Expr dr = unsquash(code, Opcode::SigmoidBackward, dn * in.saved[3], r);
  const Expr dz = unsquash(code, Opcode::SigmoidBackward, dh * (in.saved[4] - n), z);
  return {{dr, dz, dn}, {}, {dr, dz, code.let("dn", dn * r)}, dh * z};
}

}  // namespace

CellResults emit_cell(ir::Builder& code, const graph::Recurrence& layer, const CellInputs& in) {
  if (layer.gradient)
    return layer.lstm ? lstm_cell_gradient(code, in) : gru_cell_gradient(code, in);
  return layer.lstm ? lstm_cell(code, in) : gru_cell(code, in);
}

}  // namespace aoe::compiler::cpu::recurrence
