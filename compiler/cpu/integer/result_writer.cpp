#include "compiler/cpu/integer/result_writer.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "compiler/cpu/constants.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/sizes.h"
#include "graph/quantization.h"
#include "graph/shapes.h"

namespace aoe::compiler::cpu::integer {
namespace {

using ir::Expr;

/// Four vectors of results fill one vector of bytes.
constexpr std::int64_t kGroupVectors = 4;

// One Newton step on x · (1 / divisor) gives the rounded quotient, so ties stay ties. A division
// would take longer than the rest of the epilogue.
constexpr ir::Intrinsic kDivide{"divide", R"(INLINE vec divide(vec x, vec divisor, vec reciprocal) {
  vec q = x * reciprocal;
#ifdef __aarch64__
  __asm__("fmls %1.4s, %0.4s, %2.4s\n\tfmla %0.4s, %1.4s, %3.4s"
          : "+&w"(q), "+&w"(x) : "w"(divisor), "w"(reciprocal));
#else
  __asm__("vfnmadd231ps %2, %0, %1" : "+v"(q), "+v"(x) : "v"(divisor));
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(q) : "v"(x), "v"(reciprocal));
#endif
  return q;
})"};

// Rounds four vectors to even, adds the zero point in each 16-bit lane of `zero`, and saturates to
// bytes. On x86, a NaN or a very negative number gives the least byte.
constexpr ir::Intrinsic kPackBytes{
    "pack_bytes", R"(INLINE ivec pack_bytes(vec a, vec b, vec c, vec d, ivec zero, long is_signed) {
#ifdef __aarch64__
#define PACK(x, y) __asm__("fcvtns %0.4s, %0.4s\n\tfcvtns %1.4s, %1.4s\n\tsqxtn %0.4h, %0.4s\n\t" \
    "sqxtn2 %0.8h, %1.4s\n\tsqadd %0.8h, %0.8h, %2.8h" : "+&w"(x), "+&w"(y) : "w"(zero))
  PACK(a, b); PACK(c, d);
  if (is_signed) __asm__("sqxtn %0.8b, %0.8h\n\tsqxtn2 %0.16b, %1.8h" : "+&w"(a) : "w"(c));
  else __asm__("sqxtun %0.8b, %0.8h\n\tsqxtun2 %0.16b, %1.8h" : "+&w"(a) : "w"(c));
#else
#define PACK(x, y) __asm__("vcvtps2dq %0, %0\n\tvcvtps2dq %1, %1\n\tvpackssdw %1, %0, %0\n\t" \
    "vpaddsw %2, %0, %0" : "+&v"(x), "+&v"(y) : "v"(zero))
  PACK(a, b); PACK(c, d);
  if (is_signed) __asm__("vpacksswb %1, %0, %0" : "+v"(a) : "v"(c));
  else __asm__("vpackuswb %1, %0, %0" : "+v"(a) : "v"(c));
  const ivec lane = {LANE_NUMBERS};  // The packs work within each 128 bits.
  __asm__("vpermd %0, %1, %0" : "+v"(a) : "v"(lane % (LANES / 4) * 4 + lane / (LANES / 4)));
#endif
#undef PACK
  return (ivec)a;
})"};

constexpr ir::Intrinsic kStoreElements{
    "store_elements",
    R"(INLINE void store_elements(void* to, long stride, ivec v, long n, long size) {
  char* p = to;
  const char* from = (const char*)&v;
  if (stride != 1) {
    LOOP (long i = 0; i < n * size; ++i) p[i / size * size * stride + i % size] = from[i];
  } else if (n * size == 4 * LANES) {
    *(unaligned*)p = (vec)v;
  } else {
#define PIECE(k) if (k < 4 * LANES && (n * size & k)) __builtin_memcpy(p, from, k), p += k, from += k;
    PIECE(32) PIECE(16) PIECE(8) PIECE(4) PIECE(2) PIECE(1)
#undef PIECE
  }
})"};

/// What a `quantize_linear` with one constant scale and zero point needs, computed outside the
/// loops.
struct Quantizer {
  Expr lowest;  ///< The input that gives the least byte.
  Expr highest;
  std::optional<Expr> reciprocal;  ///< Not set if the scale is the number 1.
};

}  // namespace

/// Emits one call of `write`.
class ResultWriter::Block {
 public:
  Block(const ResultWriter& writer, ir::Builder& code)
      : writer_(writer), subgraph_(writer.subgraph_), code_(code) {
    for (const graph::ValueId id : writer.epilogue_.tensors()) {
      if (has_one_element(subgraph_, id))
        scalars_[id] = code.let("scalar", code.load(code.argument(id), 1, 0));
    }
    for (const graph::Node& node : subgraph_.nodes) {
      if (node.op == graph::Opcode::Quantize) prepare_quantizer(node);
    }
  }

  /// Writes `count` columns from `first` on, which are at most `kGroupVectors` vectors, or one if
  /// `count` is not constant.
  void write_group(const ResultVector& first, const Expr& count,
                   const std::function<Expr(const ResultVector&)>& sums) {
    const graph::ValueId result = writer_.result_;
    const graph::DType dtype = subgraph_.type(result).dtype;
    const Expr stride = writer_.column_stride(result);
    const Expr to = code_.let("to", writer_.pointer(code_, result, first.row, first.column));
    std::vector<Expr> quotients;
    for (std::int64_t j = 0; j < count.constant().value_or(1); j += code_.lanes()) {
      const ResultVector at{first.block_row, first.block_column + j, first.row, first.column + j,
                            count.constant() ? ir::min(count - j, code_.lanes()) : count};
      const Expr sum = code_.let("sum", sums(at));
      if (dtype == graph::DType::Int32) {
        code_.run(kStoreElements, {to + j * stride, stride, to_ints(sum), at.active, 4});
      } else if (packed_zero_) {
        quotients.push_back(finish(sum, at));
      } else {
        code_.store(to + j * stride, finish(sum, at), at.active, stride);
      }
    }
    if (!packed_zero_) return;
    quotients.resize(kGroupVectors, Expr{quotients.back()});
    quotients.insert(quotients.end(), {*packed_zero_, dtype == graph::DType::Int8});
    code_.run(kStoreElements,
              {to, stride, ir::call(kPackBytes, int_vector(code_), quotients), count, 1});
  }

 private:
  void prepare_quantizer(const graph::Node& node) {
    const graph::ValueId scale = node.inputs[1];
    const graph::ValueId zero = node.inputs[2];
    const auto [least, most] = graph::weight_range(subgraph_.type(node.outputs[0]).dtype);
    const bool divides = graph::constant_value(subgraph_, scale) != 1;
    const bool is_constant =
        scalars_.contains(scale) && subgraph_.values[scale].role == graph::Role::Constant;
    if (!scalars_.contains(zero) || (divides && !is_constant)) return;
    const Expr step = divides ? scalars_[scale] : code_.splat(1);
    const auto input_for = [&](std::int64_t byte) {
      return code_.let("bound", (code_.splat(byte) - scalars_[zero]) * step);
    };
    Quantizer& quantizer = quantizers_[node.outputs[0]] = {input_for(least), input_for(most)};
    if (divides) quantizer.reciprocal = code_.let("reciprocal", ir::real(1) / step);
    if (node.outputs[0] != writer_.result_) return;
    constexpr std::int64_t kWordValues = 1 << 16;
    const Expr word = (ir::element(code_.argument(zero)) + kWordValues) % kWordValues;
    packed_zero_ = code_.let("zero", splat_int(code_, word * (kWordValues + 1)));
  }

  Expr finish(const Expr& sum, const ResultVector& at) {
    const auto load = [&](std::size_t i, const Expr& /*tensor*/) {
      const graph::ValueId id = writer_.epilogue_.tensors()[i];
      return scalars_.contains(id) ? scalars_[id] : writer_.load(code_, id, at);
    };
    const auto emit = [&](const graph::Node& node, std::span<const Expr> operands) {
      return node.op == graph::Opcode::Quantize ? quantize(node, operands)
                                                : dequantize_again(node, operands);
    };
    return writer_.epilogue_.apply(code_, to_floats(sum), load, emit);
  }

  /// For the last node, this gives the quotient, and `pack_bytes` does the rest.
  std::optional<Expr> quantize(const graph::Node& node, std::span<const Expr> operands) {
    const auto found = quantizers_.find(node.outputs[0]);
    if (found == quantizers_.end()) return std::nullopt;
    const auto& [lowest, highest, reciprocal] = found->second;
    const bool is_last = node.outputs[0] == writer_.result_;
    Expr x = operands[0];
    if (!is_last || !writer_.is_x86_) x = ir::lanewise(ir::Op::MaxOrSecond, x, lowest);
    x = ir::lanewise(ir::Op::MinOrSecond, highest, x);
    if (reciprocal) x = ir::call(kDivide, x.type(), {x, operands[1], *reciprocal});
    Expr quotient = code_.let("q", x);
    if (is_last) return quotient;
    const Expr steps = code_.let("steps", ir::lanewise(ir::Op::Round, quotient));
    steps_[{node.outputs[0], node.inputs[2]}] = steps;
    return steps + operands[2];
  }

  /// Dequantises what was just quantised, without adding and subtracting the zero point.
  std::optional<Expr> dequantize_again(const graph::Node& node, std::span<const Expr> operands) {
    if (node.op != graph::Opcode::Dequantize ||
        subgraph_.type(node.outputs[0]).dtype != graph::DType::Float32) {
      return std::nullopt;
    }
    const auto found = steps_.find({node.inputs[0], node.inputs[2]});
    if (found == steps_.end()) return std::nullopt;
    // Adding zero turns -0 into the +0 that the subtraction gives.
    return code_.let("t", found->second * operands[1] + ir::real(0));
  }

  const ResultWriter& writer_;
  const graph::Subgraph& subgraph_;
  ir::Builder& code_;
  std::map<graph::ValueId, Expr> scalars_;          ///< The operands that have one element.
  std::map<graph::ValueId, Quantizer> quantizers_;  ///< By their results.
  std::optional<Expr> packed_zero_;                 ///< Set if the last node is a `Quantizer`.
  /// The rounded quotients of the current vector, by the quantiser's result and zero point.
  std::map<std::pair<graph::ValueId, graph::ValueId>, Expr> steps_;
};

bool has_one_element(const graph::Subgraph& subgraph, graph::ValueId id) {
  return std::ranges::all_of(strides_of(subgraph, id), [](const Expr& one) { return one.is(0); });
}

ResultWriter::ResultWriter(graph::Subgraph subgraph, const target::Chip& chip)
    : subgraph_(std::move(subgraph)),
      epilogue_(subgraph_),
      is_x86_(chip.has(target::Feature::Avx2)),
      result_(subgraph_.outputs[0]),
      column_axis_(graph::window_shapes(subgraph_, *graph::heavy_node(subgraph_))
                       ? 1
                       : subgraph_.type(result_).rank() - 1) {}

Expr ResultWriter::column_stride(graph::ValueId id) const {
  const graph::TensorType& type = subgraph_.type(id);
  if (id == result_ && type.shape[column_axis_] == 1) return 1;
  return type.rank() == 0 ? 0 : axis_stride(subgraph_, id, column_axis_);
}

FlatAxes ResultWriter::row_axes(graph::ValueId id) const {
  std::vector<Expr> extents = extents_of(subgraph_, result_);
  std::vector<Expr> strides = strides_of(subgraph_, id);
  const bool is_image = column_axis_ + 1 < extents.size();
  if (is_image && std::ranges::equal(extents, extents_of(subgraph_, id), &Expr::same))
    return pixel_axes(subgraph_, id);
  extents[column_axis_] = 1;
  strides.resize(extents.size());
  return {extents, strides};
}

std::vector<graph::ValueId> ResultWriter::buffers() const {
  std::vector<graph::ValueId> all = epilogue_.tensors();
  all.push_back(result_);
  return all;
}

Expr ResultWriter::pointer(ir::Builder& code, graph::ValueId id, const Expr& row,
                           const Expr& column) const {
  const FlatAxes rows = row_axes(id);
  const Expr start = code.argument(id) + rows.offset(row);
  return (rows.divides_at_run_time() ? code.let("row_at", start) : start) +
         column * column_stride(id);
}

Expr ResultWriter::load(ir::Builder& code, graph::ValueId id, const ResultVector& at) const {
  return code.load(pointer(code, id, at.row, at.column), at.active, column_stride(id));
}

void ResultWriter::prefetch(ir::Builder& code, const Expr& row, const Expr& first_column,
                            std::int64_t columns) const {
  for (const graph::ValueId id : buffers()) {
    const graph::TensorType& type = subgraph_.type(id);
    if (type.shape != subgraph_.type(result_).shape || !column_stride(id).is(1)) continue;
    for (std::int64_t j = 0; j < columns; j += kLineBytes / graph::element_bytes(type.dtype))
      code.prefetch(pointer(code, id, row, first_column + j));
  }
}

void ResultWriter::write(ir::Builder& code, const ir::Range& rows, const Expr& first_column,
                         const Expr& columns,
                         const std::function<Expr(const ResultVector&)>& sums) const {
  code.outlined("write_results", [&] {
    Block block{*this, code};
    const std::int64_t size = kGroupVectors * code.lanes();
    code.loop("i", rows.count, [&](const Expr& i) {
      const Expr row = code.let("row", rows.begin + i);
      // This names each row that takes a division to find, outside the loop over its columns.
      for (const graph::ValueId id : buffers()) std::ignore = pointer(code, id, row, 0);
      const auto write_from = [&](const Expr& j, const Expr& count) {
        block.write_group({i, j, row, code.let("column", first_column + j)}, count, sums);
      };
      for_tiles(code, "group", columns, {columns.constant().value_or(size)}, size,
                [&](const Expr& group, std::int64_t count) {
                  write_from(code.let("j", group * size), count);
                });
      if (columns.constant()) return;
      code.loop("j", columns / size * size, columns, code.lanes(), [&](const Expr& j) {
        write_from(j, code.let("active", ir::min(columns - j, code.lanes())));
      });
    });
  });
}

}  // namespace aoe::compiler::cpu::integer
