// Attention with an online softmax, as in FlashAttention. Each block's weights are relative to the
// largest score so far. When that maximum rises, the sums of the earlier blocks are scaled down.
#include <limits>
#include <vector>

#include "compiler/cpu/attention/head.h"
#include "compiler/cpu/attention/masked_keys.h"
#include "compiler/cpu/copy.h"

namespace aoe::compiler::cpu::attention {
namespace {

using ir::Expr;

class Forward {
 public:
  Forward(ir::Builder& code, const AttentionLayer& layer, const AttentionSchedule& schedule,
          const Expr& task)
      : code_(code),
        layer_(layer),
        head_(code, layer, schedule, task),
        weights_(head_.allocate("weights", head_.block_keys())),
        result_(head_.allocate("result", layer.value_width)),
        row_max_(head_.allocate("most", layer.seed ? 2 : 1)),
        total_(head_.allocate("total", 1)),
        finite_values_(
            head_.may_multiply_hidden(head_.values().from(layer.past), head_.keys_read())) {}

  void emit() {
    head_.for_panels([&](const Panel& panel) {
      if (may_skip_keys(layer_)) {
        attend_to_unmasked(panel);
      } else {
        attend(panel, layer_.key_count);
      }
      finish(panel);
    });
  }

 private:
  [[nodiscard]] Expr no_keys() const { return ir::equal(layer_.key_count, 0); }

  void attend(const Panel& panel, const Expr& keys) {
    // Start from a finite maximum, or a query whose keys are all masked would compute ∞ − ∞.
    emit_fill(code_, row_max_, head_.pitch(), std::numeric_limits<float>::lowest());
    emit_fill(code_, total_, head_.pitch());
    code_.when(no_keys(), [&] { emit_fill(code_, result_, layer_.value_width * head_.pitch()); });
    head_.for_blocks(panel, keys, [&](const ir::Range& block) { add_block(panel, block); });
  }

  /// Leaves out the keys that the mask hides, and starts again if that was not exact.
  void attend_to_unmasked(const Panel& panel) {
    const Expr keys = unmasked_keys(code_, layer_, head_, panel);
    const Expr attempts = code_.var("attempts", 1);
    code_.loop("attempt", 2, [&](const Expr& attempt) {
      code_.when(ir::less(attempt, attempts), [&] {
        attend(panel, keys);
        code_.when(ir::less(keys, layer_.key_count), [&] {
          code_.when(ir::equal(adds_nothing_from(code_, layer_, head_, panel, keys, row_max_), 0),
                     [&] {
                       code_.assign(attempts, 2);
                       code_.assign(keys, layer_.key_count);
                     });
        });
      });
    });
  }

  [[nodiscard]] Expr load(const Expr& scratch, std::int64_t vector) const {
    return code_.load(head_.at(scratch, 0, vector));
  }

  /// Declares a constant for each vector of the panel.
  std::vector<Expr> each(const Panel& panel, const std::string& name,
                         const std::function<Expr(std::int64_t)>& value) {
    std::vector<Expr> values(panel.vectors);
    for (std::int64_t j = 0; j < panel.vectors; ++j) values[j] = code_.let(name, value(j));
    return values;
  }

  void add_block(const Panel& panel, const ir::Range& block) {
    const auto earlier = each(panel, "earlier", [&](std::int64_t j) { return load(row_max_, j); });
    head_.score(panel, block, weights_, {layer_.q, layer_.k, layer_.v, layer_.node.outputs[0]},
                row_max_);
    code_.when(ir::less(0, block.begin), [&] {
      const auto decay = each(panel, "decay", [&](std::int64_t j) {
        return ir::lanewise(ir::Op::Exp, earlier[j] - load(row_max_, j));
      });
      const auto factor = [&](std::int64_t j) { return decay[j]; };
      head_.rescale(panel, total_, 1, factor);
      head_.rescale(panel, result_, layer_.value_width, factor);
    });
    code_.outlined("weigh", [&] { compute_weights(panel, block); });
    head_.sum_over_keys(panel, block, result_, head_.values(), weights_, finite_values_);
  }

  void compute_weights(const Panel& panel, const ir::Range& block) {
    const auto row_max = each(panel, "shift", [&](std::int64_t j) { return load(row_max_, j); });
    std::vector<Expr> sums(panel.vectors);
    for (Expr& sum : sums) sum = code_.var("sum", code_.splat(0));
    code_.loop("row", block.count, [&](const Expr& row) {
      for (std::int64_t j = 0; j < panel.vectors; ++j) {
        const Expr at = head_.at(weights_, row, j);
        const Expr weight =
            code_.let("weight", ir::lanewise(ir::Op::Exp, code_.load(at) - row_max[j]));
        code_.store(
            at, layer_.seed ? weight * head_.dropout_factors(panel, block.begin + row, j) : weight);
        code_.assign(sums[j], sums[j] + weight);
      }
    });
    for (std::int64_t j = 0; j < panel.vectors; ++j) {
      code_.store(head_.at(total_, 0, j), load(total_, j) + sums[j]);
    }
  }

  /// For each query whose weights are NaN, stores the result that zero weights would have given.
  /// That result is still NaN in a column where some value is not finite.
  void zero_nan_weights(const Panel& panel) {
    const Matrix& values = head_.values();
    const auto unless_nan = [&](const Expr& scratch, const Expr& row, const Expr& otherwise) {
      for (std::int64_t j = 0; j < panel.vectors; ++j) {
        const Expr at = head_.at(scratch, row, j);
        code_.store(
            at, ir::select(ir::equal(load(total_, j), load(total_, j)), code_.load(at), otherwise));
      }
    };
    Expr totals = load(total_, 0);
    for (std::int64_t j = 1; j < panel.vectors; ++j) totals = totals + load(total_, j);
    const Expr all = code_.let("totals", ir::sum_lanes(totals));
    code_.when(ir::equal(ir::equal(all, all), 0), [&] {
      code_.loop("column", values.width, [&](const Expr& column) {
        unless_nan(result_, column, column_times_zero(code_, values, column, layer_.key_count));
      });
      unless_nan(total_, 0, ir::real(0));
    });
  }

  /// Divides by the total weight and writes the results. If all of a query's keys are masked, its
  /// total is zero: a plain softmax then gives 0 / 0, and the other kinds give zeros and a
  /// logsumexp of zero.
  void finish(const Panel& panel) {
    if (layer_.softmax == graph::SoftmaxKind::ZeroIfNan) zero_nan_weights(panel);
    const auto unless_masked = [&](std::int64_t j, const Expr& value) {
      if (layer_.softmax == graph::SoftmaxKind::Plain) return value;
      return ir::select(ir::equal(load(total_, j), ir::real(0)), ir::real(0), value);
    };
    const auto share = each(panel, "share", [&](std::int64_t j) {
      return ir::select(no_keys(), code_.splat(0), unless_masked(j, ir::real(1) / load(total_, j)));
    });
    head_.rescale(panel, result_, layer_.value_width, [&](std::int64_t j) { return share[j]; });
    head_.write(panel, layer_.node.outputs[0], result_);
    for (std::int64_t j = 0; j < panel.vectors; ++j) {
      const Expr most = load(row_max_, j);
      const Expr rest = ir::lanewise(ir::Op::Log, load(total_, j));
      code_.store(head_.at(row_max_, 0, j), unless_masked(j, layer_.seed ? most : most + rest));
      if (layer_.seed) code_.store(head_.at(row_max_, 1, j), unless_masked(j, rest));
    }
    head_.write(panel, layer_.node.outputs[1], row_max_);
  }

  ir::Builder& code_;
  const AttentionLayer& layer_;
  HeadEmitter head_;
  Expr weights_;
  Expr result_;
  Expr row_max_;
  Expr total_;
  Expr finite_values_;
};

}  // namespace

void emit_forward(ir::Builder& code, const AttentionLayer& layer,
                  const AttentionSchedule& schedule) {
  const std::int64_t limit = few_queries_limit(layer, code.lanes());
  const Expr few =
      limit == 0 ? Expr{0} : code.derived("few", ir::less_equal(layer.query_count, limit));
  if (!few.is(0)) emit_few_queries(code, layer, schedule, few);
  if (few.is(1)) return;
  code.stage("attend", ir::select(few, 0, layer.head_count * part_count(code, layer, schedule)),
             [&](const Expr& task) { Forward{code, layer, schedule, task}.emit(); });
}

}  // namespace aoe::compiler::cpu::attention
