// A transform is separable into a vertical and a horizontal pass. The vertical pass runs once for
// each column of a band, so columns that neighbouring tiles share are transformed only once.
// Neither pass needs many registers.
#include "compiler/cpu/contraction/winograd/transform.h"

#include <algorithm>
#include <array>
#include <optional>

#include "compiler/cpu/band.h"
#include "compiler/cpu/contraction/winograd/check.h"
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
};

/// Where the results of a band go.
struct Destination {
  const Pixels& pixels;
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
        columns_(tiled.column(tiled.tiles_per_band - 1, tiled.window() - 1)->integer + 1),
        width_(std::min(tiled.type.shape[3], columns_ - tiled.pad_left)),
        intermediate_(code.local("halfway", side_ * columns_ * code.lanes())) {}

  void transform_forward(const Tensor& tensor, const Range& part) {
    if (width_ != columns_) emit_fill(code_, intermediate_, side_ * columns_ * code_.lanes());
    each_band(part, [&](const Band& band, const Expr& phase, const auto& each_place) {
      const Pixels pixels = read_band(code_, rows_of(tensor, phase), band);
      each_place([&](const BandPosition& place) {
        forward_vertical(pixels, band, place);
        forward_horizontal(place);
      });
    });
  }

  void transform_inverse(const Tensor& tensor, const Epilogue& epilogue,
                         const OutlierGuard& guard) {
    check_.emplace(code_, tiled_.tiles_per_band, guard.ratio, guard.of_weight_gradient);
    each_band({0, block_.channels.count},
              [&](const Band& band, const Expr& phase, const auto& each_place) {
                write_band(code_, rows_of(tensor, phase), band, [&](const Pixels& pixels) {
                  each_place([&](const BandPosition& place) {
                    const Destination to{pixels, band, place, epilogue};
                    inverse_horizontal(place);
                    code_.when(
                        inverse_vertical(to), [&] { recompute_failed_tiles(to, guard); },
                        [&] { check_->band_passed(); });
                  });
                });
              });
  }

 private:
  using EachPlace = std::function<void(const std::function<void(const BandPosition&)>&)>;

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
    const bool never_below = last_top + i < tiled_.type.shape[2] / gap;
    return ir::both(i >= pad ? Expr{1} : ir::less_equal(0, place.top + i),
                    never_below ? Expr{1} : ir::less(place.top + i, place.height));
  }

  void each_band(const Range& part,
                 const std::function<void(const Band&, const Expr&, const EachPlace&)>& body) {
    const std::int64_t gap = tiled_.row_dilation;
    const graph::Dims& shape = tiled_.type.shape;
    const PointLayout& layout = block_.layout;
    // Images that have only one band are too small to transpose singly, so several go together.
    const bool small = tiled_.bands_per_image == 1;
    const std::int64_t together = small ? std::min(code_.lanes(), block_.bands.max_count) : 1;
    const auto visit = [&](const Expr& index, const Expr& offset) {
      const Expr first = code_.let("band", block_.bands.begin + index);
      const std::vector<Expr> at =
          code_.unflatten(first, graph::Dims{shape[0], tiled_.bands_per_image});
      const Expr top = code_.let("top", at[1] / gap * tiled_.step - tiled_.pad_top / gap);
      const Expr phase = gap == 1 ? Expr{0} : code_.let("phase", at[1] % gap);
      const Expr height = code_.let("height", (shape[2] + (gap - 1) - phase) / gap);
      const Expr channel = code_.let("channel", block_.channels.begin + offset);
      Band band{{at[0], 1, together}, channel, active_channels(code_, channel, shape[1])};
      if (together > 1) {
        band.images.count = code_.let("images", ir::min(block_.bands.count - index, together));
      }
      band.rows.begin = code_.let("first_row", ir::max(top, 0));
      band.rows.count = code_.let("rows", ir::min(top + tiled_.window(), height) - band.rows.begin);
      band.rows.max_count = std::min(tiled_.window(), shape[2]);
      const Expr lane = layout.place(0, offset);
      body(band, phase, [&](const std::function<void(const BandPosition&)>& transform) {
        code_.loop("image", band.images.count, [&](const Expr& i) {
          const Expr tile = (index + i) * tiled_.tiles_per_band;
          transform({at[0] + i, at[1], top, phase, height,
                     code_.let("points", block_.pointer + lane + tile * layout.group)});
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

  void forward_vertical(const Pixels& pixels, const Band& band, const BandPosition& place) {
    const Expr corner = code_.let("corner", pixels.at(place.image, place.top, 0));
    code_.loop("w", width_, [&](const Expr& w) {
      std::vector<Expr> line;
      for (std::int64_t i = 0; i < tiled_.window(); ++i) {
        const Expr at = corner + w * pixels.column_stride + i * pixels.row_stride;
        line.push_back(code_.let(
            "x", ir::select(present(place, i), code_.load(at, band.active), code_.splat(0))));
      }
      std::int64_t i = 0;
      for (const Expr& value : to_points(code_, tiled_.matrix, line)) {
        code_.store(intermediate(i++, w + tiled_.pad_left), value);
      }
    });
  }

  void forward_horizontal(const BandPosition& place) {
    code_.loop("i", side_, [&](const Expr& i) {
      code_.loop("tile", tiled_.tiles_per_band, [&](const Expr& tile) {
        std::vector<Expr> row;
        for (std::int64_t j = 0; j < tiled_.window(); ++j) {
          row.push_back(code_.let("x", code_.load(intermediate(i, tiled_.column(tile, j)))));
        }
        std::int64_t j = 0;
        for (const Expr& value : to_points(code_, tiled_.matrix, row)) {
          code_.store(point(place, tile, i, j++), value);
        }
      });
    });
  }

  void inverse_horizontal(const BandPosition& place) {
    code_.loop("tile", tiled_.tiles_per_band, [&](const Expr& tile) {
      const Expr largest = code_.var("largest", code_.splat(0));
      code_.loop("i", side_, [&](const Expr& i) {
        std::vector<Expr> row;
        for (std::int64_t j = 0; j < side_; ++j) {
          row.push_back(code_.let("y", code_.load(point(place, tile, i, j))));
        }
        check_->add_points(largest, row);
        std::int64_t j = 0;
        for (const Expr& value : from_points(code_, tiled_.matrix, row)) {
          code_.store(intermediate(i, tiled_.column(tile, j++)), value);
        }
      });
      check_->set_limits(tile, largest);
    });
  }

  void store_result(const Destination& to, const Expr& corner, const Expr& i, const Expr& w,
                    const Expr& value) {
    const auto& [pixels, band, place, epilogue] = to;
    const std::array position{place.image, band.channel,
                              (place.top + i) * tiled_.row_dilation + place.phase, w};
    code_.store(corner + w * pixels.column_stride + i * pixels.row_stride,
                epilogue.apply(code_, value, position, 1, band.active), band.active);
  }

  /// Returns whether any tile failed the guard's check.
  Expr inverse_vertical(const Destination& to) {
    const Expr corner = code_.let("corner", to.pixels.at(to.place.image, to.place.top, 0));
    Expr failed = code_.var("failed", 0);
    code_.loop("w", width_, [&](const Expr& w) {
      const std::int64_t gap = tiled_.column_dilation;
      // A filter is one tile, which may be wider than `step`.
      const Expr tile = tiled_.tiles_per_band == 1
                            ? 0
                            : code_.let("tile", w / (gap * tiled_.step) * gap + w % gap);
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
      const Expr corner = code_.let("corner", to.pixels.at(to.place.image, to.place.top, 0));
      code_.loop("pixel", side * side, [&](const Expr& pixel) {
        const Expr i = code_.let("i", pixel / side);
        const Expr w = code_.let("w", tiled_.column(tile, pixel % side));
        code_.when(ir::both(ir::less(to.place.top + i, to.place.height), ir::less(w, width_)), [&] {
          store_result(to, corner, i, w, code_.load(results + pixel * code_.lanes()));
        });
      });
    };
    const auto each_failed_tile = [&](const OutlierGuard::ComputeTile& compute) {
      code_.loop("tile", tiled_.tiles_per_band, [&](const Expr& tile) {
        code_.when(check_->has_failed(tile), [&] {
          compute(tile, results);
          store_tile(tile);
        });
      });
    };
    code_.outlined("recompute_directly", [&] {
      guard.recompute({to.place.image, to.place.band, to.band.channel, to.band.active},
                      each_failed_tile);
    });
  }

  ir::Builder& code_;
  const TiledImage& tiled_;
  const PointBlock& block_;
  std::int64_t side_;
  std::int64_t columns_;  ///< The columns that a band's tiles cover, padding included.
  std::int64_t width_;    ///< How many of those are inside the image.
  Expr intermediate_;     ///< A band between the two passes, as [side][columns] vectors.
  std::optional<OutlierCheck> check_;
};

}  // namespace

void emit_forward_transform(ir::Builder& code, const TiledImage& tiled, const Expr& image,
                            const PointBlock& block, const Range& part) {
  code.outlined("spread", [&] {
    Transform{code, tiled, block}.transform_forward({image, tiled.type}, part);
  });
}

void prefetch_block_of(ir::Builder& code, PrefetchQueue& queue, const TiledImage& tiled,
                       const Expr& image, const Range& bands, const Range& channels) {
  const graph::Dims& shape = tiled.type.shape;
  const graph::Dims& strides = tiled.type.strides;
  const Expr corner = image + channels.begin * strides[1];
  const BoxAxis lanes{channels.count, channels.max_count, strides[1]};
  const BoxAxis columns{shape[3], shape[3], strides[3]};
  const std::int64_t per_image = tiled.bands_per_image;
  if (bands.max_count % per_image == 0) {
    queue.add(corner + bands.begin / per_image * strides[0],
              {{bands.count / per_image, bands.max_count / per_image, strides[0]},
               lanes,
               {shape[2], shape[2], strides[2]},
               columns});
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
                  {lanes, {rows, max_rows, strides[2]}, columns}, images);
      });
}

void emit_inverse_transform(ir::Builder& code, const TiledImage& tiled, const Expr& image,
                            const PointBlock& block, const Epilogue& epilogue,
                            const OutlierGuard& guard) {
  code.outlined("gather_points", [&] {
    Transform{code, tiled, block}.transform_inverse({image, tiled.type}, epilogue, guard);
  });
}

}  // namespace aoe::compiler::cpu::contraction
