// A transform is separable into a vertical and a horizontal pass. The vertical pass runs once for
// each column of a band, so columns that neighbouring tiles share are transformed only once.
// Neither pass needs many registers.
#include "compiler/cpu/contraction/winograd/transform.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/cpu/band.h"
#include "compiler/cpu/contraction/winograd/check.h"
#include "compiler/cpu/contraction/winograd/segments.h"
#include "compiler/cpu/copy.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;
using ir::Range;

/// A band to transform, and the address of its first tile's points. With dilation, a band has only
/// the rows whose remainder is `phase`, and `top` and `height` count only those rows.
struct BandPosition {
  Expr image;
  Expr band;  ///< Within the image.
  Expr top;   ///< Its first row, which may lie in the padding.
  Expr phase;
  Expr height;
  Expr points;
  Expr tiles;
  Expr skipped;  ///< How many columns of its tiles lie before the image.
  Expr width;    ///< How many lie in the image.
  // Of an open image, it has only one segment.
  Expr first_tile;
  Expr left;  ///< Its first column in the image.
};

/// The addresses of the rows and columns that a band has, for one vector of channels.
struct BandPixels {
  Expr origin;
  Expr image_stride;
  Expr row_stride;
  Expr column_stride;

  [[nodiscard]] Expr corner(const BandPosition& place) const {
    return origin + place.image * image_stride + place.top * row_stride;
  }
};

BandPixels addresses_of(const Pixels& pixels) {
  return {pixels.origin, pixels.image_stride, pixels.row_stride, pixels.column_stride};
}

/// Where the results of a band go.
struct Destination {
  const BandPixels& pixels;
  const Band& band;
  const BandPosition& place;
  const Epilogue& epilogue;
};

class Transform {
 public:
  Transform(ir::Builder& code, const TiledImage& tiled, const PointBlock& block)
      : code_(code),
        tiled_(tiled),
        block_(block),
        side_(std::ssize(tiled.matrix)),
        most_tiles_(tiled.open ? std::min(kSegmentTiles, block.bands.max_count)
                               : tiled.tiles_per_band),
        spacing_(tiled.open ? tiled.column_dilation : 1),
        columns_(column(most_tiles_ - 1, tiled.window() - 1)->integer + 1),
        width_(std::min(tiled.type.shape[3], columns_ - tiled.pad_left)),
        intermediate_(code.local("halfway", side_ * columns_ * code.lanes())) {}

  void transform_forward(const Tensor& tensor, const Range& part) {
    const auto transform = [&](const BandPixels& pixels, const Band& band,
                               const BandPosition& place) {
      forward_vertical(pixels, band, place);
      forward_horizontal(place);
    };
    if (tiled_.open) return each_open_band(tensor.pointer, part, true, transform);
    if (width_ != columns_) emit_fill(code_, intermediate_, side_ * columns_ * code_.lanes());
    each_band(part, [&](const Band& band, const Expr& phase, const auto& each_place) {
      const BandPixels pixels = addresses_of(read_band(code_, rows_of(tensor, phase), band));
      each_place([&](const BandPosition& place) { transform(pixels, band, place); });
    });
  }

  void transform_inverse(const Tensor& tensor, const Epilogue& epilogue,
                         const OutlierGuard& guard) {
    check_.emplace(code_, most_tiles_, guard.ratio, guard.lanes_with_outliers != nullptr);
    const auto transform = [&](const BandPixels& pixels, const Band& band,
                               const BandPosition& place) {
      const Destination to{pixels, band, place, epilogue};
      inverse_horizontal(
          place, guard.lanes_with_outliers ? guard.lanes_with_outliers(row_of(to)) : Expr{});
      code_.when(
          inverse_vertical(to), [&] { recompute_failed_tiles(to, guard); },
          [&] { check_->band_passed(); });
    };
    const Range all{0, block_.channels.count};
    if (tiled_.open) return each_open_band(tensor.pointer, all, false, transform);
    each_band(all, [&](const Band& band, const Expr& phase, const auto& each_place) {
      write_band(code_, rows_of(tensor, phase), band, [&](const Pixels& pixels) {
        each_place(
            [&](const BandPosition& place) { transform(addresses_of(pixels), band, place); });
      });
    });
  }

 private:
  using EachPlace = std::function<void(const std::function<void(const BandPosition&)>&)>;

  /// The gap between a tile's pixels in `intermediate_`. A segment's tiles are not interleaved.
  [[nodiscard]] std::int64_t column_gap() const { return tiled_.column_dilation / spacing_; }
  [[nodiscard]] Expr column(const Expr& tile, const Expr& j) const {
    return tiled_.interleaved(tile, j, column_gap());
  }
  [[nodiscard]] Tensor rows_of(Tensor tensor, const Expr& phase) const {
    tensor.pointer = tensor.pointer + phase * tensor.type.strides[2];
    tensor.type.strides[2] *= tiled_.row_dilation;
    return tensor;
  }
  [[nodiscard]] Expr intermediate(const Expr& row, const Expr& across) const {
    return intermediate_ + (row * columns_ + across) * code_.lanes();
  }
  [[nodiscard]] Expr point(const BandPosition& place, const Expr& tile, const Expr& i,
                           std::int64_t j) const {
    return place.points + tile * block_.layout.group +
           (i * side_ + j) * block_.layout.point_floats();
  }

  /// Whether row `i` of the band lies inside the image. For most `i` that is known to be true.
  [[nodiscard]] Expr present(const BandPosition& place, std::int64_t i) const {
    const std::int64_t gap = tiled_.row_dilation;
    const std::int64_t pad = tiled_.pad_top / gap;
    const std::int64_t last_top = (tiled_.bands_per_image - 1) / gap * tiled_.step - pad;
    const bool never_below =
        tiled_.extent(2).constant() && last_top + i < tiled_.type.shape[2] / gap;
    return ir::both(i >= pad ? Expr{1} : ir::less_equal(0, place.top + i),
                    never_below ? Expr{1} : ir::less(place.top + i, place.height));
  }

  /// The position of a whole band, without its points.
  BandPosition locate(const Expr& image, const Expr& band) {
    const std::int64_t gap = tiled_.row_dilation;
    const Expr top = code_.let("top", band / gap * tiled_.step - tiled_.pad_top / gap);
    const Expr phase = gap == 1 ? Expr{0} : code_.let("phase", band % gap);
    const Expr height = code_.let("height", (tiled_.extent(2) + (gap - 1) - phase) / gap);
    return {image, band, top, phase, height, 0, tiled_.tiles_per_band, tiled_.pad_left, width_};
  }

  /// Calls `body` for each segment and vector of channels. If `padded`, the columns of
  /// `intermediate_` that lie outside the image are zero.
  void each_open_band(
      const Expr& image, const Range& part, bool padded,
      const std::function<void(const BandPixels&, const Band&, const BandPosition&)>& body) {
    each_segment(code_, tiled_, block_.bands, [&](const Segment& segment) {
      BandPosition place = locate(segment.image, segment.band);
      const Expr start = code_.let("start", tiled_.column(segment.first_tile, 0) - tiled_.pad_left);
      const Expr all = code_.let("columns", column(segment.tiles - 1, tiled_.window()));
      const auto columns_before = [&](const Expr& edge) {
        return ir::min((ir::max(edge - start, 0) + (spacing_ - 1)) / spacing_, all);
      };
      place.tiles = segment.tiles;
      place.first_tile = segment.first_tile;
      place.skipped = padded ? code_.let("skipped", columns_before(0)) : 0;
      place.width = code_.let("width", columns_before(tiled_.extent(3)) - place.skipped);
      place.left = code_.let("left", start + place.skipped * spacing_);
      const auto clear = [&](const Expr& first, const Expr& end) {
        code_.loop("w", first, end, 1, [&](const Expr& w) {
          for (std::int64_t i = 0; i < side_; ++i) code_.store(intermediate(i, w), ir::real(0));
        });
      };
      if (padded) {
        clear(0, place.skipped);
        clear(place.skipped + place.width, all);
      }
      const Expr origin = code_.let(
          "origin", image + place.phase * tiled_.stride(2) + place.left * tiled_.stride(3));
      code_.loop("c", part.begin, part.begin + part.count, code_.lanes(), [&](const Expr& offset) {
        const Expr channel = code_.let("channel", block_.channels.begin + offset);
        const Band band{.channel = channel,
                        .active = active_channels(code_, channel, tiled_.type.shape[1])};
        place.points =
            code_.let("points", block_.pointer + block_.layout.place(segment.before, offset));
        body({origin + channel, tiled_.stride(0), tiled_.stride(2) * tiled_.row_dilation,
              tiled_.stride(3) * spacing_},
             band, place);
      });
    });
  }

  void each_band(const Range& part,
                 const std::function<void(const Band&, const Expr&, const EachPlace&)>& body) {
    const graph::Dims& shape = tiled_.type.shape;
    const PointLayout& layout = block_.layout;
    // Images that have only one band are too small to transpose singly, so several go together.
    const bool small = tiled_.bands_per_image == 1;
    const std::int64_t together = small ? std::min(code_.lanes(), block_.bands.max_count) : 1;
    const auto visit = [&](const Expr& index, const Expr& offset) {
      const Expr first = code_.let("band", block_.bands.begin + index);
      const std::vector<Expr> at =
          code_.unflatten(first, graph::Dims{shape[0], tiled_.bands_per_image});
      BandPosition place = locate(at[0], at[1]);
      const Expr channel = code_.let("channel", block_.channels.begin + offset);
      Band band{{at[0], 1, together}, channel, active_channels(code_, channel, shape[1])};
      if (together > 1) {
        band.images.count = code_.let("images", ir::min(block_.bands.count - index, together));
      }
      band.rows.begin = code_.let("first_row", ir::max(place.top, 0));
      band.rows.count =
          code_.let("rows", ir::min(place.top + tiled_.window(), place.height) - band.rows.begin);
      band.rows.max_count = std::min(tiled_.window(), shape[2]);
      const Expr lane = layout.place(0, offset);
      body(band, place.phase, [&](const std::function<void(const BandPosition&)>& transform) {
        code_.loop("image", band.images.count, [&](const Expr& i) {
          const Expr tile = (index + i) * tiled_.tiles_per_band;
          place.image = at[0] + i;
          place.points = code_.let("points", block_.pointer + lane + tile * layout.group);
          transform(place);
        });
      });
    };
    const auto bands = [&](const ir::Builder::IndexedBody& inner) {
      code_.loop("band", 0, block_.bands.count, together, inner);
    };
    const auto channels = [&](const ir::Builder::IndexedBody& inner) {
      code_.loop("c", part.begin, part.begin + part.count, code_.lanes(), inner);
    };
    // Nest the loops in memory order.
    if (tiled_.type.strides[1] < tiled_.type.strides[small ? 0 : 2]) {
      bands([&](const Expr& index) { channels([&](const Expr& c) { visit(index, c); }); });
    } else {
      channels([&](const Expr& c) { bands([&](const Expr& index) { visit(index, c); }); });
    }
  }

  void forward_vertical(const BandPixels& pixels, const Band& band, const BandPosition& place) {
    const Expr corner = code_.let("corner", pixels.corner(place));
    code_.loop("w", place.width, [&](const Expr& w) {
      std::vector<Expr> line;
      for (std::int64_t i = 0; i < tiled_.window(); ++i) {
        const Expr at = corner + w * pixels.column_stride + i * pixels.row_stride;
        line.push_back(code_.let(
            "x", ir::select(present(place, i), code_.load(at, band.active), code_.splat(0))));
      }
      std::int64_t i = 0;
      for (const Expr& value : to_points(code_, tiled_.matrix, line)) {
        code_.store(intermediate(i++, w + place.skipped), value);
      }
    });
  }

  void forward_horizontal(const BandPosition& place) {
    code_.loop("i", side_, [&](const Expr& i) {
      code_.loop("tile", place.tiles, [&](const Expr& tile) {
        std::vector<Expr> row;
        for (std::int64_t j = 0; j < tiled_.window(); ++j) {
          row.push_back(code_.let("x", code_.load(intermediate(i, column(tile, j)))));
        }
        std::int64_t j = 0;
        for (const Expr& value : to_points(code_, tiled_.matrix, row)) {
          code_.store(point(place, tile, i, j++), value);
        }
      });
    });
  }

  void inverse_horizontal(const BandPosition& place, const Expr& has_outlier) {
    code_.loop("tile", place.tiles, [&](const Expr& tile) {
      const Expr largest = code_.var("largest", code_.splat(0));
      code_.loop("i", side_, [&](const Expr& i) {
        std::vector<Expr> row;
        for (std::int64_t j = 0; j < side_; ++j) {
          row.push_back(code_.let("y", code_.load(point(place, tile, i, j))));
        }
        check_->add_points(largest, row);
        std::int64_t j = 0;
        for (const Expr& value : from_points(code_, tiled_.matrix, row)) {
          code_.store(intermediate(i, column(tile, j++)), value);
        }
      });
      check_->set_limits(tile, largest, has_outlier);
    });
  }

  [[nodiscard]] TileRow row_of(const Destination& to) const {
    return {to.place.image, to.place.band, to.band.channel, to.band.active, block_.planes.begin};
  }

  void store_result(const Destination& to, const Expr& corner, const Expr& i, const Expr& w,
                    const Expr& value) {
    const auto& [pixels, band, place, epilogue] = to;
    std::vector position{place.image, band.channel,
                         (place.top + i) * tiled_.row_dilation + place.phase,
                         place.left + w * spacing_};
    if (tiled_.planes) position.insert(position.begin() + 2, block_.planes.begin);
    code_.store(corner + w * pixels.column_stride + i * pixels.row_stride,
                epilogue.apply(code_, value, position, 1, band.active), band.active);
  }

  /// Returns whether any tile failed the guard's check.
  Expr inverse_vertical(const Destination& to) {
    const Expr corner = code_.let("corner", to.pixels.corner(to.place));
    Expr failed = code_.var("failed", 0);
    code_.loop("w", to.place.width, [&](const Expr& w) {
      const std::int64_t gap = column_gap();
      // A filter is one tile, which may be wider than `step`.
      const Expr tile =
          to.place.tiles.is(1) ? 0 : code_.let("tile", w / (gap * tiled_.step) * gap + w % gap);
      const Expr limit = check_->limit(tile);
      std::vector<Expr> line;
      for (std::int64_t i = 0; i < side_; ++i)
        line.push_back(code_.let("y", code_.load(intermediate(i, w))));
      std::int64_t i = 0;
      for (const Expr& sum : from_points(code_, tiled_.matrix, line)) {
        code_.when(present(to.place, i), [&] {
          const Expr value = code_.let("value", sum);
          store_result(to, corner, i, w, value);
          code_.when(check_->too_small(tile, limit, value), [&] {
            check_->mark_failed(tile);
            code_.assign(failed, 1);
          });
        });
        ++i;
      }
    });
    return failed;
  }

  void recompute_failed_tiles(const Destination& to, const OutlierGuard& guard) {
    const std::int64_t side = tiled_.window();
    const Expr results = code_.local("direct_results", side * side * code_.lanes());
    const auto store_tile = [&](const Expr& tile) {
      const Expr corner = code_.let("corner", to.pixels.corner(to.place));
      code_.loop("pixel", side * side, [&](const Expr& pixel) {
        const Expr i = code_.let("i", pixel / side);
        const Expr w = code_.let("w", column(tile, pixel % side));
        code_.when(
            ir::both(ir::less(to.place.top + i, to.place.height), ir::less(w, to.place.width)),
            [&] { store_result(to, corner, i, w, code_.load(results + pixel * code_.lanes())); });
      });
    };
    const auto each_failed_tile = [&](const OutlierGuard::ComputeTile& compute) {
      code_.loop("tile", to.place.tiles, [&](const Expr& tile) {
        code_.when(check_->has_failed(tile), [&] {
          compute(to.place.first_tile + tile * spacing_, results);
          store_tile(tile);
        });
      });
    };
    code_.outlined("recompute_directly", [&] { guard.recompute(row_of(to), each_failed_tile); });
  }

  ir::Builder& code_;
  const TiledImage& tiled_;
  const PointBlock& block_;
  std::int64_t side_;
  std::int64_t most_tiles_;  ///< In a band, or in a segment.
  std::int64_t spacing_;  ///< The image's columns from one column of `intermediate_` to the next.
  std::int64_t columns_;  ///< The columns that a band's tiles cover, padding included.
  std::int64_t width_;    ///< How many of those are inside the image, unless that is open.
  Expr intermediate_;     ///< A band between the two passes, as [side][columns] vectors.
  std::optional<OutlierCheck> check_;
};

/// Calls `body` with the part of the block that each plane has.
void each_plane(ir::Builder& code, const PointBlock& block,
                const std::function<void(const PointBlock&)>& body) {
  code.loop("plane", block.planes.count, [&](const Expr& i) {
    PointBlock one = block;
    one.pointer = block.pointer + i * (block.plane_tiles() * block.layout.group);
    one.planes.begin = code.let("depth", block.planes.begin + i);
    body(one);
  });
}

/// Sets the points of one plane to those of padding.
void clear_plane(ir::Builder& code, const PointBlock& plane, const Range& part) {
  const PointLayout& layout = plane.layout;
  code.loop("point", layout.points, [&](const Expr& point) {
    code.loop("tile", plane.plane_tiles(), [&](const Expr& tile) {
      code.loop("c", part.begin, part.begin + part.count, code.lanes(), [&](const Expr& c) {
        code.store(plane.pointer + point * layout.point_floats() + layout.place(tile, c),
                   ir::real(0));
      });
    });
  });
}

}  // namespace

void TiledImage::set_type(graph::TensorType whole) {
  type = std::move(whole);
  if (type.rank() == 4) return;
  planes = {type.shape[2], type.strides[2]};
  type.shape.erase(type.shape.begin() + 2);
  type.strides.erase(type.strides.begin() + 2);
}

graph::TensorType TiledImage::whole_type() const {
  graph::TensorType whole = type;
  if (!planes) return whole;
  whole.shape.insert(whole.shape.begin() + 2, planes->count);
  whole.strides.insert(whole.strides.begin() + 2, planes->stride);
  return whole;
}

void emit_forward_transform(ir::Builder& code, const TiledImage& tiled, const Expr& image,
                            const PointBlock& block, const Range& part) {
  each_plane(code, block, [&](const PointBlock& plane) {
    const Tensor pixels{image + tiled.plane_offset(plane.planes.begin), tiled.type};
    const auto transform = [&] { Transform{code, tiled, plane}.transform_forward(pixels, part); };
    code.when(
        tiled.has_plane(plane.planes.begin), [&] { code.outlined("spread", transform); },
        [&] { clear_plane(code, plane, part); });
  });
}

void prefetch_block_of(ir::Builder& code, PrefetchQueue& queue, const TiledImage& tiled,
                       const Expr& image, const PointBlock& block) {
  const Range& bands = block.bands;
  const Range& channels = block.channels;
  if (tiled.open) return prefetch_segments(code, queue, tiled, image, bands, channels);
  const graph::Dims& shape = tiled.type.shape;
  const graph::Dims& strides = tiled.type.strides;
  Expr corner = image + channels.begin * strides[1];
  BoxAxis planes{1, 1};
  if (tiled.planes) {
    const Expr first = code.let("first_plane", ir::max(block.planes.begin, 0));
    const Expr last = ir::min(block.planes.begin + block.planes.count, tiled.planes->count);
    planes = {code.let("planes", last - first),
              std::min(block.planes.max_count, tiled.planes->count), tiled.planes->stride};
    corner = corner + first * planes.stride;
  }
  const BoxAxis lanes{channels.count, channels.max_count, strides[1]};
  const BoxAxis columns{shape[3], shape[3], strides[3]};
  const std::int64_t per_image = tiled.bands_per_image;
  if (bands.max_count % per_image == 0) {
    queue.add(corner + bands.begin / per_image * strides[0],
              {{bands.count / per_image, bands.max_count / per_image, strides[0]},
               lanes,
               {shape[2], shape[2], strides[2]},
               columns,
               planes});
    return;
  }
  const Expr end = code.let("end", bands.begin + bands.count);
  const std::int64_t images =
      per_image % bands.max_count == 0 ? 1 : bands.max_count / per_image + 2;
  const std::int64_t gap = tiled.row_dilation;
  const std::int64_t step = tiled.step * gap;
  const std::int64_t window = tiled.window() * gap;
  const std::int64_t max_rows =
      std::min(ir::ceil_div(bands.max_count - 1, gap) * step + window, shape[2]);
  code.loop(
      "image", bands.begin / per_image, (end + (per_image - 1)) / per_image, 1, [&](const Expr& i) {
        const Expr top =
            code.let("top", ir::max((bands.begin - i * per_image) / gap * step - tiled.pad_top, 0));
        const Expr bottom = (end - i * per_image - 1) / gap * step + (window - tiled.pad_top);
        const Expr rows = code.let("rows", ir::min(bottom, shape[2]) - top);
        queue.add(corner + i * strides[0] + top * strides[2],
                  {lanes, {rows, max_rows, strides[2]}, columns, planes}, images);
      });
}

void emit_inverse_transform(ir::Builder& code, const TiledImage& tiled, const Expr& image,
                            const PointBlock& block, const Epilogue& epilogue,
                            const OutlierGuard& guard) {
  each_plane(code, block, [&](const PointBlock& plane) {
    const Tensor pixels{image + tiled.plane_offset(plane.planes.begin), tiled.type};
    code.outlined("gather_points", [&] {
      Transform{code, tiled, plane}.transform_inverse(pixels, epilogue, guard);
    });
  });
}

}  // namespace aoe::compiler::cpu::contraction
