// Transforms blocks of an image or of a filter into Winograd's domain, and back.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/cpu/contraction/winograd/matrices.h"
#include "compiler/cpu/copy_stages.h"
#include "compiler/cpu/epilogue.h"
#include "compiler/cpu/micro_kernel/prefetch_queue.h"

namespace aoe::compiler::cpu::contraction {

/// The run-time sizes of a channels-last image.
struct OpenImage {
  std::vector<ir::Expr> extents;
  std::vector<ir::Expr> strides;
  std::vector<ir::Expr> grid;  ///< The images, the bands of an image, and the tiles of a band.
};

/// The depth axis of a volume or of its filter.
struct Planes {
  std::int64_t count = 1;
  std::int64_t stride = 0;
  bool reversed = false;  ///< Whether plane 0 is the tensor's last.
};

/// An [n, c, h, w] tensor cut into square tiles. A band is one row of tiles of one image. A filter
/// counts as a batch of 3×3 images that have one tile each. With a dilation of d, a tile takes
/// every d-th pixel, and d consecutive tiles are interleaved.
struct TiledImage {
  graph::ValueId id = 0;
  graph::TensorType type;
  TransformMatrix matrix;
  std::int64_t step = 0;  ///< The pixels from one tile to the next.
  std::int64_t pad_top = 0;
  std::int64_t pad_left = 0;
  std::int64_t bands_per_image = 1;
  std::int64_t tiles_per_band = 1;
  std::int64_t row_dilation = 1;  ///< It divides `pad_top`.
  std::int64_t column_dilation = 1;
  /// With open sizes, the sizes above are typical ones. A block is then a range of tiles and not of
  /// bands, so that its layout does not depend on the width. See `segments.h`.
  std::optional<OpenImage> open;
  /// Set for a volume, whose planes are transformed one by one. `type` is then that of a plane.
  std::optional<Planes> planes;

  /// Sets `type` and `planes` from the type of the whole tensor.
  void set_type(graph::TensorType whole);
  [[nodiscard]] graph::TensorType whole_type() const;
  [[nodiscard]] ir::Expr plane_offset(const ir::Expr& plane) const {
    if (!planes) return 0;
    return (planes->reversed ? planes->count - 1 - plane : plane) * planes->stride;
  }
  /// Whether the plane is not padding.
  [[nodiscard]] ir::Expr has_plane(const ir::Expr& plane) const {
    return planes ? ir::inside(plane, planes->count) : 1;
  }
  [[nodiscard]] ir::Expr extent(std::size_t axis) const {
    return open ? open->extents[axis] : type.shape[axis];
  }
  [[nodiscard]] ir::Expr stride(std::size_t axis) const {
    return open ? open->strides[axis] : type.strides[axis];
  }
  [[nodiscard]] std::int64_t points() const { return std::ssize(matrix) * std::ssize(matrix); }
  [[nodiscard]] std::int64_t bands() const { return type.shape[0] * bands_per_image; }
  [[nodiscard]] std::int64_t window() const { return std::ssize(matrix[0]); }
  /// The column of a tile's `j`-th pixel, counted from the first column of the padding.
  [[nodiscard]] ir::Expr column(const ir::Expr& tile, const ir::Expr& j) const {
    return interleaved(tile, j, column_dilation);
  }
  /// The same for the `i`-th row of a band.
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
  /// This is an odd number of cache lines, so that a tile's points fall into different cache sets.
  [[nodiscard]] std::int64_t point_floats() const {
    return (ir::ceil_div(groups * group_floats(), 16) | 1) * 16;
  }
  [[nodiscard]] std::int64_t floats() const { return points * point_floats(); }
  /// The offset within one point.
  [[nodiscard]] ir::Expr place(const ir::Expr& tile, const ir::Expr& channel) const {
    return tile * group +
           (groups == 1 ? channel : channel / group * group_floats() + channel % group);
  }
};

struct PointBlock {
  PointLayout layout;
  ir::Expr pointer;
  ir::Range bands;     ///< Of an open image, the tiles.
  ir::Range channels;  ///< Starts at a multiple of the vector width.
  /// Of a volume, the block has the same bands of each of these planes, which may be padding.
  ir::Range planes{0, 1, 1};

  /// The tiles from one plane to the next.
  [[nodiscard]] std::int64_t plane_tiles() const { return layout.tiles / planes.max_count; }
};

/// One band of results, in one vector of channels.
struct TileRow {
  ir::Expr image;
  ir::Expr band;  ///< Within the image.
  ir::Expr channel;
  ir::Expr active;  ///< The number of lanes that hold channels.
  ir::Expr plane;
};

/// How the inverse transform recomputes the tiles that fail the check in `check.h`.
struct OutlierGuard {
  /// Emits code that writes a tile's vectors to `results`, row after row.
  using ComputeTile = std::function<void(const ir::Expr& tile, const ir::Expr& results)>;
  /// Emits a loop over the tiles of a band that failed the check.
  using EachTile = std::function<void(const ComputeTile&)>;

  /// A tile fails if its largest point exceeds every channel of some pixel by this factor.
  double ratio = 0;
  std::function<void(const TileRow&, const EachTile&)> recompute;
  /// Set for a weight gradient. It returns 1 in the lanes whose data has an outlier, and else 0.
  std::function<ir::Expr(const TileRow&)> lanes_with_outliers;
};

/// Transforms the tensor at `image` into a `part` of the block's channels, which is counted from
/// the block's first channel.
void emit_forward_transform(ir::Builder& code, const TiledImage& tiled, const ir::Expr& image,
                            const PointBlock& block, const ir::Range& part);
/// Queues the part of the tensor at `image` that the block covers.
void prefetch_block_of(ir::Builder& code, PrefetchQueue& queue, const TiledImage& tiled,
                       const ir::Expr& image, const PointBlock& block);
/// Transforms a whole block back, applies the epilogue, and stores it in the tensor at `image`.
void emit_inverse_transform(ir::Builder& code, const TiledImage& tiled, const ir::Expr& image,
                            const PointBlock& block, const Epilogue& epilogue,
                            const OutlierGuard& guard);

}  // namespace aoe::compiler::cpu::contraction
