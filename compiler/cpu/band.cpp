#include "compiler/cpu/band.h"

#include <utility>
#include <vector>

#include "compiler/cpu/copy.h"

namespace aoe::compiler::cpu {
namespace {

using ir::Expr;

Pixels in_place(ir::Builder& code, const Tensor& tensor, const Band& band) {
  const graph::Dims& strides = tensor.type.strides;
  return {code.let("channels", tensor.pointer + band.channel * strides[1]), strides[0], strides[2],
          strides[3]};
}

Pixels in_scratch(ir::Builder& code, const Tensor& tensor, const Band& band) {
  const std::int64_t row = tensor.type.shape[3] * code.lanes();
  const std::int64_t image = band.rows.max_count * row;
  const Expr scratch = code.local("band", band.images.max_count * image);
  return {code.let("band_origin", scratch - (band.images.begin * image + band.rows.begin * row)),
          image, row, code.lanes()};
}

void move_band(ir::Builder& code, const Tensor& tensor, const Band& band, const Pixels& scratch,
               bool outwards) {
  const Pixels own = in_place(code, tensor, band);
  std::vector<CopyAxis> axes{{band.images.count, own.image_stride, scratch.image_stride},
                             {band.rows.count, own.row_stride, scratch.row_stride},
                             {tensor.type.shape[3], own.column_stride, scratch.column_stride},
                             {band.active, tensor.type.strides[1], 1}};
  Expr from = own.at(band.images.begin, band.rows.begin, 0);
  Expr to = scratch.at(band.images.begin, band.rows.begin, 0);
  if (outwards) {
    std::swap(from, to);
    for (CopyAxis& axis : axes) std::swap(axis.from_stride, axis.to_stride);
  }
  emit_copy(code, to, from, std::move(axes));
}

}  // namespace

bool channels_contiguous(const graph::TensorType& type) {
  return type.strides[1] == 1 || type.shape[1] == 1;
}

Expr active_channels(ir::Builder& code, const Expr& channel, std::int64_t channels) {
  if (channels % code.lanes() == 0) return code.lanes();
  if (channels < code.lanes()) return channels;
  return code.let("active", ir::min(channels - channel, code.lanes()));
}

Pixels read_band(ir::Builder& code, const Tensor& tensor, const Band& band) {
  if (channels_contiguous(tensor.type)) return in_place(code, tensor, band);
  Pixels scratch = in_scratch(code, tensor, band);
  move_band(code, tensor, band, scratch, false);
  return scratch;
}

void write_band(ir::Builder& code, const Tensor& tensor, const Band& band,
                const std::function<void(const Pixels&)>& fill) {
  if (channels_contiguous(tensor.type)) {
    fill(in_place(code, tensor, band));
    return;
  }
  const Pixels scratch = in_scratch(code, tensor, band);
  fill(scratch);
  move_band(code, tensor, band, scratch, true);
}

}  // namespace aoe::compiler::cpu
