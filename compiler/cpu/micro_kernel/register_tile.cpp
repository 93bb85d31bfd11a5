#include "compiler/cpu/micro_kernel/register_tile.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <utility>

#include "compiler/cpu/micro_kernel/costs.h"

namespace aoe::compiler::cpu {
namespace {

using ir::Expr;

/// One operand's pointers, each as a fixed part plus a position that advances through the
/// reduction. Either the fixed parts are offsets and the position is a pointer, or the other way
/// round.
struct OperandPointers {
  std::vector<Expr> bases;
  Expr start;

  [[nodiscard]] Expr at(std::size_t i, const Expr& position) const {
    return start.type() == ir::kIndex ? bases[i] + position : position + bases[i];
  }
};

/// Pointers at constant offsets from each other share one advancing register. Otherwise each has
/// its own register, and they share an advancing index.
OperandPointers make_pointers(ir::Builder& code, const std::vector<Expr>& pointers) {
  const auto split = [](const Expr& pointer) {
    const bool displaced = pointer->op == ir::Op::Add && pointer->operands[1].constant();
    return displaced ? std::pair{pointer->operands[0], pointer->operands[1]}
                     : std::pair{pointer, Expr{0}};
  };
  OperandPointers operand{{}, split(pointers[0]).first};
  for (const Expr& pointer : pointers) {
    if (split(pointer).first.same(operand.start)) operand.bases.push_back(split(pointer).second);
  }
  if (operand.bases.size() == pointers.size()) return operand;
  operand = {};
  for (const Expr& pointer : pointers) operand.bases.push_back(code.let("line", pointer));
  return operand;
}

/// The unroll factor to use: slightly more than `unroll`, if that leaves no remainder.
std::int64_t pass_length(const Expr& count, std::int64_t unroll) {
  for (std::int64_t length = unroll; length < 2 * unroll && count.constant(); ++length) {
    if (count->integer % length == 0) return length;
  }
  return unroll;
}

class TileEmitter {
 public:
  TileEmitter(ir::Builder& code, const RegisterTile& tile)
      : code_(code),
        tile_(tile),
        a_(tile.rows_at ? OperandPointers{} : make_pointers(code, tile.rows)),
        b_(make_pointers(code, tile.columns)) {
    for (const Lookahead& ahead : tile.lookahead) {
      cursors_.push_back(code.var("ahead", ahead.pointer));
    }
    sums_.resize(tile.rows.size());
    for (std::vector<Expr>& row : sums_) {
      for (std::size_t j = 0; j < tile.columns.size(); ++j) {
        const Expr first = tile.initial.empty() ? 0 : tile.initial[j];
        row.push_back(
            code.var("sum", ir::promote(first, tile.micro_kernel->sum.with_lanes(code.lanes()))));
      }
    }
  }

  Sums emit() {
    code_.when(tile_.needed, [&] { reduce(0, a_.start, b_.start); });
    if (tile_.dot) {
      for (std::vector<Expr>& row : sums_) {
        for (const Expr& sum : row) code_.assign(sum, ir::sum_lanes(sum));
      }
    }
    return sums_;
  }

 private:
  void reduce(std::size_t level, const Expr& from_a, const Expr& from_b) {
    indices_.resize(level);
    if (level + 1 < tile_.depth.size() || !tile_.rows_at) return run_loop(level, from_a, from_b);
    const RunRows rows = tile_.rows_at(indices_);
    code_.when(rows.needed, [&] {
      a_ = make_pointers(code_, rows.pointers);
      run_loop(level, a_.start, from_b);
    });
  }

  void run_loop(std::size_t level, const Expr& from_a, const Expr& from_b) {
    const DepthLoop& loop = tile_.depth[level];
    const bool innermost = level + 1 == tile_.depth.size();
    indices_.emplace_back(0);
    const auto steps = [&](const Expr& a, const Expr& b, std::int64_t count) {
      if (!innermost) return reduce(level + 1, a, b);
      const std::int64_t paired = tile_.inner_product && count >= 3 ? 3 : 0;
      if (paired > 0) three_steps(a, b, loop);
      for (std::int64_t i = paired; i < (tile_.dot ? 1 : count); ++i) {
        step(a + i * loop.a_stride, b + i * loop.b_stride, code_.lanes());
      }
      look_ahead(count);
      if (tile_.queue != nullptr) tile_.queue->advance(tile_.dot ? 1 : count);
      if (tile_.after_pass) tile_.after_pass(sums_);
    };
    std::int64_t unroll = 1;
    if (innermost) unroll = tile_.dot ? code_.lanes() : pass_length(loop.count, tile_.unroll);
    if (innermost && tile_.inner_product) unroll = 3;
    if (const auto count = loop.count.constant(); count && *count < 2 * unroll && !tile_.dot) {
      if (*count > 0) steps(from_a, from_b, *count);
      return;
    }
    if (is_short_nest(level)) {
      for (std::int64_t i = 0; i < loop.count->integer; ++i)
        steps(from_a + i * loop.a_stride, from_b + i * loop.b_stride, 1);
      return;
    }
    // Advance the pointers explicitly. The compilers' strength reduction is slow, and often does
    // badly.
    const Expr a = code_.var("a_at", from_a);
    const Expr b = code_.var("b_at", from_b);
    const auto repeat = [&](const Expr& times, std::int64_t count) {
      code_.loop("k", times, [&](const Expr& k) {
        indices_[level] = k;
        steps(a, b, count);
        code_.assign(a, a + count * loop.a_stride);
        code_.assign(b, b + count * loop.b_stride);
      });
    };
    repeat(code_.let("steps", loop.count / unroll), unroll);
    const Expr rest = code_.let("rest", loop.count % unroll);
    if (innermost && tile_.dot) {
      code_.when(ir::less(0, rest), [&] { step(a, b, rest); });
    } else {
      repeat(rest, 1);
    }
  }

  /// Whether the two innermost loops are together short enough to unroll completely.
  [[nodiscard]] bool is_short_nest(std::size_t level) const {
    if (level + 2 != tile_.depth.size() || tile_.dot || tile_.rows_at) return false;
    const auto count = (tile_.depth[level].count * tile_.depth.back().count).constant();
    return count && tile_.depth[level].count.constant() && *count < 3 * tile_.unroll - 1;
  }

  void step(const Expr& a, const Expr& b, const Expr& dot_lanes) {
    const auto row = [&](std::size_t i) {
      return code_.let("a", code_.load(a_.at(i, a), dot_lanes, tile_.dot ? 1 : 0));
    };
    const auto column = [&](std::size_t j) {
      if (const auto& load = tile_.micro_kernel->load_weights)
        return code_.let("b", ir::call(*load, code_.vector_type(), {b_.at(j, b)}));
      const Expr active = tile_.active.empty() ? dot_lanes : tile_.active[j];
      return code_.let("b", code_.load(b_.at(j, b), active, tile_.lane_stride));
    };
    // The operand with fewer values stays in registers, and the other is loaded one value at a
    // time.
    const bool hold_columns = tile_.columns.size() <= tile_.rows.size();
    std::vector<Expr> held(std::min(tile_.rows.size(), tile_.columns.size()));
    for (std::size_t i = 0; i < held.size(); ++i) held[i] = hold_columns ? column(i) : row(i);
    for (std::size_t i = 0; i < std::max(tile_.rows.size(), tile_.columns.size()); ++i) {
      const Expr streamed = hold_columns ? row(i) : column(i);
      for (std::size_t j = 0; j < held.size(); ++j) {
        const Expr& sum = hold_columns ? sums_[i][j] : sums_[j][i];
        code_.assign(sum, tile_.micro_kernel->multiply_add(sum, hold_columns ? streamed : held[j],
                                                           hold_columns ? held[j] : streamed));
      }
    }
  }

  void three_steps(const Expr& a, const Expr& b, const DepthLoop& loop) {
    const auto terms = [&](const char* name, const Expr& first, const Expr& stride, int spread) {
      std::array<Expr, 3> three;
      for (std::size_t k = 0; k < three.size(); ++k)
        three.at(k) = code_.let(name, code_.load(first + stride * k, code_.lanes(), spread));
      return three;
    };
    std::vector<std::array<Expr, 3>> columns;
    for (std::size_t j = 0; j < tile_.columns.size(); ++j)
      columns.push_back(terms("b", b_.at(j, b), loop.b_stride, 1));
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      const std::array row = terms("a", a_.at(i, a), loop.a_stride, 0);
      for (std::size_t j = 0; j < columns.size(); ++j) {
        const Expr pair = (row[0] + columns[j][1]) * (row[1] + columns[j][0]);
        code_.assign(sums_[i][j], sums_[i][j] + pair);
      }
      for (std::size_t j = 0; j < columns.size(); ++j)
        code_.assign(sums_[i][j], sums_[i][j] + row[2] * columns[j][2]);
    }
  }

  void look_ahead(std::int64_t steps) {
    for (std::size_t i = 0; i < cursors_.size(); ++i) {
      const std::int64_t floats = steps * tile_.lookahead[i].floats_per_step;
      if (const std::optional<Expr>& rate = tile_.lookahead[i].rate) {
        const std::int64_t lines = ir::ceil_div(floats, kLineFloats);
        const std::int64_t common = std::gcd(steps, lines);
        for (std::int64_t line = 0; line < lines; ++line) {
          code_.prefetch(cursors_[i]);
          code_.assign(cursors_[i], cursors_[i] + *rate * (steps / common) / (lines / common));
        }
        continue;
      }
      for (std::int64_t at = 0; at < floats; at += kLineFloats) code_.prefetch(cursors_[i] + at);
      code_.assign(cursors_[i], cursors_[i] + floats);
    }
  }

  ir::Builder& code_;
  const RegisterTile& tile_;
  OperandPointers a_;
  OperandPointers b_;
  std::vector<Expr> indices_;
  std::vector<Expr> cursors_;
  Sums sums_;
};

}  // namespace

Lookahead share_of_next(ir::Builder& code, const Expr& next, std::int64_t step_floats,
                        std::int64_t steps, const Expr& use, const Expr& uses) {
  if (uses.constant()) {
    const std::int64_t share = ir::ceil_div(step_floats, uses->integer);
    return {next + use * (share * steps), share};
  }
  // A rate that the lines of a step divide loses nothing to rounding.
  const std::int64_t lines = ir::ceil_div(step_floats, kLineFloats);
  const Expr rate =
      code.let("rate", (uses + (ir::ceil_div(step_floats, lines) - 1)) / uses * lines);
  return {next + use * rate * steps, step_floats, rate};
}

Sums emit_tile(ir::Builder& code, const RegisterTile& tile) {
  return TileEmitter{code, tile}.emit();
}

void accumulate_tile(ir::Builder& code, const RegisterTile& tile, const Expr& result,
                     std::int64_t row_stride, const Expr& adding) {
  const Sums sums = emit_tile(code, tile);
  const Expr corner = code.let("c_tile", result);
  const auto each = [&](const std::function<void(const Expr&, const Expr&)>& body) {
    for (std::size_t i = 0; i < sums.size(); ++i) {
      for (std::size_t j = 0; j < sums[i].size(); ++j) {
        body(sums[i][j], corner + Expr{i} * row_stride + Expr{j} * code.lanes());
      }
    }
  };
  code.when(adding, [&] {
    each([&](const Expr& sum, const Expr& at) { code.assign(sum, sum + code.load(at)); });
  });
  each([&](const Expr& sum, const Expr& at) { code.store(at, sum); });
}

bool tile_fits(const target::Chip& chip, std::int64_t rows, std::int64_t vectors) {
  return rows * vectors + std::min(rows, vectors) + 1 <= chip.vector_registers();
}

double tile_cycles(const target::Chip& chip, std::int64_t rows, std::int64_t vectors,
                   const MicroKernel& kernel) {
  if (rows == 0 || vectors == 0) return 0;
  constexpr double kLatency = 4;
  constexpr double kIssueWidth = 4.5;
  const double per_cycle =
      chip.multiply_add_pipes() * kernel.rate / static_cast<double>(kernel.terms);
  const auto products = static_cast<double>(rows * vectors);
  const auto loads = static_cast<double>(rows + vectors);
  // If a tile leaves no register spare, the compiler adds occasional moves.
  const bool crowded =
      chip.vector_registers() > 16 && rows * vectors + std::min(rows, vectors) > 29;
  return std::max(
             {products / per_cycle, loads / 2, kLatency, (products + loads + 3) / kIssueWidth}) +
         costs_of(chip).load * loads + (crowded ? 0.5 : 0.2);
}

double grid_cycles(const target::Chip& chip, std::int64_t rows, std::int64_t vectors,
                   std::int64_t tile_rows, std::int64_t tile_vectors, const MicroKernel& kernel) {
  return sum_over_tiles(rows, vectors, tile_rows, tile_vectors,
                        [&](std::int64_t height, std::int64_t width) {
                          return tile_cycles(chip, height, width, kernel);
                        });
}

void for_tiles(ir::Builder& code, const std::string& name, const Expr& count,
               const std::vector<std::int64_t>& counts, std::int64_t size,
               const std::function<void(const Expr&, std::int64_t)>& body) {
  const Expr whole = code.let(name + "s", count / size);
  if (std::ranges::max(counts) >= size) {
    code.loop(name, whole, [&](const Expr& tile) { body(tile, size); });
  }
  std::set<std::int64_t> remainders;
  for (const std::int64_t possible : counts) remainders.insert(possible % size);
  for (const std::int64_t remainder : remainders) {
    if (remainder == 0) continue;
    const Expr occurs = remainders.size() == 1 ? Expr{1} : ir::equal(count % size, remainder);
    code.when(occurs, [&] { body(whole, remainder); });
  }
}

}  // namespace aoe::compiler::cpu
