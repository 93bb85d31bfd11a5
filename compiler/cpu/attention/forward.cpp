// Attention with an online softmax: each block of keys is weighed against the largest score so far,
// and what earlier blocks gave is scaled down when that rises.
#include <limits>
#include <vector>

#include "compiler/cpu/attention/head.h"
#include "compiler/cpu/copy.h"

namespace aoe::kernels::attention {
namespace {

using ir::Expr;

class Forward {
 public:
  Forward(ir::Builder& code, const Problem& problem, const Schedule& schedule, const Expr& task)
      : code_(code),
        problem_(problem),
        head_(code, problem, schedule, task),
        weights_(head_.sheet("weights", head_.block_keys())),
        result_(head_.sheet("result", problem.value_width)),
        most_(head_.sheet("most", 1)),
        total_(head_.sheet("total", 1)),
        finite_values_(head_.may_multiply_hidden(head_.values(), head_.keys_read())) {}

  void emit() {
    head_.for_panels([&](const Panel& panel) {
      // A finite start keeps ∞ − ∞ away from a query whose keys are all masked.
      emit_fill(code_, most_, head_.pitch(), std::numeric_limits<float>::lowest());
      emit_fill(code_, total_, head_.pitch());
      head_.for_blocks(panel, [&](const ir::Range& block) { add_block(panel, block); });
      finish(panel);
    });
  }

 private:
  [[nodiscard]] Expr load(const Expr& sheet, std::int64_t vector) const {
    return code_.load(head_.at(sheet, 0, vector));
  }

  /// A named value for each vector of the panel.
  std::vector<Expr> each(const Panel& panel, const std::string& name,
                         const std::function<Expr(std::int64_t)>& value) {
    std::vector<Expr> values(panel.vectors);
    for (std::int64_t j = 0; j < panel.vectors; ++j) values[j] = code_.let(name, value(j));
    return values;
  }

  void add_block(const Panel& panel, const ir::Range& block) {
    const auto earlier = each(panel, "earlier", [&](std::int64_t j) { return load(most_, j); });
    head_.score(panel, block, weights_,
                {problem_.q, problem_.k, problem_.v, problem_.node.outputs[0]}, most_);
    code_.when(ir::less(0, block.begin), [&] {
      const auto decay = each(panel, "decay", [&](std::int64_t j) {
        return ir::lanewise(ir::Op::Exp, earlier[j] - load(most_, j));
      });
      const auto factor = [&](std::int64_t j) { return decay[j]; };
      head_.rescale(panel, total_, 1, factor);
      head_.rescale(panel, result_, problem_.value_width, factor);
    });
    code_.outlined("weigh", [&] { weigh(panel, block); });
    head_.collect(panel, block, result_, head_.values(), weights_, finite_values_);
  }

  void weigh(const Panel& panel, const ir::Range& block) {
    const auto most = each(panel, "shift", [&](std::int64_t j) { return load(most_, j); });
    std::vector<Expr> sums(panel.vectors);
    for (Expr& sum : sums) sum = code_.var("sum", ir::splat(0));
    code_.loop("row", block.count, [&](const Expr& row) {
      for (std::int64_t j = 0; j < panel.vectors; ++j) {
        const Expr at = head_.at(weights_, row, j);
        const Expr weight =
            code_.let("weight", ir::lanewise(ir::Op::Exp, code_.load(at) - most[j]));
        code_.store(at, weight);
        code_.assign(sums[j], sums[j] + weight);
      }
    });
    for (std::int64_t j = 0; j < panel.vectors; ++j) {
      code_.store(head_.at(total_, 0, j), load(total_, j) + sums[j]);
    }
  }

  /// Gives the queries whose weights are NaN the sums that weights of zero would have given. Those
  /// are NaN still in a column that has a value that is not finite.
  void zero_nan_weights(const Panel& panel) {
    const Matrix& values = head_.values();
    const auto unless_nan = [&](const Expr& sheet, const Expr& row, const Expr& otherwise) {
      for (std::int64_t j = 0; j < panel.vectors; ++j) {
        const Expr at = head_.at(sheet, row, j);
        code_.store(
            at, ir::select(ir::equal(load(total_, j), load(total_, j)), code_.load(at), otherwise));
      }
    };
    Expr totals = load(total_, 0);
    for (std::int64_t j = 1; j < panel.vectors; ++j) totals = totals + load(total_, j);
    const Expr all = code_.let("totals", ir::sum_lanes(totals));
    code_.when(ir::equal(ir::equal(all, all), 0), [&] {
      code_.loop("column", values.width, [&](const Expr& column) {
        const Expr sum = code_.var("sum", ir::real(0));
        code_.loop("key", problem_.keys, [&](const Expr& key) {
          const Expr value = ir::element(values.from(key).data, column * values.column_stride);
          code_.assign(sum, sum + value * ir::real(0));
        });
        unless_nan(result_, column, sum);
      });
      unless_nan(total_, 0, ir::real(0));
    });
  }

  /// A query whose keys are all masked has a total of zero. A plain softmax then gives 0 / 0, and
  /// the others give zeros and a logsumexp of zero.
  void finish(const Panel& panel) {
    if (problem_.softmax == graph::SoftmaxKind::ZeroIfNan) zero_nan_weights(panel);
    const auto unless_masked = [&](std::int64_t j, const Expr& value) {
      if (problem_.softmax == graph::SoftmaxKind::Plain) return value;
      return ir::select(ir::equal(load(total_, j), ir::real(0)), ir::real(0), value);
    };
    const auto share = each(panel, "share", [&](std::int64_t j) {
      return unless_masked(j, ir::real(1) / load(total_, j));
    });
    head_.rescale(panel, result_, problem_.value_width, [&](std::int64_t j) { return share[j]; });
    head_.write(panel, problem_.node.outputs[0], result_);
    for (std::int64_t j = 0; j < panel.vectors; ++j) {
      code_.store(head_.at(most_, 0, j),
                  unless_masked(j, load(most_, j) + ir::lanewise(ir::Op::Log, load(total_, j))));
    }
    head_.write(panel, problem_.node.outputs[1], most_);
  }

  ir::Builder& code_;
  const Problem& problem_;
  Head head_;
  Expr weights_;
  Expr result_;
  Expr most_;
  Expr total_;
  Expr finite_values_;
};

}  // namespace

void emit_forward(ir::Builder& code, const Problem& problem, const Schedule& schedule) {
  code.stage("attend", problem.heads * schedule.parts,
             [&](const Expr& task) { Forward{code, problem, schedule, task}.emit(); });
}

}  // namespace aoe::kernels::attention
