#include "compiler/cpu/micro_kernel/inner_product.h"

#include <algorithm>
#include <array>

#include "compiler/cpu/micro_kernel/costs.h"

namespace aoe::compiler::cpu {
namespace {

using ir::Expr;

/// The header of a row, or of each column.
enum HeaderField : std::uint8_t {
  Correction,  ///< The sum of the products of its own pairs, negated.
  Magnitude,   ///< What it was divided by, or 0 if it is all zeros.
  /// How many more than half of its terms are significant. If a row's and a column's add up to 0 or
  /// more, they have `kLeastOverlap` significant terms in common.
  Surplus,
};

/// A scaled value is significant above these. The mean square is about 1. Columns are usually
/// weights, and must have few gaps to be sure of meeting a sparse row of activations.
constexpr double kSignificantInRow = 0x1p-6;
constexpr double kSignificantInColumn = 0x1p-8;
/// More than one, so that the product with a row or column that selects one value is exact.
constexpr std::int64_t kLeastOverlap = 2;
/// Only rows and columns whose mean square is in this range are scaled to 1. The product of two
/// magnitudes is then a normal float, and a scaled product overflows only if the true one does.
constexpr double kLeastSquare = 0x1p-110;
constexpr double kMostSquare = 0x1p60;
constexpr double kNeverEnough = -1e9;

constexpr ir::Intrinsic kRootPower{"root_power_of_two",
                                   "#define root_power_of_two(v) "
                                   "((vec)(((uvec)(v) + 0x40000000) >> 1 & 0x7f800000))"};
constexpr ir::Intrinsic kInversePower{
    "inverse_power_of_two", "#define inverse_power_of_two(v) ((vec)(0x7f000000 - (uvec)(v)))"};

/// Scales the values of one row, or of one column in each lane, and counts the significant ones.
class Scaler {
 public:
  Scaler(ir::Builder& code, const Expr& mean_square, double significant)
      : code_(&code), square_(code.let("mean_square", mean_square)) {
    const Expr above = ir::lanewise(ir::Op::MaxOrSecond, square_, constant(kLeastSquare));
    const Expr limited = ir::lanewise(ir::Op::MinOrSecond, above, constant(kMostSquare));
    magnitude_ = code.let("magnitude", ir::call(kRootPower, code.vector_type(), {limited}));
    factor_ = code.let("factor", ir::call(kInversePower, code.vector_type(), {magnitude_}));
    // If all squares are 0, they may have underflowed. Counting what is not 0 then tells.
    threshold_ = code.let("threshold", ir::select(ir::equal(square_, constant(0)), constant(0),
                                                  constant(significant)));
    count = code.var("significant", constant(0));
    pairs = code.var("pairs", constant(0));
  }

  [[nodiscard]] Expr scale(const Expr& value) const {
    Expr scaled = code_->let("scaled", value * factor_);
    const Expr counts = ir::less(threshold_, ir::lanewise(ir::Op::Abs, scaled));
    code_->assign(count, count + ir::select(counts, constant(1), constant(0)));
    return scaled;
  }

  /// By `HeaderField`, once `count` and `pairs` hold their totals.
  [[nodiscard]] std::array<Expr, 3> header(const Expr& terms) const {
    const Expr half = code_->splat(terms + kLeastOverlap) * ir::real(0.5);
    const Expr zeros = code_->let("zeros", ir::equal(square_ + count, constant(0)));
    const Expr in_range = ir::both(ir::less(constant(kLeastSquare), square_),
                                   ir::less(square_, constant(kMostSquare)));
    return {constant(0) - pairs, ir::select(zeros, constant(0), magnitude_),
            ir::select(zeros, half, ir::select(in_range, count - half, constant(kNeverEnough)))};
  }

  Expr count;
  Expr pairs;

 private:
  [[nodiscard]] Expr constant(double value) const { return code_->splat(ir::real(value)); }

  ir::Builder* code_;
  Expr square_;
  Expr magnitude_;
  Expr factor_;
  Expr threshold_;
};

Expr share_of_each(ir::Builder& code, const Expr& terms) {
  return code.let("each", ir::real(1) / ir::cast(ir::kFloat32, ir::max(terms, 1)));
}

/// Both operands' pointers for the terms of a tile's rows and of its first `vectors` vectors.
RegisterTile terms_of(const InnerProductTile& tile, const std::vector<Expr>& rows,
                      std::int64_t vectors, std::int64_t lanes) {
  RegisterTile plain{.depth = {{tile.terms, 1, tile.width * lanes}}};
  for (const Expr& row : rows) plain.rows.push_back(tile.rows + (row * tile.pitch + lanes));
  for (std::int64_t j = 0; j < vectors; ++j)
    plain.columns.push_back(tile.columns + (kColumnHeaderSteps * tile.width + j) * lanes);
  return plain;
}

Expr row_field(ir::Builder& code, const InnerProductTile& tile, const Expr& row,
               HeaderField field) {
  return code.load(tile.rows + (row * tile.pitch + std::int64_t{field}), code.lanes(), 0);
}

Expr column_field(ir::Builder& code, const InnerProductTile& tile, const Expr& vector,
                  HeaderField field) {
  return code.load(tile.columns + (vector + std::int64_t{field} * tile.width) * code.lanes());
}

/// Replaces the sums that cannot be trusted by direct ones. Each of the others stays as it is, so
/// that no result depends on another row or column.
void correct_directly(ir::Builder& code, const InnerProductTile& tile, const Sums& sums) {
  const std::int64_t pitch = tile.width * code.lanes();
  const Expr waiting = code.local("waiting", 2 * tile.height * pitch);
  const auto each_sum = [&](const std::function<void(const Expr&, const Expr&)>& body) {
    for (std::size_t i = 0; i < sums.size(); ++i) {
      for (std::size_t j = 0; j < sums[i].size(); ++j)
        body(sums[i][j], waiting + (tile.used_rows[i] * pitch + Expr{j} * code.lanes()));
    }
  };
  each_sum([&](const Expr& sum, const Expr& at) { code.store(at, sum); });
  // A partial tile sums its unused rows too, so that all tiles have the same function.
  code.outlined("sum_directly", [&] {
    std::vector<Expr> rows;
    for (std::int64_t i = 0; i < tile.height; ++i) rows.emplace_back(i);
    const Expr direct = waiting + tile.height * pitch;
    accumulate_tile(code, terms_of(tile, rows, tile.width, code.lanes()), direct, pitch, 0);
    code.loop("i", tile.height, [&](const Expr& i) {
      code.loop("j", tile.width, [&](const Expr& j) {
        const Expr at = code.let("at", i * pitch + j * code.lanes());
        const Expr surplus =
            row_field(code, tile, i, Surplus) + column_field(code, tile, j, Surplus);
        code.store(waiting + at, ir::select(ir::less(surplus, code.splat(0)),
                                            code.load(direct + at), code.load(waiting + at)));
      });
    });
  });
  each_sum([&](const Expr& sum, const Expr& at) { code.assign(sum, code.load(at)); });
}

}  // namespace

std::int64_t packed_row_floats(std::int64_t most_terms, std::int64_t lanes) {
  return ((ir::ceil_div(most_terms, lanes) + 1) | 1) * lanes;
}

void scale_rows(ir::Builder& code, const Expr& packed, std::int64_t pitch, const Expr& rows,
                const Expr& terms, const std::function<Expr(const Expr&)>& source) {
  const std::int64_t lanes = code.lanes();
  const Expr each = share_of_each(code, terms);
  // Two loops over the rows have shorter chains of dependencies than one, so more rows overlap.
  code.loop("row", rows, [&](const Expr& i) {
    const Expr from = code.let("from", source(i));
    const Expr squares = code.var("squares", code.splat(0));
    code.vector_loop("k", terms, [&](const Expr& k, const Expr& active) {
      const Expr value = code.let("value", code.load(from + k, active));
      code.assign(squares, squares + value * value);
    });
    code.assign(ir::element(packed + i * pitch), ir::sum_lanes(squares) * each);
  });
  const Expr first_ends =
      code.let("first_ends", code.shuffle(code.splat(0), code.splat(1), [&](std::int64_t lane) {
        return lane % 3 == 1 ? lanes + lane : lane;
      }));
  code.loop("row", rows, [&](const Expr& i) {
    const Expr from = code.let("from", source(i));
    const Expr to = code.let("to", packed + i * pitch);
    const Scaler scaler{code, code.load(to, lanes, 0), kSignificantInRow};
    const Expr ends = code.var("pair_ends", first_ends);  // 1 at the second term of each pair.
    const Expr earlier = code.var("earlier", code.splat(0));
    code.vector_loop("k", terms, [&](const Expr& k, const Expr& active) {
      const Expr value = scaler.scale(code.load(from + k, active));
      code.store(to + (k + lanes), value);
      const Expr before =
          code.shuffle(earlier, value, [&](std::int64_t lane) { return lane + lanes - 1; });
      code.assign(scaler.pairs, scaler.pairs + value * ends * before);
      code.assign(earlier, value);
      code.assign(ends,
                  code.shuffle(ends, ends, [&](std::int64_t lane) { return (lane + lanes) % 3; }));
    });
    // Two terms that are left over are not summed as a pair.
    const Expr last = to + (terms + lanes);
    const Expr unpaired = ir::select(ir::equal(terms % 3, 2),
                                     ir::element(last - 2) * ir::element(last - 1), ir::real(0));
    code.assign(scaler.pairs, code.splat(ir::sum_lanes(scaler.pairs) - unpaired));
    code.assign(scaler.count, code.splat(ir::sum_lanes(scaler.count)));
    std::int64_t field = 0;
    for (const Expr& value : scaler.header(terms))
      code.assign(ir::element(to, field++), ir::first_lane(code.let("field", value)));
  });
}

void scale_columns(ir::Builder& code, const Expr& panel, std::int64_t vectors, const Expr& terms) {
  const std::int64_t step = vectors * code.lanes();
  const Expr each = share_of_each(code, terms);
  const Expr paired = code.let("paired", terms / 3 * 3);
  code.loop("vector", vectors, [&](const Expr& j) {
    const Expr header = code.let("header", panel + j * code.lanes());
    const auto at = [&](const Expr& k) { return header + (k + kColumnHeaderSteps) * step; };
    std::array<Expr, 3> squares;
    for (Expr& sum : squares) sum = code.var("squares", code.splat(0));
    const auto add_square = [&](const Expr& sum, const Expr& k) {
      const Expr value = code.let("value", code.load(at(k)));
      code.assign(sum, sum + value * value);
    };
    code.loop("k", 0, paired, 3, [&](const Expr& k) {
      for (std::size_t i = 0; i < squares.size(); ++i) add_square(squares.at(i), k + i);
    });
    code.loop("k", paired, terms, 1, [&](const Expr& k) { add_square(squares[0], k); });

    const Scaler scaler{code, (squares[0] + squares[1] + squares[2]) * each, kSignificantInColumn};
    const auto scale = [&](const Expr& k) {
      Expr value = scaler.scale(code.load(at(k)));
      code.store(at(k), value);
      return value;
    };
    code.loop("k", 0, paired, 3, [&](const Expr& k) {
      const Expr first = scale(k);
      code.assign(scaler.pairs, scaler.pairs + first * scale(k + 1));
      scale(k + 2);
    });
    code.loop("k", paired, terms, 1, scale);
    std::int64_t field = 0;
    for (const Expr& value : scaler.header(terms)) code.store(header + step * field++, value);
  });
}

Sums emit_inner_product_tile(ir::Builder& code, const InnerProductTile& tile) {
  const auto row = [&](std::size_t i, HeaderField field) {
    return row_field(code, tile, tile.used_rows[i], field);
  };
  const auto column = [&](std::size_t j, HeaderField field) {
    return column_field(code, tile, j, field);
  };
  const auto vectors = static_cast<std::size_t>(tile.used_vectors);
  // The least or the greatest surplus that a column has with any row.
  const auto extreme = [&](ir::Op choose) {
    Expr of_rows = row(0, Surplus);
    Expr of_columns = column(0, Surplus);
    for (std::size_t i = 1; i < tile.used_rows.size(); ++i)
      of_rows = ir::lanewise(choose, of_rows, row(i, Surplus));
    for (std::size_t j = 1; j < vectors; ++j)
      of_columns = ir::lanewise(choose, of_columns, column(j, Surplus));
    return of_rows + of_columns;
  };
  const Expr doubted =
      code.let("doubted", ir::any_lane(ir::less(extreme(ir::Op::MinOrSecond), code.splat(0))));

  RegisterTile fast = terms_of(tile, tile.used_rows, tile.used_vectors, code.lanes());
  fast.inner_product = true;
  fast.lookahead = tile.lookahead;
  fast.queue = tile.queue;
  fast.needed = ir::select(
      doubted, ir::any_lane(ir::less_equal(code.splat(0), extreme(ir::Op::MaxOrSecond))), 1);
  for (std::size_t j = 0; j < vectors; ++j)
    fast.initial.push_back(code.let("correction", column(j, Correction)));
  Sums sums = emit_tile(code, fast);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const Expr correction = code.let("correction", row(i, Correction));
    for (const Expr& sum : sums[i]) code.assign(sum, sum + correction);
  }
  code.when(doubted, [&] { correct_directly(code, tile, sums); });

  std::vector<Expr> widths;
  for (std::size_t j = 0; j < vectors; ++j)
    widths.push_back(code.let("magnitude", column(j, Magnitude)));
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const Expr magnitude = code.let("magnitude", row(i, Magnitude));
    // Adding 0 turns the −0 that a row or column of zeros may give into +0.
    for (std::size_t j = 0; j < vectors; ++j)
      code.assign(sums[i][j], sums[i][j] * (magnitude * widths[j]) + ir::real(0));
  }
  return sums;
}

bool inner_product_tile_fits(const target::Chip& chip, std::int64_t rows, std::int64_t vectors) {
  // Three terms of the columns and of one row are in registers, and two sums of them.
  return (rows + 3) * vectors + 5 <= chip.vector_registers();
}

double inner_product_tile_cycles(const target::Chip& chip, std::int64_t rows,
                                 std::int64_t vectors) {
  if (rows == 0 || vectors == 0) return 0;
  constexpr double kLatency = 8.0 / 3;
  const auto loads = static_cast<double>(rows + vectors);
  const double busiest = std::max({static_cast<double>(rows * vectors) / 3, loads / 2, kLatency});
  return busiest + costs_of(chip).load * loads * 2 / 3 + 0.2;
}

}  // namespace aoe::compiler::cpu
