// The first operand of an integer product, as a micro-kernel reads it: channels-last, padded with
// its zero point, and in the micro-kernel's type. It is copied if it is not like that already.
#pragma once

#include <vector>

#include "compiler/cpu/integer/product.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::integer {

bool reads_image_in_place(const IntegerProduct& product, const MicroKernel& kernel);
/// From a row of the whole result to the byte offset of its window.
FlatAxes window_offsets(const IntegerProduct& product, const MicroKernel& kernel);

class Image {
 public:
  /// Adds a stage that copies the image, if that is needed.
  Image(ir::Builder& code, const IntegerProduct& product, const MicroKernel& kernel, int threads);

  /// The first byte that a matrix's product reads.
  [[nodiscard]] ir::Expr start(const ir::Expr& matrix) const {
    return bytes_ + matrix * group_bytes_;
  }
  [[nodiscard]] const FlatAxes& windows() const { return windows_; }
  /// The loops over a window, for weights of which each step takes `step_bytes`.
  [[nodiscard]] std::vector<DepthLoop> depth_loops(std::int64_t step_bytes) const;
  /// What the copy has added to each value.
  [[nodiscard]] std::int64_t shift() const { return shift_; }

 private:
  void copy(ir::Builder& code, int threads);

  const IntegerProduct& product_;
  const MicroKernel& kernel_;
  DepthLayout depth_;
  std::int64_t shift_;
  ir::Expr bytes_;
  std::int64_t group_bytes_ = 0;
  ir::Expr row_bytes_;
  ir::Expr pixel_bytes_;
  FlatAxes windows_;
};

}  // namespace aoe::compiler::cpu::integer
