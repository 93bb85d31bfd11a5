#include "compiler/cpu/narrow_weights/multiply.h"

#include <algorithm>
#include <optional>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/narrow_weights/rounded_rows.h"
#include "compiler/cpu/row_blocks.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::narrow {
namespace {

using ir::ceil_div;
using ir::Expr;

/// For each of its panels, a task sums its rows into scratch, and then applies the epilogue.
class NarrowEmitter {
 public:
  NarrowEmitter(ir::Builder& code, const NarrowProduct& product, const NarrowSchedule& schedule,
                const target::Chip& chip, int threads)
      : code_(code),
        product_(product),
        schedule_(schedule),
        chip_(chip),
        blocks_(product, schedule, code.lanes(), product.rows),
        row_blocks_(product.is_open()
                        ? RowBlocks(code, product.row_count, schedule.rows, schedule.row_tiles,
                                    ceil_div(threads, blocks_.column_tasks))
                        : RowBlocks(product.rows, blocks_.task_rows)),
        panels_(code, product, schedule.vectors, schedule.prefetch) {
    if (schedule.widen == kToBytes)
      rounded_.emplace(code, product, *rounding_kernel(product, chip), threads);
  }

  void emit() {
    code_.stage("multiply", row_blocks_.count * blocks_.column_tasks, [&](const Expr& task) {
      const std::vector<Expr> at =
          open_unflatten(code_, task, std::vector<Expr>{row_blocks_.count, blocks_.column_tasks});
      rows_ = row_blocks_.block(code_, "row", at[0]);
      totals_ = code_.local("totals", rows_.max_count * panels_.width());
      const ir::Range own = code_.block("panel", at[1], schedule_.column_tiles, panels_.count());
      code_.loop("p", own.count, [&](const Expr& p) {
        const Expr panel = code_.let("panel", own.begin + p);
        sum_panel(panel);
        write_results(panel);
      });
    });
  }

 private:
  using TileBody = std::function<void(const std::vector<Expr>& rows, const Expr& totals)>;

  void sum_panel(const Expr& panel) {
    if (rounded_) {
      for_tiles(code_, "tile", rows_.count, row_blocks_.possible_counts(schedule_.rows),
                schedule_.rows, [&](const Expr& tile, std::int64_t height) {
                  const Expr row = code_.let("first", tile * schedule_.rows);
                  const Expr totals = code_.let("c_tile", totals_ + row * panels_.width());
                  code_.outlined("sum_tile", [&] {
                    rounded_->multiply(panels_, panel, rows_.begin + row, height, totals);
                  });
                });
    } else if (schedule_.widen == kInRegisters) {
      sum_in_registers(panel, schedule_.rows);
    } else if (!product_.is_open()) {
      sum_through_scratch(panel);
    } else {
      // Scratch pays once the weights would be widened this often. Taller tiles would gain little
      // for their code.
      constexpr std::int64_t kMostTiles = 3;
      const std::int64_t height = widening_tile_fits(chip_, 2, schedule_.vectors) ? 2 : 1;
      code_.when(
          ir::less_equal(rows_.count, kMostTiles * height),
          [&] { sum_in_registers(panel, height); }, [&] { sum_through_scratch(panel); });
    }
  }

  /// Gives `body` each register tile's activations from term `first` on, and its totals.
  void for_row_tiles(std::int64_t tile_rows, const Expr& first, const TileBody& body) {
    for_tiles(code_, "tile", rows_.count, row_blocks_.possible_counts(tile_rows), tile_rows,
              [&](const Expr& tile, std::int64_t height) {
                const Expr row = tile * tile_rows;
                const Expr corner =
                    code_.let("a_tile", product_.activations.at(code_, rows_.begin + row, first));
                std::vector<Expr> rows;
                for (std::int64_t i = 0; i < height; ++i)
                  rows.push_back(corner + i * product_.activations.strides[0]);
                const Expr totals = code_.let("c_tile", totals_ + row * panels_.width());
                code_.outlined("sum_tile", [&] { body(rows, totals); });
              });
  }

  void sum_in_registers(const Expr& panel, std::int64_t tile_rows) {
    for_row_tiles(tile_rows, 0, [&](const std::vector<Expr>& rows, const Expr& totals) {
      const std::int64_t count = std::ssize(rows) * panels_.width();
      const auto sum = [&](Widening widening) {
        emit_fill(code_, totals, count);
        for_tiles(code_, "group", product_.depth, {product_.depth}, product_.group,
                  [&](const Expr& group, std::int64_t terms) {
                    add_group(panel, group, terms, rows, totals, widening);
                  });
      };
      if (!chip_.has(target::Feature::Avx2)) return sum(Widening::Shifts);
      sum(Widening::TopByte);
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
    // With open rows, the panel's width suits taller tiles. A single row then alternates between
    // two sets of sums, to hide the latency of adding.
    const std::size_t sets =
        product_.is_open() && rows.size() == 1 && schedule_.vectors < 4 ? 2 : 1;
    Sums sums(rows.size() * sets);
    for (std::vector<Expr>& row : sums) {
      while (std::ssize(row) < schedule_.vectors)
        row.push_back(code_.var("sum", code_.splat(ir::real(0))));
    }
    const auto add_term = [&](const Expr& term, const std::vector<Expr>& weights) {
      const Expr along = (group * product_.group + term) * product_.activations.strides[1];
      std::vector<Expr> factors;
      factors.reserve(rows.size());
      for (const Expr& row : rows) factors.push_back(code_.let("a", code_.load(row + along, 1, 0)));
      for (std::size_t j = 0; j < weights.size(); ++j) {
        const Expr weight = code_.let("b", weights[j]);
        for (std::size_t i = 0; i < rows.size(); ++i)
          code_.assign(sums[i][j], sums[i][j] + factors[i] * weight);
      }
      if (sets == 2) std::swap(sums[0], sums[1]);
    };
    panels_.for_terms(panel, group, terms, widening, add_term);
    for (std::size_t j = 0; sets == 2 && j < sums[0].size(); ++j)
      code_.assign(sums[0][j], sums[0][j] + sums[1][j]);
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
      for_row_tiles(
          schedule_.rows, block * size, [&](const std::vector<Expr>& rows, const Expr& totals) {
            RegisterTile tile{.rows = rows,
                              .depth = {{terms, product_.activations.strides[1], panels_.width()}},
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
      panels_.for_terms(panel, group, count, Widening::Shifts, store_term);
    };
    for_tiles(code_, "g", terms, {terms}, product_.group, widen_group);
  }

  void write_results(const Expr& panel) {
    const auto write = [&](std::int64_t columns) {
      code_.loop("r", rows_.count, [&](const Expr& r) {
        code_.vector_loop("c", columns, [&](const Expr& c, const Expr& active) {
          const Expr total = code_.load(totals_ + (r * panels_.width() + c));
          const auto at = [&](const Buffer& buffer) {
            return buffer.at(code_, rows_.begin + r, panel * panels_.width() + c);
          };
          const auto load = [&](std::size_t i, const Expr& /*tensor*/) {
            return code_.load(at(product_.operands[i]), active, product_.operands[i].strides[1]);
          };
          code_.store(at(product_.result), product_.epilogue.apply(code_, total, load), active,
                      product_.result.strides[1]);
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
  const target::Chip& chip_;
  NarrowBlocks blocks_;
  RowBlocks row_blocks_;
  Panels panels_;
  std::optional<RoundedRows> rounded_;
  ir::Range rows_;  ///< Those of the task.
  Expr totals_;
};

}  // namespace

NarrowBlocks::NarrowBlocks(const NarrowProduct& product, const NarrowSchedule& schedule,
                           std::int64_t lanes, std::int64_t rows)
    : panels(ceil_div(product.columns, schedule.vectors * lanes)),
      task_rows(std::min(rows, schedule.rows * schedule.row_tiles)),
      row_tasks(ceil_div(rows, task_rows)),
      column_tasks(ceil_div(panels, schedule.column_tiles)),
      block_groups(std::max<std::int64_t>(schedule.depth_block / product.group, 1)) {
  block_groups = ceil_div(product.groups(), ceil_div(product.groups(), block_groups));
}

bool widening_tile_fits(const target::Chip& chip, std::int64_t rows, std::int64_t vectors) {
  return (rows + 1) * (vectors + 1) + 2 <= chip.vector_registers();
}

void emit_narrow_product(ir::Builder& code, const NarrowProduct& product,
                         const NarrowSchedule& schedule, const target::Chip& chip, int threads) {
  NarrowEmitter(code, product, schedule, chip, threads).emit();
}

}  // namespace aoe::compiler::cpu::narrow
