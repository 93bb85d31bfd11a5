#include "compiler/cpu/attention/masked_keys.h"

#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::attention {
namespace {

using ir::Expr;

/// A mask of at most this hides its key. Exporters write −∞, or the lowest float.
constexpr double kMasked = -1e38;
/// A bound on the operands' sum of squares, and so on a score, that is negligible beside `kMasked`.
constexpr double kMostSquares = 1e30;

}  // namespace

bool may_skip_keys(const AttentionLayer& layer) {
  return layer.open && !layer.causal && layer.mask && !layer.fill &&
         axis_stride(layer.subgraph, *layer.mask, 3).is(1);
}

Expr unmasked_keys(ir::Builder& code, const AttentionLayer& layer, const HeadEmitter& head,
                   const Panel& panel) {
  const Matrix mask = head.tensor(layer.mask.value()).from(panel.first);
  const Expr keys = code.var("keys_needed", layer.key_count);
  const Expr last = code.let("last_vector", (layer.key_count - 1) / code.lanes());
  code.loop("dropped", last, [&](const Expr& dropped) {
    const Expr first = code.let("first", (last - dropped) * code.lanes());
    code.when(ir::less_equal(keys, first + code.lanes()), [&] {
      const Expr active = code.let("active", keys - first);
      const Expr seen = code.var("seen", code.splat(0));
      code.loop("query", mask.row_stride.is(0) ? Expr{1} : panel.queries, [&](const Expr& row) {
        const Expr terms = code.load(mask.from(row).data + first, active);
        code.assign(seen,
                    ir::select(ir::less_equal(terms, ir::real(kMasked)), seen, code.splat(1)));
      });
      code.when(ir::equal(ir::sum_lanes(code.keep_lanes(seen, active, 0)), ir::real(0)),
                [&] { code.assign(keys, first); });
    });
  });
  return keys;
}

Expr adds_nothing_from(ir::Builder& code, const AttentionLayer& layer, const HeadEmitter& head,
                       const Panel& panel, const Expr& first, const Expr& row_max,
                       const std::vector<Expr>& others) {
  const Expr squares = code.var("squares", code.splat(0));
  const auto add_squares = [&](const Matrix& matrix, const Expr& rows) {
    code.loop("row", rows, [&](const Expr& row) {
      const Expr sum = code.var("sum", code.splat(0));
      code.vector_loop("column", matrix.width, [&](const Expr& column, const Expr& active) {
        const Expr at = matrix.from(row).data + column * matrix.column_stride;
        const Expr x = code.let("x", code.load(at, active, matrix.column_stride));
        code.assign(sum, sum + x * x);
      });
      code.assign(squares, squares + sum);
    });
  };
  const Expr rest = code.let("rest", layer.key_count - first);
  add_squares(head.keys().from(first), rest);
  add_squares(head.values().from(first), rest);
  const std::int64_t lanes = panel.vectors * code.lanes();
  add_squares({head.queries(), lanes, head.pitch(), 1}, layer.key_width);
  for (const Expr& other : others) add_squares({other, lanes, head.pitch(), 1}, layer.value_width);
  for (std::int64_t j = 0; j < panel.vectors; ++j) {
    code.assign(squares, ir::select(ir::less_equal(ir::real(kMasked / 10),
                                                   code.load(head.at(row_max, 0, j))),
                                    squares, code.splat(ir::real(kMostSquares))));
  }
  return ir::less(code.let("all_squares", ir::sum_lanes(squares)), ir::real(kMostSquares));
}

}  // namespace aoe::compiler::cpu::attention
