// Multiplies one block of an integer product on AMX.
//
// A tile register loads up to 16 windows at a constant stride: a *unit*. That holds within one line
// of an image, or everywhere in a matmul. A unit that would pass the end starts earlier, and stores
// some sums a second time. Alternatively, each tile's windows are first gathered into scratch,
// which suits narrow images, and those of an open width.
#pragma once

#include <functional>

#include "compiler/cpu/integer/image.h"
#include "compiler/cpu/integer/weights.h"
#include "compiler/cpu/micro_kernel/amx_tile.h"

namespace aoe::compiler::cpu::integer {

struct AmxUnits {
  /// `rows` is that of one matrix's product.
  AmxUnits(const IntegerProduct& product, const MicroKernel& kernel, bool gathers_windows,
           const ir::Expr& rows);

  /// A block must have a multiple of this many rows, unless it is the last.
  [[nodiscard]] std::int64_t tile_rows() const;
  /// The number of units in a block of that many rows.
  [[nodiscard]] ir::Expr count(const ir::Expr& rows) const;

  bool gathers;
  std::int64_t line = 0;  ///< The windows in a line, or 0 if units need not stay within lines.
  ir::Expr size = kAmxSide;
  std::int64_t instruction_steps = kAmxSide;
};

/// Takes a panel of weights, and the column of the block's sums at which it starts.
using PanelBody = std::function<void(const Panel&, const ir::Expr&)>;

struct AmxBlock {
  const MicroKernel& kernel;
  const Image& image;
  AmxUnits units;
  ir::Expr matrix;
  ir::Range rows;
  /// It needs `kAmxSide` spare rows before and after it, and a multiple of that many lanes for each
  /// panel.
  ir::Expr sums;
  std::int64_t pitch = 0;
  ir::Expr initial;  ///< One row that the sums start from.
  std::function<void(const PanelBody&)> each_panel;
};

void multiply_on_amx(ir::Builder& code, const AmxBlock& block);

}  // namespace aoe::compiler::cpu::integer
