// Moves blocks of an image, or of a filter, into Winograd's domain and back.
#pragma once

#include <cstdint>
#include <functional>

#include "compiler/cpu/contraction/winograd_matrices.h"
#include "compiler/cpu/contraction/wish_list.h"
#include "compiler/cpu/epilogue.h"
#include "compiler/cpu/staging.h"

namespace aoe::kernels {

/// An [n, c, h, w] tensor cut into square tiles. A band is one row of tiles of one image. A filter
/// is a batch of 3×3 images of one tile each. With a dilation of d, a tile takes every d-th pixel,
/// and d tiles in a row interleave.
struct Tiled {
  graph::ValueId id = 0;
  graph::TensorType type;
  Matrix matrix;
  std::int64_t step = 0;  ///< From one tile to the next.
  std::int64_t pad_top = 0;
  std::int64_t pad_left = 0;
  std::int64_t bands_per_image = 1;
  std::int64_t tiles_per_band = 1;
  std::int64_t row_dilation = 1;  ///< It divides `pad_top`.
  std::int64_t column_dilation = 1;

  [[nodiscard]] std::int64_t points() const { return std::ssize(matrix) * std::ssize(matrix); }
  [[nodiscard]] std::int64_t bands() const { return type.shape[0] * bands_per_image; }
  [[nodiscard]] std::int64_t window() const { return std::ssize(matrix[0]); }
  /// Where a tile of a band has its `j`-th pixel, counted from the padding's first column.
  [[nodiscard]] ir::Expr column(const ir::Expr& tile, const ir::Expr& j) const {
    return interleaved(tile, j, column_dilation);
  }
  /// Likewise for the `i`-th row of a band of an image.
  [[nodiscard]] ir::Expr row(const ir::Expr& band, const ir::Expr& i) const {
    return interleaved(band, i, row_dilation);
  }
  [[nodiscard]] ir::Expr interleaved(const ir::Expr& tile, const ir::Expr& pixel,
                                     std::int64_t gap) const {
    return tile / gap * (gap * step) + tile % gap + pixel * gap;
  }
};

/// A block in the transformed domain: [point][channel / group][tile][channel % group].
struct PointLayout {
  std::int64_t points = 0;
  std::int64_t groups = 1;
  std::int64_t tiles = 0;
  std::int64_t group = 0;

  [[nodiscard]] std::int64_t group_floats() const { return tiles * group; }
  /// An odd number of cache lines, or a tile's points would all fall into one cache set.
  [[nodiscard]] std::int64_t point_floats() const {
    return (ir::ceil_div(groups * group_floats(), 16) | 1) * 16;
  }
  [[nodiscard]] std::int64_t floats() const { return points * point_floats(); }
  /// Within a point.
  [[nodiscard]] ir::Expr place(const ir::Expr& tile, const ir::Expr& channel) const {
    return tile * group +
           (groups == 1 ? channel : channel / group * group_floats() + channel % group);
  }
};

struct PointBlock {
  PointLayout layout;
  ir::Expr pointer;
  ir::Range bands;
  ir::Range channels;  ///< Begins at a whole vector.
};

/// One band of results, in one vector of channels.
struct TileRow {
  ir::Expr image;
  ir::Expr band;  ///< Within the image.
  ir::Expr channel;
  ir::Expr active;  ///< The channels in the vector.
};

/// What the inverse transform does about tiles that it cannot trust. See `winograd_check.h`.
struct Guard {
  /// Emits code that writes a tile's vectors to `results`, row after row.
  using ComputeTile = std::function<void(const ir::Expr& tile, const ir::Expr& results)>;
  /// Emits a loop over the tiles of a band that failed the check.
  using EachTile = std::function<void(const ComputeTile&)>;

  /// A tile fails if its largest point exceeds every channel of some pixel by this factor.
  double ratio = 0;
  std::function<void(const TileRow&, const EachTile&)> recompute;
  bool of_weight_gradient = false;
};

/// Fills the `part` of the block's channels, counted from its first, from the tensor at `image`.
void emit_spread(ir::Builder& code, const Tiled& tiled, const ir::Expr& image,
                 const PointBlock& block, const ir::Range& part);
/// Lists the part of the tensor at `image` that a block of these bands and channels covers.
void wish_for(ir::Builder& code, WishList& wishes, const Tiled& tiled, const ir::Expr& image,
              const ir::Range& bands, const ir::Range& channels);
/// Turns a whole block back into the tensor at `image`, through the epilogue.
void emit_gather(ir::Builder& code, const Tiled& tiled, const ir::Expr& image,
                 const PointBlock& block, const Epilogue& epilogue, const Guard& guard);

}  // namespace aoe::kernels
