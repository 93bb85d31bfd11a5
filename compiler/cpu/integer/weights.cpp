#include "compiler/cpu/integer/weights.h"

#include "compiler/cpu/copy.h"
#include "compiler/cpu/integer/short_sums.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::integer {

using ir::Expr;

PackedWeights::PackedWeights(ir::Builder& code, const IntegerProduct& product,
                             const MicroKernel& kernel, std::int64_t tile_vectors)
    : product_(product),
      kernel_(kernel),
      depth_(product, kernel),
      lanes_(code.lanes()),
      tile_vectors_(tile_vectors),
      panels_(code.derived("panels", block_count(product.extents.columns, tile_vectors * lanes_))),
      vectors_(product.extents.columns.constant() ? ir::ceil_div(product.columns, lanes_)
                                                  : panels_ * tile_vectors),
      ones_(product.needs_row_sums() ? 1 : 0) {
  const Expr& matrices = product.extents.matrices;
  const bool constant = product.is_constant(product.weights) && matrices.constant();
  const Expr columns = matrices * (vectors_ + ones_) * lanes_;
  weights_ = byte_scratch(code, "weights", columns * depth_.steps() * kernel.terms, constant);
  column_sums_ =
      ir::cast(ir::kInt32.pointer(), byte_scratch(code, "column_sums", 4 * columns, constant));
  const Expr panels = matrices * (panels_ + ones_);
  if (kernel.short_sums)
    run_ends_ = byte_scratch(code, "run_ends", panels * depth_.steps() / kPassSteps, constant);

  const auto pack_panel = [&](const Expr& task) {
    const std::vector<Expr> at =
        open_unflatten(code, task, std::vector<Expr>{matrices, panels_ + ones_});
    const std::int64_t width = tile_vectors * lanes_;
    const Expr from = code.argument(product.weights) + product.matrix_axes.offset(at[0]) +
                      at[1] * (width * product.weight_strides[0]);
    if (product.extents.columns.constant()) {
      const std::int64_t whole = product.columns / width;
      const std::int64_t rest = product.columns % width;
      code.when(whole == 0 ? Expr{0} : ir::less(at[1], whole),
                [&] { pack(code, panel(at[0], at[1], tile_vectors), width, from); });
      code.when(ir::both(rest > 0, ir::equal(at[1], whole)),
                [&] { pack(code, panel(at[0], at[1], ir::ceil_div(rest, lanes_)), rest, from); });
    } else {
      code.when(ir::less(at[1], panels_), [&] {
        pack(code, panel(at[0], at[1], tile_vectors),
             code.block("columns", at[1], width, product.extents.columns).count, from);
      });
    }
    code.when(ir::both(ones_, ir::equal(at[1], panels_)),
              [&] { pack(code, ones(at[0]), lanes_, std::nullopt); });
  };
  code.stage("pack_weights", panels, pack_panel, constant);
}

Panel PackedWeights::panel(const Expr& matrix, const Expr& index, std::int64_t vectors) const {
  return panel_at(matrix, index, index * tile_vectors_, vectors);
}

Panel PackedWeights::ones(const Expr& matrix) const {
  return panel_at(matrix, panels_, vectors_, 1);
}

Expr PackedWeights::column_sums(const Expr& matrix) const {
  return panel(matrix, 0, 1).column_sums;
}

Panel PackedWeights::panel_at(const Expr& matrix, const Expr& index, const Expr& first_vector,
                              std::int64_t vectors) const {
  const Expr column = (matrix * (vectors_ + ones_) + first_vector) * lanes_;
  return {weights_ + column * (depth_.steps() * kernel_.terms), column_sums_ + column,
          run_ends_ + (matrix * (panels_ + ones_) + index) * (depth_.steps() / kPassSteps), vectors,
          product_.weight_bits == 8};
}

/// Without `from`, every weight is 1.
void PackedWeights::pack(ir::Builder& code, const Panel& to, const Expr& columns,
                         const std::optional<Expr>& from) const {
  const std::int64_t terms = kernel_.terms;
  const std::int64_t width = to.vectors * lanes_;
  const Expr weights = code.let("panel", to.weights);
  const Expr sums = code.let("sums", to.column_sums);
  emit_fill(code, as_lanes(weights), depth_.steps() * width * terms / 4);
  emit_fill(code, as_lanes(sums), width);

  const std::int64_t taps = product_.horizontal.taps;
  const Expr run = depth_.run_steps * terms;
  code.loop("j", columns, [&](const Expr& j) {
    const Expr sum = code.var("sum", 0);
    code.loop("tap", product_.vertical.taps * taps, [&](const Expr& tap) {
      const Expr first = code.let("first", depth_.merges_columns
                                               ? tap / taps * run + tap % taps * product_.channels
                                               : tap * run);
      const std::vector<Expr>& strides = product_.weight_strides;
      const Expr source = code.let(
          "from",
          from.value_or(0) + (j * strides[0] + tap / taps * strides[2] + tap % taps * strides[3]));
      code.loop("c", product_.extents.channels, [&](const Expr& c) {
        const Expr weight = code.let(
            "weight", from ? ir::element(source, c * strides[1]) - product_.weight_shift() : 1);
        const Expr k = code.let("k", first + c);
        code.assign(ir::element(weights, (k / terms * width + j) * terms + k % terms), weight);
        code.assign(sum, sum + weight);
      });
    });
    code.assign(ir::element(sums, j), sum);
  });
  if (kernel_.short_sums) find_run_ends(code, kernel_, to, depth_.steps());
}

}  // namespace aoe::compiler::cpu::integer
