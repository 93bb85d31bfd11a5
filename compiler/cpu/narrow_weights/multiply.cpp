#include "compiler/cpu/narrow_weights/multiply.h"

#include <algorithm>
#include <array>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/narrow_weights/panels.h"

namespace aoe::compiler::cpu::narrow {
namespace {

using ir::ceil_div;
using ir::Expr;

/// For each of its panels, a task sums its rows into scratch, and then applies the epilogue.
class NarrowEmitter {
 public:
  NarrowEmitter(ir::Builder& code, const NarrowProduct& product, const NarrowSchedule& schedule,
                const target::Chip& chip)
      : code_(code),
        product_(product),
        schedule_(schedule),
        blocks_(product, schedule, code.lanes()),
        panels_(code, product, schedule.vectors, schedule.prefetch),
        widening_(schedule.in_scratch == 0 && chip.has(target::Feature::Avx2) ? Widening::TopByte
                                                                              : Widening::Shifts) {}

  void emit() {
    code_.stage("multiply", blocks_.tasks(), [&](const Expr& task) {
      const std::vector<Expr> at =
          code_.unflatten(task, graph::Dims{blocks_.row_tasks, blocks_.column_tasks});
      rows_ = code_.block("row", at[0], blocks_.task_rows, product_.rows);
      totals_ = code_.local("totals", blocks_.task_rows * panels_.width());
      const ir::Range own = code_.block("panel", at[1], schedule_.column_tiles, panels_.count());
      code_.loop("p", own.count, [&](const Expr& p) {
        const Expr panel = code_.let("panel", own.begin + p);
        if (schedule_.in_scratch != 0) {
          sum_through_scratch(panel);
        } else {
          sum_in_registers(panel);
        }
        write_results(panel);
      });
    });
  }

 private:
  using TileBody = std::function<void(const std::vector<Expr>& rows, const Expr& totals)>;

  /// Gives `body` each register tile's activations from term `first` on, and its totals.
  void for_row_tiles(const Expr& first, const TileBody& body) {
    const std::int64_t last = (product_.rows - 1) % blocks_.task_rows + 1;
    for_tiles(code_, "tile", rows_.count, {blocks_.task_rows, last}, schedule_.rows,
              [&](const Expr& tile, std::int64_t height) {
                const Expr row = tile * schedule_.rows;
                const Expr corner =
                    code_.let("a_tile", product_.activations.at(code_, rows_.begin + row, first));
                std::vector<Expr> rows;
                for (std::int64_t i = 0; i < height; ++i)
                  rows.push_back(corner + i * product_.activations.type.strides[0]);
                const Expr totals = code_.let("c_tile", totals_ + row * panels_.width());
                code_.outlined("sum_tile", [&] { body(rows, totals); });
              });
  }

  void sum_in_registers(const Expr& panel) {
    for_row_tiles(0, [&](const std::vector<Expr>& rows, const Expr& totals) {
      const std::int64_t count = std::ssize(rows) * panels_.width();
      const auto sum = [&](Widening widening) {
        emit_fill(code_, totals, count);
        for_tiles(code_, "group", product_.depth, {product_.depth}, product_.group,
                  [&](const Expr& group, std::int64_t terms) {
                    add_group(panel, group, terms, rows, totals, widening);
                  });
      };
      sum(widening_);
      if (widening_ != Widening::TopByte) return;
      // The factor makes huge activations overflow early, so such a tile is summed again without
      // it.
      const Expr check = code_.var("check", code_.splat(0));
      code_.loop("c", 0, count, code_.lanes(), [&](const Expr& c) {
        const Expr total =
            code_.let("total", code_.load(totals + c) * ir::real(1 / kTopByteFactor));
        code_.store(totals + c, total);
        code_.assign(check, check + total * ir::real(0));
      });
      code_.when(
          ir::equal(ir::sum_lanes(check), ir::real(0)), [] {},
          [&] { code_.outlined("sum_again", [&] { sum(Widening::Shifts); }); });
    });
  }

  /// Sums a group without its scales, and then adds the scaled sums to the totals.
  void add_group(const Expr& panel, const Expr& group, std::int64_t terms,
                 const std::vector<Expr>& rows, const Expr& totals, Widening widening) {
    Sums sums(rows.size());
    for (std::vector<Expr>& row : sums) {
      while (std::ssize(row) < schedule_.vectors)
        row.push_back(code_.var("sum", code_.splat(ir::real(0))));
    }
    const auto add_term = [&](const Expr& term, const std::vector<Expr>& weights) {
      const Expr along = (group * product_.group + term) * product_.activations.type.strides[1];
      std::vector<Expr> factors;
      factors.reserve(rows.size());
      for (const Expr& row : rows) factors.push_back(code_.let("a", code_.load(row + along, 1, 0)));
      for (std::size_t j = 0; j < weights.size(); ++j) {
        const Expr weight = code_.let("b", weights[j]);
        for (std::size_t i = 0; i < rows.size(); ++i)
          code_.assign(sums[i][j], sums[i][j] + factors[i] * weight);
      }
    };
    panels_.for_terms(panel, group, terms, widening, add_term);
    const std::vector<Expr> scales = panels_.scales(panel, group);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (std::size_t j = 0; j < scales.size(); ++j) {
        const Expr total = totals + (Expr{i} * panels_.width() + Expr{j} * code_.lanes());
        code_.store(total, code_.load(total) + sums[i][j] * scales[j]);
      }
    }
  }

  void sum_through_scratch(const Expr& panel) {
    const std::int64_t size = blocks_.block_groups * product_.group;
    const Expr widened = code_.local("widened", size * panels_.width());
    const auto add_block = [&](const Expr& block, std::int64_t terms) {
      code_.outlined("widen_block",
                     [&] { widen(panel, block * blocks_.block_groups, terms, widened); });
      for_row_tiles(block * size, [&](const std::vector<Expr>& rows, const Expr& totals) {
        RegisterTile tile{.rows = rows,
                          .depth = {{terms, product_.activations.type.strides[1], panels_.width()}},
                          .unroll = schedule_.unroll};
        for (std::int64_t j = 0; j < schedule_.vectors; ++j)
          tile.columns.push_back(widened + j * code_.lanes());
        accumulate_tile(code_, tile, totals, panels_.width(), ir::less(0, block));
      });
    };
    for_tiles(code_, "depth_block", product_.depth, {product_.depth}, size, add_block);
  }

  void widen(const Expr& panel, const Expr& first_group, std::int64_t terms, const Expr& to) {
    const auto widen_group = [&](const Expr& index, std::int64_t count) {
      const Expr group = code_.let("group", first_group + index);
      const std::vector<Expr> scales = panels_.scales(panel, group);
      const auto store_term = [&](const Expr& term, const std::vector<Expr>& weights) {
        const Expr row = code_.let("to", to + (index * product_.group + term) * panels_.width());
        for (std::size_t j = 0; j < weights.size(); ++j)
          code_.store(row + Expr{j} * code_.lanes(), weights[j] * scales[j]);
      };
      panels_.for_terms(panel, group, count, widening_, store_term);
    };
    for_tiles(code_, "g", terms, {terms}, product_.group, widen_group);
  }

  void write_results(const Expr& panel) {
    const auto write = [&](std::int64_t columns) {
      code_.loop("r", rows_.count, [&](const Expr& r) {
        code_.vector_loop("c", columns, [&](const Expr& c, const Expr& active) {
          const Expr total = code_.load(totals_ + (r * panels_.width() + c));
          const std::array position{rows_.begin + r, panel * panels_.width() + c};
          code_.store(product_.result.at(code_, position[0], position[1]),
                      product_.epilogue.apply(code_, total, position, 1, active), active,
                      product_.result.type.strides[1]);
        });
      });
    };
    const std::int64_t rest = product_.columns % panels_.width();
    code_.when(
        rest == 0 ? Expr{1} : ir::less(panel, panels_.count() - 1), [&] { write(panels_.width()); },
        [&] { write(rest); });
  }

  ir::Builder& code_;
  const NarrowProduct& product_;
  const NarrowSchedule& schedule_;
  NarrowBlocks blocks_;
  Panels panels_;
  Widening widening_;
  ir::Range rows_;  ///< Those of the task.
  Expr totals_;
};

}  // namespace

NarrowBlocks::NarrowBlocks(const NarrowProduct& product, const NarrowSchedule& schedule,
                           std::int64_t lanes)
    : panels(ceil_div(product.columns, schedule.vectors * lanes)),
      task_rows(std::min(product.rows, schedule.rows * schedule.row_tiles)),
      row_tasks(ceil_div(product.rows, task_rows)),
      column_tasks(ceil_div(panels, schedule.column_tiles)),
      block_groups(std::max<std::int64_t>(schedule.depth_block / product.group, 1)) {
  block_groups = ceil_div(product.groups(), ceil_div(product.groups(), block_groups));
}

void emit_narrow_product(ir::Builder& code, const NarrowProduct& product,
                         const NarrowSchedule& schedule, const target::Chip& chip) {
  NarrowEmitter(code, product, schedule, chip).emit();
}

}  // namespace aoe::compiler::cpu::narrow
