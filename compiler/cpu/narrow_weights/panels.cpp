#include "compiler/cpu/narrow_weights/panels.h"

#include <algorithm>

#include "compiler/cpu/constants.h"
#include "compiler/cpu/copy.h"
#include "compiler/cpu/int_vectors.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "graph/quantization.h"

namespace aoe::compiler::cpu::narrow {
namespace {

using ir::Expr;

constexpr std::int64_t kWordBytes = 4;

constexpr ir::Intrinsic kNibblesLess{
    "nibbles_less",
    R"(typedef signed char word_bytes __attribute__((vector_size(4 * LANES)));
#define nibbles_less(w, half, zeros) \
  ((ivec)((word_bytes)((uvec)(w) >> 4 * (half) & 0x0f0f0f0f) - (word_bytes)(zeros))))"};

constexpr ir::Intrinsic kNibbles{
    "nibbles", "#define nibbles(w, half) ((vec)((uvec)(w) >> 4 * (half) & 0x0f0f0f0f))"};

constexpr ir::Intrinsic kSignedByte{
    "signed_byte", "#define signed_byte(w, i) ((ivec)((uvec)(w) << (24 - 8 * (i))) >> 24)"};

// The shuffle works within 16 bytes, and clears each byte whose index has its top bit set.
constexpr ir::Intrinsic kTopByte{"top_byte", R"(INLINE ivec top_byte(ivec w, int i) {
  if (i == 0) return (ivec)((uvec)w << 24);
  if (i == 3) return w & -0x1000000;
  ivec top, picks = (((ivec){LANE_NUMBERS} & 3) * 4 + i) << 24 | 0x808080;
  __asm__("vpshufb %2, %1, %0" : "=v"(top) : "v"(w), "v"(picks));
  return top;
})"};

}  // namespace

Panels::Panels(ir::Builder& code, const NarrowProduct& product, std::int64_t vectors,
               std::int64_t prefetch)
    : code_(code),
      product_(product),
      width_(vectors * code.lanes()),
      count_(ir::ceil_div(product.columns, width_)),
      panel_floats_(product.depth / product.group * group_floats(product.group) +
                    group_floats(product.depth % product.group)),
      prefetch_(prefetch) {
  const auto scratch = [&](const std::string& name, std::int64_t bytes, ir::Type element) {
    return ir::cast(element.pointer(), byte_scratch(code, name, bytes, product.is_constant));
  };
  panels_ = scratch("panels", count_ * panel_floats_ * kFloatBytes, ir::kFloat32);
  if (!has_one_zero_point()) {
    zero_points_ = scratch("zero_points", count_ * product.groups() * width_,
                           ir::type_of(product.weights.type.dtype));
  }
  const auto pack_panel = [&](const Expr& panel) {
    for_tiles(code, "group", product.depth, {product.depth}, product.group,
              [&](const Expr& group, std::int64_t terms) { pack_group(panel, group, terms); });
  };
  code.stage("pack_weights", count_, pack_panel, product.is_constant);
}

std::int64_t Panels::group_floats(std::int64_t terms) const {
  return terms == 0 ? 0 : width_ * (1 + ir::ceil_div(terms, word_terms()));
}

/// What is subtracted from a weight when it is packed. Nibbles are unsigned, and bytes signed.
std::int64_t Panels::bias() const {
  const graph::IntegerRange range = graph::weight_range(product_.weights.type.dtype, product_.bits);
  return product_.bits == 4 ? range.least : range.middle();
}

Expr Panels::group_start(const Expr& panel, const Expr& group) const {
  return code_.let("packed",
                   panels_ + (panel * panel_floats_ + group * group_floats(product_.group)));
}

Expr Panels::zero_row(const Expr& panel, const Expr& group) const {
  return zero_points_ + (panel * product_.groups() + group) * width_;
}

void Panels::pack_group(const Expr& panel, const Expr& group, std::int64_t terms) const {
  const Expr to = group_start(panel, group);
  const Expr first = code_.let("first", group * product_.group);
  const Expr block = code_.let("block", first / product_.block);
  const ir::Range columns = code_.block("column", panel, width_, product_.columns);
  emit_fill(code_, to, group_floats(terms));
  if (!has_one_zero_point())
    emit_fill(code_, as_lanes(zero_row(panel, group)), width_ / kFloatBytes);

  code_.loop("j", columns.count, [&](const Expr& j) {
    const Expr column = code_.let("column", columns.begin + j);
    code_.assign(ir::element(to, j), ir::element(product_.scales.at(code_, block, column)));
    if (!has_one_zero_point()) {
      code_.assign(ir::element(zero_row(panel, group), j),
                   ir::element(product_.zero_points.at(code_, block, column)));
    }
    const auto pack_word = [&](const Expr& word, std::int64_t count) {
      const Expr from =
          code_.let("from", product_.weights.at(code_, first + word * word_terms(), column));
      const Expr bytes = code_.let("bytes", as_bytes(to + ((word + 1) * width_ + j)));
      const auto term = [&](std::int64_t i) {
        return i < count ? ir::element(from, i * product_.weights.strides[0]) - bias() : 0;
      };
      for (std::int64_t i = 0; i < kWordBytes; ++i)
        code_.assign(ir::element(bytes, i), term(i) + term(i + kWordBytes) * 16);
    };
    for_tiles(code_, "word_row", terms, {terms}, word_terms(), pack_word);
  });
}

void Panels::prefetch_row(const Expr& row) const {
  for (std::int64_t at = 0; at < width_ && prefetch_ > 0; at += kLineFloats)
    code_.prefetch(row + (prefetch_ / kFloatBytes + at), ir::Cache::L1);
}

std::vector<Expr> Panels::scales(const Expr& panel, const Expr& group) const {
  const Expr start = group_start(panel, group);
  std::vector<Expr> vectors;
  for (std::int64_t at = 0; at < width_; at += code_.lanes())
    vectors.push_back(code_.let("scale", code_.load(start + at)));
  return vectors;
}

std::vector<Expr> Panels::zero_points(const Expr& panel, const Expr& group) const {
  return zero_points(panel, group, std::identity());
}

std::vector<Expr> Panels::zero_points(const Expr& panel, const Expr& group,
                                      const std::function<Expr(const Expr&)>& convert) const {
  const auto prepared = [&](const Expr& stored) {
    return code_.let("zero", convert(stored - ir::real(static_cast<double>(bias()))));
  };
  std::vector<Expr> vectors;
  if (has_one_zero_point()) {
    vectors.assign(width_ / code_.lanes(),
                   prepared(code_.load(code_.argument(product_.zero_points.id), 1, 0)));
    return vectors;
  }
  for (std::int64_t at = 0; at < width_; at += code_.lanes())
    vectors.push_back(prepared(code_.load(zero_row(panel, group) + at)));
  return vectors;
}

// Zero points are subtracted from each weight. Subtracting their product with the activations' sum
// would be cheaper, but would cancel digits, and turn an infinite activation into NaN.
void Panels::for_terms(const Expr& panel, const Expr& group, std::int64_t terms, Widening widening,
                       const TermBody& body) const {
  const Expr start = group_start(panel, group);
  const std::vector<Expr> zeros = zero_points(panel, group, [&](const Expr& zero) {
    if (product_.bits == 4) return to_ints(zero) * 0x01010101;  // In all four bytes of its lane.
    return widening == Widening::TopByte ? zero * ir::real(kTopByteFactor) : zero;
  });
  const ir::Type ints = int_vector(code_);
  const ir::Intrinsic& widen = widening == Widening::TopByte ? kTopByte : kSignedByte;
  prefetch_row(start);
  const Expr row = code_.var("row_at", start + width_);
  for_tiles(code_, "word_row", terms, {terms}, word_terms(),
            [&](const Expr& word, std::int64_t count) {
              prefetch_row(row);
              for (std::int64_t first = 0; first < count; first += kWordBytes) {
                std::vector<Expr> bytes;
                for (const Expr& zero : zeros) {
                  Expr words = load_ints(code_, row + std::ssize(bytes) * code_.lanes());
                  if (product_.bits == 4)
                    words = ir::call(kNibblesLess, ints, {words, first / kWordBytes, zero});
                  bytes.push_back(code_.let("bytes", words));
                }
                for (std::int64_t i = 0; i < std::min(kWordBytes, count - first); ++i) {
                  std::vector<Expr> weights;
                  for (std::size_t j = 0; j < bytes.size(); ++j) {
                    const Expr weight = to_floats(ir::call(widen, ints, {bytes[j], i}));
                    weights.push_back(product_.bits == 4 ? weight : weight - zeros[j]);
                  }
                  body(word * word_terms() + (first + i), weights);
                }
              }
              code_.assign(row, row + width_);
            });
}

void Panels::for_steps(const Expr& panel, const Expr& group, const Expr& first, std::int64_t terms,
                       const StepBody& body) const {
  const Expr start = group_start(panel, group);
  prefetch_row(start);
  const Expr words = code_.let("words", start + (first / word_terms() + 1) * width_);
  for (std::int64_t step = 0; step * kWordBytes < terms; ++step) {
    const Expr row = words + step / 2 * width_;
    if (step % 2 == 0) prefetch_row(row);
    std::vector<Expr> vectors;
    for (std::int64_t at = 0; at < width_; at += code_.lanes()) {
      vectors.push_back(code_.let(
          "b", ir::call(kNibbles, code_.vector_type(), {code_.load(row + at), step % 2})));
    }
    body(step, vectors);
  }
}

}  // namespace aoe::compiler::cpu::narrow
