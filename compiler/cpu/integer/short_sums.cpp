#include "compiler/cpu/integer/short_sums.h"

#include <utility>

namespace aoe::compiler::cpu::integer {
namespace {

using ir::Expr;

constexpr ir::Intrinsic kMagnitudes{"magnitudes", R"(INLINE vec magnitudes(vec v) {
  __asm__("vpabsb %0, %0" : "+v"(v));
  return v;
})"};
constexpr ir::Intrinsic kByteOnes{"byte_ones",
                                  "#define byte_ones() ((vec)((ivec){0} + 0x01010101))"};
constexpr ir::Intrinsic kAbove256{
    "above_256", "#define above_256(v) ((((uvec)(v) + 0x7eff7eff) & 0x80008000) != 0)"};
// -127.5 times the sum of a run's weights.
constexpr ir::Intrinsic kRunStart{"run_start",
                                  R"(typedef short svec __attribute__((vector_size(4 * LANES)));
typedef unsigned short usvec __attribute__((vector_size(4 * LANES)));
#define run_start(s) ((ivec)((usvec)((svec)(s) >> 1) - ((usvec)(s) << 7))))"};
constexpr ir::Intrinsic kAddHalves{"add_halves", R"(INLINE ivec add_halves(ivec v) {
  __asm__("vpmaddwd %1, %0, %0" : "+v"(v) : "v"((ivec){0} + 0x10001));
  return v;
})"};

/// Adds one pass's weights, or their magnitudes, to a sum for each vector of the panel.
void add_weights(ir::Builder& code, const MicroKernel& kernel, const Panel& panel, const Expr& pass,
                 const std::vector<Expr>& sums, bool magnitudes) {
  const std::int64_t vectors = kPassSteps * panel.vectors;
  const Expr from = code.let("from", as_lanes(panel.weights) + pass * (vectors * code.lanes()));
  const Expr ones = ir::call(kByteOnes, code.vector_type(), {});
  for (std::int64_t i = 0; i < vectors; ++i) {
    Expr weights = code.load(from + i * code.lanes());
    if (magnitudes) weights = ir::call(kMagnitudes, weights.type(), {weights});
    const Expr& sum = sums[i % panel.vectors];
    code.assign(sum, kernel.multiply_add(sum, ones, weights));
  }
}

std::vector<Expr> zero_sums(ir::Builder& code, std::int64_t count) {
  std::vector<Expr> sums(count);
  for (Expr& sum : sums) sum = code.var("weights", splat_int(code, 0));
  return sums;
}

Expr add_halves(const Expr& vector) { return ir::call(kAddHalves, vector.type(), {vector}); }

}  // namespace

void find_run_ends(ir::Builder& code, const MicroKernel& kernel, const Panel& panel,
                   std::int64_t steps) {
  const Expr ends = code.let("ends", panel.run_ends);
  const std::vector<Expr> sums = zero_sums(code, panel.vectors);
  const ir::Type mask{ir::Type::Kind::Mask, 32, static_cast<std::uint8_t>(code.lanes())};
  code.loop("pass", steps / kPassSteps, [&](const Expr& pass) {
    add_weights(code, kernel, panel, pass, sums, true);
    Expr too_large = 0;
    for (const Expr& sum : sums)
      too_large = ir::either(too_large, ir::any_lane(ir::call(kAbove256, mask, {sum})));
    code.when(ir::less(0, pass), [&] {
      code.when(
          too_large,
          [&] {
            for (const Expr& sum : sums) code.assign(sum, 0);
            add_weights(code, kernel, panel, pass, sums, true);
          },
          [&] { code.assign(ir::element(ends, pass - 1), 0); });
    });
    code.assign(ir::element(ends, pass), 1);
  });
}

ShortSums::ShortSums(ir::Builder& code, const MicroKernel& kernel, Panel panel, std::int64_t steps,
                     const std::vector<Expr>& totals)
    : panel_(std::move(panel)) {
  const std::int64_t width = panel_.vectors * code.lanes();
  // A tile loads one more starting value after its last run.
  starts_ = code.local("starts", (steps / kPassSteps + 1) * width);
  totals_ = code.local("totals", width);
  std::vector<Expr> rests;
  rests.reserve(totals.size());
  for (const Expr& total : totals) rests.push_back(code.var("total", total));
  const std::vector<Expr> sums = zero_sums(code, panel_.vectors);
  const Expr to = code.var("to", starts_);
  code.loop("pass", steps / kPassSteps, [&](const Expr& pass) {
    add_weights(code, kernel, panel_, pass, sums, false);
    code.when(ir::less(0, ir::element(panel_.run_ends, pass)), [&] {
      for (std::int64_t j = 0; j < panel_.vectors; ++j) {
        const Expr start = code.let("start", ir::call(kRunStart, int_vector(code), {sums[j]}));
        store_ints(code, to + j * code.lanes(), start);
        code.assign(rests[j], rests[j] - add_halves(start));
        code.assign(sums[j], 0);
      }
      code.assign(to, to + width);
    });
  });
  for (std::int64_t j = 0; j < panel_.vectors; ++j)
    store_ints(code, totals_ + j * code.lanes(), rests[j]);
}

void ShortSums::multiply(ir::Builder& code, RegisterTile tile, const Expr& to,
                         std::int64_t pitch) const {
  const std::int64_t lanes = code.lanes();
  const std::int64_t rows = std::ssize(tile.rows);
  const Expr start = code.var("start", starts_);
  const Expr ends = code.var("ends", panel_.run_ends);
  for (std::int64_t j = 0; j < panel_.vectors; ++j) {
    const Expr total = code.let("total", load_ints(code, totals_ + j * lanes));
    for (std::int64_t i = 0; i < rows; ++i) store_ints(code, to + i * pitch + j * lanes, total);
    tile.initial.push_back(load_ints(code, start + j * lanes));
  }
  tile.unroll = kPassSteps;
  tile.after_pass = [&](const Sums& sums) {
    code.when(ir::less(0, ir::element(ends)), [&] {
      code.assign(start, start + panel_.vectors * lanes);
      for (std::int64_t j = 0; j < panel_.vectors; ++j) {
        const Expr next = code.let("next", load_ints(code, start + j * lanes));
        for (std::int64_t i = 0; i < rows; ++i) {
          const Expr at = to + i * pitch + j * lanes;
          store_ints(code, at, add_halves(sums[i][j]) + load_ints(code, at));
          code.assign(sums[i][j], next);
        }
      }
    });
    code.assign(ends, ends + 1);
  };
  emit_tile(code, tile);
}

}  // namespace aoe::compiler::cpu::integer
