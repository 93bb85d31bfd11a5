#include "compiler/cpu/narrow_weights/rounded_rows.h"

#include <algorithm>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/int_vectors.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::narrow {
namespace {

using ir::Expr;

// The positions in a record, in floats.
constexpr std::int64_t kRunScale = kRunTerms / 4;
constexpr std::int64_t kRunSum = kRunScale + 1;
constexpr std::int64_t kRecordFloats = kRunSum + 1;

}  // namespace

const MicroKernel* rounding_kernel(const NarrowProduct& product, const target::Chip& chip) {
  if (!product.may_round || product.bits != 4) return nullptr;
  const MicroKernel* best = nullptr;
  for (const MicroKernel& row : micro_kernels()) {
    if (row.terms == 4 && !row.tiles && row.runs_on(chip) &&
        (best == nullptr || row.rate > best->rate))
      best = &row;
  }
  return best;
}

RoundedRows::RoundedRows(ir::Builder& code, const NarrowProduct& product, const MicroKernel& kernel,
                         int threads)
    : code_(code),
      product_(product),
      kernel_(kernel),
      row_floats_(record(product.groups(), 0)->integer),
      records_(code.shared("rounded", product.row_count * row_floats_)) {
  const Split split{code, product.row_count, 2 * threads};
  code.stage("round_rows", split.count(), [&](const Expr& task) {
    const ir::Range rows = split.part(code, "rows", task);
    code.loop("row", rows.begin, rows.begin + rows.count, 1, [&](const Expr& row) {
      for_runs([&](const Expr& group, const Expr& run, std::int64_t terms) {
        const Expr from =
            product.activations.at(code, row, group * product.group + run * kRunTerms);
        round_run(code.let("from", from), terms,
                  code.let("to", records_ + (row * row_floats_ + record(group, run))));
      });
    });
  });
}

void RoundedRows::for_runs(const RunBody& body) const {
  for_tiles(code_, "group", product_.depth, {product_.depth}, product_.group,
            [&](const Expr& group, std::int64_t terms) {
              for_tiles(code_, "run", terms, {terms}, kRunTerms,
                        [&](const Expr& run, std::int64_t count) { body(group, run, count); });
            });
}

Expr RoundedRows::record(const Expr& group, const Expr& run) const {
  return (group * ir::ceil_div(product_.group, kRunTerms) + run) * kRecordFloats;
}

// A NaN or an infinity makes the run's sum NaN, and so the row's results.
void RoundedRows::round_run(const Expr& from, std::int64_t terms, const Expr& to) const {
  constexpr double kLargestByte = 127;
  constexpr double kLeastDivisor = 1e-36;  // Its reciprocal times `kLargestByte` is finite.
  const Expr& stride = product_.activations.strides[1];
  std::vector<Expr> values;
  Expr largest;
  for (std::int64_t first = 0; first < terms; first += code_.lanes()) {
    const std::int64_t active = std::min(terms - first, code_.lanes());
    values.push_back(code_.let(
        "x", code_.keep_lanes(code_.load(from + first * stride, active, stride), active, 0)));
    const Expr size = ir::lanewise(ir::Op::Abs, values.back());
    largest = first == 0 ? size : ir::lanewise(ir::Op::MaxOrSecond, largest, size);
  }
  largest = code_.let("largest", ir::max_lanes(largest));
  const Expr factor = code_.let(
      "factor", ir::real(kLargestByte) / ir::max(code_.splat(largest), ir::real(kLeastDivisor)));
  Expr sum = 0;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const Expr steps = code_.let("steps", ir::lanewise(ir::Op::Round, values[i] * factor));
    code_.store(ir::cast(ir::kInt8.pointer(), to) + i * code_.lanes(), steps);
    sum = sum + steps;
  }
  code_.assign(ir::element(to, kRunScale), largest * ir::real(1 / kLargestByte));
  code_.assign(ir::element(to, kRunSum), ir::sum_lanes(sum));
}

void RoundedRows::multiply(const Panels& panels, const Expr& panel, const Expr& first_row,
                           std::int64_t height, const Expr& totals) const {
  const std::int64_t vectors = panels.width() / code_.lanes();
  const Expr corner = code_.let("a_tile", records_ + first_row * row_floats_);
  emit_fill(code_, totals, height * panels.width());
  for_runs([&](const Expr& group, const Expr& run, std::int64_t terms) {
    const Expr first = code_.let("records", corner + record(group, run));
    const auto field = [&](const std::string& name, std::int64_t row, std::int64_t at) {
      return code_.let(name, code_.load(first + (row * row_floats_ + at), 1, 0));
    };
    Sums sums(height);
    for (std::vector<Expr>& row : sums) {
      while (std::ssize(row) < vectors) row.push_back(code_.var("sum", splat_int(code_, 0)));
    }
    const auto add_step = [&](std::int64_t step, const std::vector<Expr>& nibbles) {
      for (std::int64_t i = 0; i < height; ++i) {
        const Expr bytes = field("a", i, step);
        // x86 takes the unsigned operand first. To Arm, nibbles are signed bytes.
        for (std::int64_t j = 0; j < vectors; ++j)
          code_.assign(sums[i][j], kernel_.multiply_add(sums[i][j], nibbles[j], bytes));
      }
    };
    panels.for_steps(panel, group, run * kRunTerms, terms, add_step);
    const std::vector<Expr> scales = panels.scales(panel, group);
    const std::vector<Expr> zeros = panels.zero_points(panel, group);
    for (std::int64_t i = 0; i < height; ++i) {
      const Expr scale = field("row_scale", i, kRunScale);
      const Expr row_sum = field("row_sum", i, kRunSum);
      for (std::int64_t j = 0; j < vectors; ++j) {
        const Expr sum = to_floats(kernel_.short_sums ? add_halves(sums[i][j]) : sums[i][j]);
        const Expr total = totals + (i * panels.width() + j * code_.lanes());
        // The difference is one of small integers, and so is exact.
        code_.store(total, code_.load(total) + (sum - zeros[j] * row_sum) * (scale * scales[j]));
      }
    }
  });
}

}  // namespace aoe::compiler::cpu::narrow
