// `aoe::linear_cross_entropy`: a language model's output projection with its loss. It gives the
// loss's gradients too, so each chunk of logits is used once, and none is saved.
#include <algorithm>
#include <optional>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::aten {
namespace {

/// Each chunk reads the whole weight, and adds to its whole gradient. This many rows repay that.
constexpr std::int64_t kChunkRows = 512;

struct RowLosses {
  ValueId losses;
  ValueId dlogits;  ///< The gradient of the losses' sum.
};

/// `counted` is 0 for the rows whose target is ignored, and 1 for the others.
RowLosses cross_entropy_rows(Graph& g, ValueId logits, ValueId targets, ValueId counted) {
  const ValueId zero = g.constant(0);
  const TensorType classes = graph::contiguous({1, g.type(logits).shape[1]});
  const ValueId hit =
      g.add(Opcode::Eq, {g.add(Opcode::Iota, {}, {{"axis", Dims{1}}}, {classes})[0], targets});
  const ValueId shifted =
      g.add(Opcode::Sub, {logits, g.add(Opcode::Amax, {logits}, {{"axes", Dims{1}}})});
  const ValueId power = g.add(Opcode::Exp, {shifted});
  const ValueId total = graph::sum(g, power, {1});
  const ValueId picked = graph::sum(g, g.add(Opcode::Where, {hit, shifted, zero}), {1});
  const ValueId loss = g.add(Opcode::Sub, {g.add(Opcode::Log, {total}), picked});
  const ValueId share = g.add(Opcode::Mul, {power, g.add(Opcode::Reciprocal, {total})});
  return {g.add(Opcode::Where, {counted, loss, zero}),
          g.add(Opcode::Mul, {g.add(Opcode::Sub, {share, hit}), counted})};
}

/// The results are the sum of the losses, the number of targets that count, and the sum's gradients
/// for the input, the weight and the bias. `logits` are given if the graph needs them anyway.
void linear_cross_entropy(CallBuilder& b) {
  const TensorType input_type = b.tensor("input");
  const TensorType weight_type = b.tensor("weight");
  require(input_type.rank() == 2 && weight_type.rank() == 2 && !b.widened());
  const std::int64_t rows = input_type.shape[0];
  const std::int64_t classes = weight_type.shape[0];
  const Dims wanted = b.integers("output_mask");
  require(wanted.size() == 3 && b.tensor("target", DType::Int64).shape == Dims{rows});
  require(std::abs(b.integer("ignore_index")) < 1 << 24, "its ignore_index is too large");

  Graph& g = b.part();
  const ValueId input = b.read("input", input_type);
  const ValueId weight = b.read("weight", weight_type);
  const ValueId targets = b.read("target", graph::contiguous({rows, 1}, DType::Int64));
  graph::OptionalValue bias;
  graph::OptionalValue given;
  if (b.has("bias")) bias = b.read("bias", with_rank(b.shaped("bias", {classes}), 2));
  if (b.has("logits")) given = b.read("logits", b.shaped("logits", {rows, classes}));
  const auto is_counted = [&](ValueId some) {
    return g.add(Opcode::Ne, {some, g.constant(static_cast<double>(b.integer("ignore_index")))});
  };
  const auto accumulate = [&](graph::OptionalValue& total, ValueId term) {
    total = total ? g.add(Opcode::Add, {*total, term}) : term;
  };

  std::vector<ValueId> losses;
  std::vector<ValueId> dinputs;
  graph::OptionalValue dweight;
  graph::OptionalValue dbias;
  // Chunks need a second gradient of the weight, which is as large as this many rows of logits.
  const std::int64_t spare_rows = wanted[1] != 0 ? input_type.shape[1] : 0;
  const std::int64_t chunks = rows <= kChunkRows + spare_rows ? 1 : (rows - 1) / kChunkRows + 1;
  for (std::int64_t i = 0; i < chunks; ++i) {
    const std::int64_t first = i * rows / chunks;
    const auto chunk = [&](ValueId whole) {
      return graph::slice(g, whole, 0, first, (i + 1) * rows / chunks - first);
    };
    const ValueId x = chunk(input);
    ValueId logits =
        given ? chunk(*given) : g.add(Opcode::Matmul, {x, graph::transpose(g, weight)});
    if (bias && !given) logits = g.add(Opcode::Add, {logits, *bias});
    const ValueId some = chunk(targets);
    const auto [loss, dlogits] = cross_entropy_rows(g, logits, some, is_counted(some));
    losses.push_back(loss);
    if (wanted[0] != 0) dinputs.push_back(g.add(Opcode::Matmul, {dlogits, weight}));
    if (wanted[1] != 0)
      accumulate(dweight, g.add(Opcode::Matmul, {graph::transpose(g, dlogits), x}));
    if (wanted[2] != 0) accumulate(dbias, graph::sum(g, dlogits, {0}));
  }
  b.result(0, {}, graph::sum(g, graph::concat(g, losses, 0), {0}), {0, 0});
  b.result(1, {}, graph::sum(g, is_counted(targets), {0}), {0, 0});
  if (wanted[0] != 0) {
    const ValueId dinput = g.add(Opcode::Copy, {graph::concat(g, dinputs, 0)});
    b.result(2, graph::contiguous(input_type.shape), dinput);
  }
  if (dweight) b.result(3, graph::contiguous(weight_type.shape), *dweight);
  if (dbias) b.result(4, graph::contiguous({classes}), *dbias, {0, 1});
}

}  // namespace

void add_graph_loss_rules(Rules& rules) {
  rules["aoe.linear_cross_entropy.default"] = linear_cross_entropy;
}

}  // namespace aoe::aten
