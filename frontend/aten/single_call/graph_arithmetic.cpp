// Arithmetic that is lowered only inside a graph: masks, dropout, losses, and a few operators that
// optimizers use.
#include <fmt/format.h>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::aten {
namespace {

/// Builds a call that has one part, whose operands broadcast to its first result.
class Elementwise {
 public:
  explicit Elementwise(CallBuilder& builder)
      : b(builder), g(builder.part()), result(builder.traced_result()) {}

  /// These two read an argument, which is a number or a tensor of the given dtype.
  [[nodiscard]] ValueId operator[](Name name) const { return of(name, DType::Float32); }
  [[nodiscard]] ValueId of(Name name, DType dtype) const {
    if (!b.is_tensor(name)) return b.scalar(name);
    const TensorType type = b.tensor(name, dtype);
    return b.read(name, type.rank() == 0 ? type : with_rank(type, result.rank()));
  }
  [[nodiscard]] ValueId apply(Opcode op, std::vector<ValueId> operands) const {
    return g.add(op, std::move(operands));
  }
  void finish(Opcode op, std::vector<ValueId> operands, DType dtype = DType::Float32) const {
    require(result.dtype == dtype,
            fmt::format("its result is {}", graph::dtype_name(result.dtype)));
    b.result(0, result, g.add(op, std::move(operands), {}, {result}).front());
  }

  CallBuilder& b;
  Graph& g;
  TensorType result;
};

void add_mask_rules(Rules& rules) {
  for (const Opcode test :
       {Opcode::Eq, Opcode::Ne, Opcode::Lt, Opcode::Le, Opcode::Gt, Opcode::Ge}) {
    const auto compare = [test](CallBuilder& b) {
      const Elementwise e(b);
      e.finish(test, {e["self"], e["other"]}, DType::Bool);
    };
    rules[fmt::format("aten.{}.Scalar", graph::operator_of(test).name)] = compare;
    rules[fmt::format("aten.{}.Tensor", graph::operator_of(test).name)] = compare;
  }
  const auto join = [](Opcode op) {
    return [op](CallBuilder& b) {
      const Elementwise e(b);
      e.finish(op, {e.of("self", DType::Bool), e.of("other", DType::Bool)}, DType::Bool);
    };
  };
  rules["aten.logical_and.default"] = rules["aten.bitwise_and.Tensor"] = join(Opcode::Minimum);
  rules["aten.logical_or.default"] = rules["aten.bitwise_or.Tensor"] = join(Opcode::Maximum);
  rules["aten.logical_not.default"] = rules["aten.bitwise_not.default"] = [](CallBuilder& b) {
    const Elementwise e(b);
    e.finish(Opcode::Eq, {e.of("self", DType::Bool), e.g.constant(0)}, DType::Bool);
  };
}

/// `aoe::dropout`, with which `python/aoe/_compile/rewrites.py` replaces `native_dropout`.
void seeded_dropout(CallBuilder& b) {
  const TensorType type = b.tensor("input");
  const TensorType seeds = b.tensor("seeds", DType::Int64);
  Graph& g = b.part();
  const ValueId x = b.read("input", type);
  const ValueId seed = graph::slice(g, b.read("seeds", seeds), 0, b.integer("index"), 1);
  const ValueId chance = graph::uniform(g, seed, type.shape);
  const ValueId kept = graph::typed_pointwise(g, Opcode::Ge, {chance, b.scalar("p")}, DType::Bool);
  b.result(0, type, g.add(Opcode::Mul, {g.add(Opcode::Mul, {x, kept}), b.scalar("scale")}));
  b.result(1, graph::contiguous(type.shape, DType::Bool), kept);
}

void dropout_backward(CallBuilder& b) {
  const Elementwise e(b);
  e.finish(Opcode::Mul,
           {e.apply(Opcode::Mul, {e["grad_output"], e.of("mask", DType::Bool)}), e["scale"]});
}

graph::LossReduction reduction_of(const CallBuilder& b) {
  const std::int64_t reduction = b.integer("reduction");
  require(reduction >= 0 && reduction <= 2);
  return static_cast<graph::LossReduction>(reduction);
}

void squared_error(CallBuilder& b) {
  const TensorType type = b.tensor("self");
  Graph& g = b.part();
  const ValueId error =
      g.add(Opcode::Sub, {b.read("self", type), b.read("target", b.shaped("target", type.shape))});
  ValueId loss = g.add(Opcode::Mul, {error, error});
  const Dims axes = graph::all_axes(type.rank());
  require(!axes.empty(), "it reduces a single number");
  if (reduction_of(b) == graph::LossReduction::Mean) loss = graph::mean(g, loss, axes);
  if (reduction_of(b) == graph::LossReduction::Sum) loss = graph::sum(g, loss, axes);
  b.result(0, b.traced_result(), loss, graph::contiguous(g.type(loss).shape).strides);
}

void squared_error_backward(CallBuilder& b) {
  const Elementwise e(b);
  const bool mean = reduction_of(b) == graph::LossReduction::Mean;
  const double slope = 2.0 / (mean ? static_cast<double>(b.tensor("self").elements()) : 1);
  const ValueId error = e.apply(Opcode::Sub, {e["self"], e["target"]});
  e.finish(Opcode::Mul, {e.apply(Opcode::Mul, {error, e.g.constant(slope)}), e["grad_output"]});
}

}  // namespace

void add_graph_arithmetic_rules(Rules& rules) {
  add_mask_rules(rules);
  rules["aoe.dropout.default"] = seeded_dropout;
  rules["aten.native_dropout_backward.default"] = dropout_backward;
  rules["aten.mse_loss.default"] = squared_error;
  rules["aten.mse_loss_backward.default"] = squared_error_backward;
  rules["prims.fma.default"] = [](CallBuilder& b) {
    const Elementwise e(b);
    e.finish(Opcode::Add, {e.apply(Opcode::Mul, {e["a"], e["b"]}), e["c"]});
  };
  rules["aten.rsub.Scalar"] = rules["aten.rsub.Tensor"] = [](CallBuilder& b) {
    const Elementwise e(b);
    const ValueId x =
        b.equals("alpha", 1) ? e["self"] : e.apply(Opcode::Mul, {e["self"], e["alpha"]});
    e.finish(Opcode::Sub, {e["other"], x});
  };
  rules["aten.pow.Scalar"] = rules["aten.pow.Tensor_Tensor"] = [](CallBuilder& b) {
    const Elementwise e(b);
    e.finish(Opcode::Pow, {e["self"], e["exponent"]});
  };
  rules["aten.sgn.default"] = rules["aten.sign.default"];
}

}  // namespace aoe::aten
