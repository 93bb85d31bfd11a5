// Weight norm, which scales each slice of a direction `v` to the length `g`.
#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/composites.h"

namespace aoe::aten {
namespace {

struct WeightNorm {
  WeightNorm(const CallBuilder& b, Name direction) : v(b.tensor(direction)), lengths(v.rank(), 1) {
    require(!b.on_cuda(), "AOE has no kernel for it");
    const std::int64_t kept = b.integer("dim");
    const std::int64_t last = std::ssize(v.shape) - 1;
    require(last > 0, "its slices are single numbers");
    require((kept == 0 || kept == last) && is_contiguous(v));
    axes = kept == 0 ? axis_range(1, v.rank()) : axis_range(0, v.rank() - 1);
    lengths[kept] = v.shape[kept];
  }

  TensorType v;
  Dims lengths;  ///< The shape of `g`.
  Dims axes;
};

void weight_norm(CallBuilder& b) {
  const WeightNorm w(b, "v");
  const TensorType lengths = b.shaped("g", w.lengths);
  require(is_contiguous(lengths));
  Graph& g = b.part();
  const ValueId v = b.read("v", w.v);
  const ValueId norm = g.add(Opcode::Sqrt, {graph::sum(g, g.add(Opcode::Mul, {v, v}), w.axes)});
  const ValueId factor = g.add(Opcode::Div, {b.read("g", lengths), norm});
  b.result(0, laid_out(w.v.shape, false), g.add(Opcode::Mul, {v, factor}));
  b.result(1, lengths, norm);
}

void weight_norm_backward(CallBuilder& b) {
  const WeightNorm w(b, "saved_v");
  const TensorType lengths = b.shaped("saved_g", w.lengths);
  const TensorType norms = b.shaped("saved_norms", w.lengths);
  require(is_contiguous(lengths) && is_contiguous(norms));
  Graph& g = b.part();
  const ValueId dw = b.read("grad_w", b.shaped("grad_w", w.v.shape));
  const ValueId v = b.read("saved_v", w.v);
  const ValueId norm = b.read("saved_norms", norms);
  const ValueId dg = g.add(Opcode::Div, {graph::sum(g, g.add(Opcode::Mul, {dw, v}), w.axes), norm});
  const ValueId along = g.add(Opcode::Mul, {v, g.add(Opcode::Div, {dg, norm})});
  const ValueId factor = g.add(Opcode::Div, {b.read("saved_g", lengths), norm});
  b.result(0, laid_out(w.v.shape, false),
           g.add(Opcode::Mul, {g.add(Opcode::Sub, {dw, along}), factor}));
  b.result(1, laid_out(w.lengths, false), dg);
}

}  // namespace

void add_weight_norm_rules(Rules& rules) {
  rules["aten._weight_norm_interface.default"] = weight_norm;
  rules["aten._weight_norm_interface_backward.default"] = weight_norm_backward;
}

}  // namespace aoe::aten
