#include "compiler/cpu/integer/short_sums.h"

#include <utility>

namespace aoe::compiler::cpu::integer {
namespace {

using ir::Expr;

// The marks of `Panel::run_ends`, other than 0.
constexpr std::int64_t kRunEnds = 1;
constexpr std::int64_t kSaturates = 2;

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
constexpr ir::Intrinsic kAlternateBytes{
    "alternate_bytes",
    "#define alternate_bytes(v, odd) ((vec)((uvec)(v) & 0x00ff00ffu << 8 * odd))"};

/// Vector `j` of a panel's step.
Expr load_weights(const ir::Builder& code, const Panel& panel, const Expr& step, std::int64_t j) {
  return code.load(as_lanes(panel.weights) + (step * panel.vectors + j) * code.lanes());
}

/// Adds a vector's weights, or their magnitudes, to the halves of `sum`.
Expr add_weights(const MicroKernel& kernel, const Expr& sum, const Expr& weights, bool magnitudes) {
  const Expr ones = ir::call(kByteOnes, weights.type(), {});
  // The first operand is the unsigned one, so it can hold the magnitude 128.
  return magnitudes
             ? kernel.multiply_add(sum, ir::call(kMagnitudes, weights.type(), {weights}), ones)
             : kernel.multiply_add(sum, ones, weights);
}

/// The same for one pass, with a sum for each vector of the panel.
void add_weights(ir::Builder& code, const MicroKernel& kernel, const Panel& panel, const Expr& pass,
                 const std::vector<Expr>& sums, bool magnitudes) {
  for (std::int64_t i = 0; i < kPassSteps * panel.vectors; ++i) {
    const Expr& sum = sums[i % panel.vectors];
    code.assign(
        sum, add_weights(kernel, sum, load_weights(code, panel, pass * kPassSteps, i), magnitudes));
  }
}

Expr any_above_256(const Expr& halves) {
  const ir::Type mask{ir::Type::Kind::Mask, 32, halves.type().lanes};
  return ir::any_lane(ir::call(kAbove256, mask, {halves}));
}

/// Whether the magnitudes of some pair of the pass's weights add up to more than 128.
Expr could_saturate(ir::Builder& code, const MicroKernel& kernel, const Panel& panel,
                    const Expr& pass) {
  Expr any = 0;
  for (std::int64_t i = 0; panel.has_8_bits && i < kPassSteps * panel.vectors; ++i) {
    const Expr weights = load_weights(code, panel, pass * kPassSteps, i);
    const Expr pairs = code.let("pairs", add_weights(kernel, splat_int(code, 0), weights, true));
    any = ir::either(any, any_above_256(pairs + pairs));
  }
  return code.let("saturates", any);
}

std::vector<Expr> zero_sums(ir::Builder& code, std::int64_t count) {
  std::vector<Expr> sums(count);
  for (Expr& sum : sums) sum = code.var("weights", splat_int(code, 0));
  return sums;
}

}  // namespace

void find_run_ends(ir::Builder& code, const MicroKernel& kernel, const Panel& panel,
                   const Expr& steps) {
  const Expr ends = code.let("ends", panel.run_ends);
  const std::vector<Expr> sums = zero_sums(code, panel.vectors);
  code.loop("pass", steps / kPassSteps, [&](const Expr& pass) {
    add_weights(code, kernel, panel, pass, sums, true);
    const Expr saturates = could_saturate(code, kernel, panel, pass);
    Expr too_large = saturates;
    for (const Expr& sum : sums) too_large = ir::either(too_large, any_above_256(sum));
    code.when(ir::less(0, pass), [&] {
      code.when(
          too_large,
          [&] {
            for (const Expr& sum : sums) code.assign(sum, 0);
            add_weights(code, kernel, panel, pass, sums, true);
          },
          [&] { code.assign(ir::element(ends, pass - 1), 0); });
    });
    code.assign(ir::element(ends, pass), ir::select(saturates, kSaturates, kRunEnds));
    // The next pass must start a new run.
    code.when(saturates, [&] { code.assign(sums[0], 257 * kHalfOnes); });
  });
}

ShortSums::ShortSums(ir::Builder& code, const MicroKernel& kernel, Panel panel, const Expr& steps,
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
  if (panel_.has_8_bits) {
    saturating_ = ir::cast(ir::kInt32.pointer(), code.local("saturating", steps / kPassSteps));
    saturating_count_ = code.var("count", 0);
  }
  code.loop("pass", steps / kPassSteps, [&](const Expr& pass) {
    add_weights(code, kernel, panel_, pass, sums, false);
    code.when(ir::less(0, ir::element(panel_.run_ends, pass)), [&] {
      code.when(
          ir::both(panel_.has_8_bits, ir::equal(ir::element(panel_.run_ends, pass), kSaturates)),
          [&] {
            code.assign(ir::element(saturating_, saturating_count_), pass);
            code.assign(saturating_count_, saturating_count_ + 1);
            for (const Expr& sum : sums) code.assign(sum, 0);
          });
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
      const Expr kept = panel_.has_8_bits ? kSaturates - ir::element(ends) : 1;
      const Expr factors = code.let("factors", splat_int(code, kept * kHalfOnes));
      for (std::int64_t j = 0; j < panel_.vectors; ++j) {
        const Expr next = code.let("next", load_ints(code, start + j * lanes));
        for (std::int64_t i = 0; i < rows; ++i) {
          const Expr at = to + i * pitch + j * lanes;
          store_ints(code, at, add_halves(sums[i][j], factors) + load_ints(code, at));
          code.assign(sums[i][j], next);
        }
      }
    });
    code.assign(ends, ends + 1);
  };
  emit_tile(code, tile);
  if (panel_.has_8_bits) redo_saturating_passes(code, tile, to, pitch);
}

void ShortSums::redo_saturating_passes(ir::Builder& code, const RegisterTile& tile, const Expr& to,
                                       std::int64_t pitch) const {
  std::vector<Expr> counts;
  std::vector<Expr> strides;
  for (const DepthLoop& loop : tile.depth) {
    counts.push_back(loop.count);
    strides.push_back(loop.a_stride);
  }
  code.loop("n", saturating_count_ * kPassSteps, [&](const Expr& n) {
    const Expr step =
        code.let("step", ir::element(saturating_, n / kPassSteps) * kPassSteps + n % kPassSteps);
    const Expr offset = code.let("offset", FlatAxes{counts, strides}.offset(step));
    for (std::int64_t j = 0; j < panel_.vectors; ++j) {
      const Expr weights = code.let("b", load_weights(code, panel_, step, j));
      for (std::int64_t i = 0; i < std::ssize(tile.rows); ++i) {
        const Expr bytes = code.let("a", code.load(tile.rows[i] + offset, 1, 0));
        const Expr at = to + i * pitch + j * code.lanes();
        Expr sum = load_ints(code, at);
        for (const int odd : {0, 1}) {
          const Expr half = ir::call(kAlternateBytes, weights.type(), {weights, odd});
          sum = sum + add_halves(tile.micro_kernel->multiply_add(splat_int(code, 0), bytes, half));
        }
        store_ints(code, at, sum);
      }
    }
  });
}

}  // namespace aoe::compiler::cpu::integer
