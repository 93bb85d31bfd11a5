#include "compiler/cpu/integer/image.h"

#include <tuple>
#include <utility>

#include "compiler/cpu/row_blocks.h"

namespace aoe::compiler::cpu::integer {
namespace {

using ir::Expr;

constexpr std::int64_t kLaneBytes = 4;

// Copies `n` bytes, with their top bits flipped or not, to elements of `size` bytes.
constexpr ir::Intrinsic kCopyBytes{
    "copy_bytes",
    R"(typedef unsigned char bytes16 __attribute__((vector_size(16), aligned(1), may_alias));
typedef unsigned short words16 __attribute__((vector_size(32), aligned(1), may_alias));
INLINE void copy_bytes(unsigned char* to, long to_stride, const void* source, long stride, long n,
                       unsigned char flip, long size) {
  const unsigned char* from = source;
  const long whole = to_stride == size && stride <= 1 ? n / 16 * 16 : 0;
  LOOP (long i = 0; i < whole; i += 16) {
    bytes16 v = (bytes16){0} + *from;
    if (stride) v = *(const bytes16*)(from + i);
    v ^= flip;
    if (size == 1) *(bytes16*)(to + i) = v;
    else *(words16*)(to + 2 * i) = __builtin_convertvector(v, words16);
  }
  LOOP (long i = whole; i < n; ++i) {
    to[i * to_stride] = from[i * stride] ^ flip;
    if (size == 2) to[i * to_stride + 1] = 0;
  }
})"};

// Interleaves `n` pixels, a multiple of 16, of two to four planes. A table lookup gives zero for
// the index 255.
constexpr ir::Intrinsic kInterleave{
    "interleave",
    R"(typedef unsigned char pixels16 __attribute__((vector_size(16), aligned(1), may_alias));
INLINE pixels16 from_plane(const unsigned char* plane, unsigned char c, unsigned char planes,
                           unsigned char first) {
  const pixels16 at = (pixels16){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + first;
  const pixels16 index = at / planes | (pixels16)(at % planes != c);
  pixels16 v = {0};
  if (c >= planes) return v;
  v = *(const pixels16*)plane;
#ifdef __aarch64__
  __asm__("tbl %0.16b, {%0.16b}, %1.16b" : "+w"(v) : "w"(index));
#else
  __asm__("vpshufb %1, %0, %0" : "+v"(v) : "v"(index));
#endif
  return v;
}
INLINE void interleave(unsigned char* to, const unsigned char* from, long stride, long planes, long n,
                       unsigned char flip) {
#define PLANE(c, o) from_plane(from + i + c * stride, c, planes, 16 * o)
#define PART(o) if (o < planes) *(pixels16*)(to + i * planes + 16 * o) = \
    (PLANE(0, o) | PLANE(1, o) | PLANE(2, o) | PLANE(3, o)) ^ flip;
  LOOP (long i = 0; i < n; i += 16) { PART(0) PART(1) PART(2) PART(3) }
#undef PART
#undef PLANE
})"};

/// Micro-kernels take int8, or else values from 0 to 255.
std::int64_t shift_for(const IntegerProduct& product, const MicroKernel& kernel) {
  const bool is_signed = product.dtype(product.image) == graph::DType::Int8;
  if (kernel.operand == ir::kInt8) return is_signed ? 0 : -128;
  return is_signed ? 128 : 0;
}

Expr all_channels(const IntegerProduct& product) {
  return product.extents.channels * (product.grouped ? product.matrices : 1);
}

/// The bytes from one row of the image to the next, and from one pixel to the next, as it is read.
std::pair<Expr, Expr> byte_strides(const IntegerProduct& product, const MicroKernel& kernel) {
  if (reads_image_in_place(product, kernel))
    return {product.pixel_strides[1], product.pixel_strides[2]};
  const auto whole_lanes = [](const Expr& bytes) {
    return block_count(bytes, kLaneBytes) * kLaneBytes;
  };
  Expr pixel = all_channels(product) * (kernel.operand.bits / 8);
  if (!DepthLayout{product, kernel}.merges_columns) pixel = whole_lanes(pixel);
  return {whole_lanes(product.horizontal.padded_count() * pixel), pixel};
}

}  // namespace

bool reads_image_in_place(const IntegerProduct& product, const MicroKernel& kernel) {
  const DepthLayout depth{product, kernel};
  const auto is_plain = [](const ImageAxis& axis, const Expr& stride) {
    return !axis.may_pad() && (axis.taps == 1 || (stride % kLaneBytes).is(0));
  };
  const std::vector<Expr>& strides = product.pixel_strides;
  const bool has_gaps =
      depth.merges_columns && product.horizontal.taps > 1 && !strides[2].is(product.channels);
  return kernel.operand.bits == 8 && shift_for(product, kernel) == 0 && strides[0].is(1) &&
         !has_gaps && depth.run_terms.same(depth.run_steps * kernel.terms) &&
         is_plain(product.vertical, strides[1]) && is_plain(product.horizontal, strides[2]);
}

FlatAxes window_offsets(const IntegerProduct& product, const MicroKernel& kernel) {
  const auto [row_bytes, pixel_bytes] = byte_strides(product, kernel);
  const ImageAxis& vertical = product.vertical;
  const ImageAxis& horizontal = product.horizontal;
  std::vector<Expr> extents = product.image_counts;
  std::vector<Expr> strides = product.image_strides;
  if (!reads_image_in_place(product, kernel)) {
    extents = {product.images()};
    strides = {vertical.padded_count() * row_bytes};
  } else if (product.grouped && vertical.windows == vertical.pixels &&
             horizontal.windows == horizontal.pixels) {
    return pixel_axes(product.subgraph, product.image);
  }
  extents.insert(extents.end(), {vertical.window_count, horizontal.window_count});
  strides.insert(strides.end(), {vertical.stride * row_bytes, horizontal.stride * pixel_bytes});
  return {extents, strides};
}

Image::Image(ir::Builder& code, const IntegerProduct& product, const MicroKernel& kernel,
             int threads)
    : product_(product),
      kernel_(kernel),
      depth_(product, kernel),
      shift_(shift_for(product, kernel)),
      bytes_(as_bytes(code.argument(product.image))),
      group_bytes_(product.grouped ? product.channels * kernel.operand.bits / 8 : 0),
      windows_(window_offsets(product, kernel)) {
  std::tie(row_bytes_, pixel_bytes_) = byte_strides(product, kernel);
  row_bytes_ = code.derived("row_bytes", row_bytes_);
  if (!reads_image_in_place(product, kernel)) copy(code, threads);
}

void Image::copy(ir::Builder& code, int threads) {
  const ImageAxis& vertical = product_.vertical;
  const ImageAxis& horizontal = product_.horizontal;
  const std::vector<Expr>& strides = product_.pixel_strides;
  const std::int64_t size = kernel_.operand.bits / 8;
  const Expr channels = all_channels(product_);
  const Expr height = code.derived("height", vertical.padded_count());
  const Expr width = code.derived("width", horizontal.padded_count());
  const Expr rows = code.derived("image_rows", product_.images() * height);
  const Expr source = bytes_;
  // The last run reads on into its filling.
  const Expr slack = depth_.run_steps * kLaneBytes - depth_.run_terms * size;
  bytes_ = byte_scratch(code, "image", rows * row_bytes_ + slack, false);

  const std::int64_t flip = shift_ == 0 ? 0 : 128;
  const auto copy_bytes = [&](const Expr& to, const Expr& to_stride, const Expr& from,
                              const Expr& stride, const Expr& count) {
    if (!count.is(0)) code.run(kCopyBytes, {to, to_stride, from, stride, count, flip, size});
  };
  const Expr begin = horizontal.first_pixel();
  const Expr end = code.derived("end", horizontal.end_pixel());
  const auto copy_pixels = [&](const Expr& to, const Expr& from) {
    if (pixel_bytes_.same(channels * size) && strides[2].same(channels * strides[0])) {
      copy_bytes(to, size, from, strides[0], (end - begin) * channels);
    } else if (ir::less(channels, end - begin).is(1) && !strides[0].is(1)) {
      // A network's first layer reads a few planes.
      const std::int64_t pixels = (end - begin)->integer;
      const bool interleaves =
          channels->integer <= 4 && pixel_bytes_.same(channels) && strides[2].is(1);
      const std::int64_t done = interleaves ? pixels / 16 * 16 : 0;
      if (done > 0) code.run(kInterleave, {to, from, strides[0], channels, done, flip});
      code.loop("c", done < pixels ? channels : 0, [&](const Expr& c) {
        copy_bytes(to + c * size + done * pixel_bytes_, pixel_bytes_, from + c * strides[0] + done,
                   strides[2], pixels - done);
      });
    } else {
      code.loop("x", end - begin, [&](const Expr& x) {
        copy_bytes(to + x * pixel_bytes_, size, from + x * strides[2], strides[0], channels);
      });
    }
  };
  const auto copy_row = [&](const Expr& row) {
    const Expr to = code.let("to", bytes_ + row * row_bytes_);
    const auto pad = [&](const Expr& first, const Expr& until) {
      copy_bytes(to + first * pixel_bytes_, size, code.argument(product_.image_zero), 0,
                 (until - first) * pixel_bytes_ / size);
    };
    const Expr y = code.let("y", row % height - vertical.pad);
    const Expr image = FlatAxes{product_.image_counts, product_.image_strides}.offset(row / height);
    const auto fill = [&] {
      pad(0, begin);
      copy_pixels(to + begin * pixel_bytes_, code.let("from", source + image + y * strides[1]));
      pad(end, width);
    };
    code.when(ir::inside(y, vertical.pixel_count), fill, [&] { pad(0, width); });
  };
  constexpr std::int64_t kLeastTaskBytes = 4096;
  const Expr task_rows = code.derived(
      "task_rows",
      ir::max(block_count(rows, 2 * threads), kLeastTaskBytes / ir::max(row_bytes_, 1)));
  const RowBlocks blocks{rows, task_rows};
  code.stage("copy_image", blocks.count, [&](const Expr& task) {
    const ir::Range range = blocks.block(code, "rows", task);
    code.loop("row", range.begin, range.begin + range.count, 1, copy_row);
  });
}

std::vector<DepthLoop> Image::depth_loops(std::int64_t step_bytes) const {
  std::vector<DepthLoop> loops{{depth_.run_steps, 1, step_bytes / kLaneBytes}};
  const auto add_outer = [&](const ImageAxis& axis, const Expr& bytes) {
    if (axis.taps == 1) return;
    const Expr weights = loops.front().count * loops.front().b_stride;
    loops.insert(loops.begin(), {axis.taps, axis.dilation * bytes / kLaneBytes, weights});
  };
  if (!depth_.merges_columns) add_outer(product_.horizontal, pixel_bytes_);
  add_outer(product_.vertical, row_bytes_);
  return loops;
}

}  // namespace aoe::compiler::cpu::integer
