#include "compiler/cpu/contraction/winograd/guard.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/cpu/band.h"
#include "compiler/cpu/contraction/winograd/segments.h"
#include "compiler/cpu/copy.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;

constexpr std::int64_t kFilterSide = 3;
constexpr std::int64_t kFilterTaps = kFilterSide * kFilterSide;

/// Loads `active` channels of one pixel, or zeros outside the image. Unless `along_channels`, it
/// broadcasts a single channel.
Expr load_pixel(ir::Builder& code, const TiledImage& tensor, const Expr& plane,
                const std::array<Expr, 4>& position, const Expr& active,
                bool along_channels = true) {
  const Expr inside =
      ir::both(tensor.has_plane(plane), ir::both(ir::inside(position[2], tensor.extent(2)),
                                                 ir::inside(position[3], tensor.extent(3))));
  const Expr pointer = code.argument(tensor.id) + tensor.plane_offset(plane) +
                       offset_of(position, std::vector{tensor.stride(0), tensor.stride(1),
                                                       tensor.stride(2), tensor.stride(3)});
  return ir::select(inside, code.load(pointer, active, along_channels ? tensor.stride(1) : 0),
                    code.splat(0));
}

/// Copies one vector of the filter's output channels to scratch, as [plane][tap][input
/// channel][lane].
Expr copy_filter(ir::Builder& code, const TiledImage& filter, std::int64_t planes, bool reversed,
                 const TileRow& row) {
  const std::int64_t depth = filter.type.shape[0];
  Expr copy = code.local("direct_filter", planes * kFilterTaps * depth * code.lanes());
  code.loop("plane", planes, [&](const Expr& plane) {
    code.loop("tap", kFilterTaps, [&](const Expr& tap) {
      const Expr source = code.let("source", reversed ? Expr{kFilterTaps - 1} - tap : tap);
      code.loop("c", depth, [&](const Expr& c) {
        const std::array position{c, row.channel, source / kFilterSide, source % kFilterSide};
        code.store(copy + ((plane * kFilterTaps + tap) * depth + c) * code.lanes(),
                   load_pixel(code, filter, plane, position, row.active));
      });
    });
  });
  return copy;
}

/// Copies the pixels that a tile reads to scratch, as [plane][row][column][channel], with `pitch`
/// floats for each pixel.
Expr copy_window(ir::Builder& code, const TiledImage& data, const analysis::WindowAxis& planes,
                 const TileRow& row, const Expr& tile, std::int64_t pitch) {
  const std::int64_t side = data.window();
  Expr copy = code.local("direct_window", planes.taps * side * side * pitch);
  code.loop("plane", planes.taps, [&](const Expr& tap) {
    const Expr plane = code.let("depth", planes.start(row.plane) + tap * planes.dilation);
    code.loop("pixel", side * side, [&](const Expr& pixel) {
      const Expr h = code.let("h", data.row(row.band, pixel / side) - data.pad_top);
      const Expr w = code.let("w", data.column(tile, pixel % side) - data.pad_left);
      code.loop("c", 0, pitch, code.lanes(), [&](const Expr& c) {
        const Expr active = active_channels(code, c, data.type.shape[1]);
        code.store(copy + (tap * (side * side) + pixel) * pitch + c,
                   load_pixel(code, data, plane, {row.image, c, h, w}, active));
      });
    });
  });
  return copy;
}

/// Part of one row of a gradient, and the plane of the data that it multiplies.
struct GradientRow {
  Expr image;
  Expr plane;
  Expr h;
  Expr data_plane;
  ir::Range columns;  ///< `count` of them from `begin` on, which are `spacing` apart.
  std::int64_t spacing = 1;
};

/// Adds the terms of one row of the gradient to the nine vectors at `totals`.
void add_gradient_row(ir::Builder& code, const TiledImage& data, const TiledImage& gradient,
                      bool vectors_of_data, const TileRow& row, const GradientRow& terms,
                      const Expr& totals) {
  const Expr& h = terms.h;
  const auto load = [&](const TiledImage& tensor, bool vectors, const Expr& y, const Expr& x) {
    return load_pixel(code, tensor, &tensor == &data ? terms.data_plane : terms.plane,
                      {terms.image, vectors ? row.channel : row.image, y, x}, row.active, vectors);
  };
  const std::int64_t lanes = code.lanes();
  const std::int64_t tap_gap = data.column_dilation / terms.spacing;
  const std::int64_t reach = (kFilterSide - 1) * tap_gap;
  const std::int64_t padded_width = terms.columns.max_count + reach;
  const auto column = [&](const Expr& w) { return terms.columns.begin + w * terms.spacing; };
  const Expr lines = code.local("direct_lines", kFilterSide * padded_width * lanes);
  code.loop("i", kFilterSide, [&](const Expr& i) {
    code.loop("w", terms.columns.count + reach, [&](const Expr& w) {
      code.store(lines + (i * padded_width + w) * lanes,
                 load(data, vectors_of_data, h + i * data.row_dilation - data.pad_top,
                      column(w) - data.pad_left));
    });
  });
  std::vector<Expr> sums(kFilterTaps);
  for (Expr& sum : sums) sum = code.var("sum", code.splat(0));
  code.loop("w", terms.columns.count, [&](const Expr& w) {
    const Expr factor = code.let("factor", load(gradient, !vectors_of_data, h, column(w)));
    const Expr corner = code.let("corner", lines + w * lanes);
    std::int64_t tap = 0;
    for (const Expr& sum : sums) {
      const std::int64_t at = tap / kFilterSide * padded_width + tap % kFilterSide * tap_gap;
      code.assign(sum, sum + factor * code.load(corner + at * lanes));
      ++tap;
    }
  });
  Expr total = totals;
  for (const Expr& sum : sums) {
    code.store(total, code.load(total) + sum);
    total = total + lanes;
  }
}

}  // namespace

double guard_ratio(std::int64_t additions) {
  // In simulation, the largest errors were 1.8e-7 · √additions times the largest point, and 4.3e-7
  // times it for the shortest sums. On normally distributed data the ratio is about 8.
  return std::clamp(3072 / std::sqrt(static_cast<double>(additions)), 64.0, 384.0);
}

OutlierGuard guard_convolution(ir::Builder& code, const TiledImage& data, const TiledImage& filter,
                               const analysis::WindowAxis& planes, bool reversed, double ratio) {
  const auto recompute = [&code, &data, &filter, planes, reversed](
                             const TileRow& row, const OutlierGuard::EachTile& each_tile) {
    const std::int64_t lanes = code.lanes();
    const std::int64_t depth = data.type.shape[1];
    const std::int64_t pitch = ir::round_up(depth, lanes);
    const std::int64_t line = data.window() * pitch;
    const Expr weights = copy_filter(code, filter, planes.taps, reversed, row);
    each_tile([&](const Expr& tile, const Expr& results) {
      const Expr window = copy_window(code, data, planes, row, tile, pitch);
      // Compute two rows of results at a time, so that there are enough independent sums.
      code.loop("i", 0, data.step, 2, [&](const Expr& i) {
        RegisterTile product{
            .columns = {weights},
            .depth = {{planes.taps, data.window() * line, kFilterTaps * depth * lanes},
                      {kFilterSide, line, kFilterSide * depth * lanes},
                      {kFilterSide, pitch, depth * lanes},
                      {depth, 1, lanes}}};
        const Expr corner = code.let("corner", window + i * line);
        for (std::int64_t j = 0; j < 2 * data.step; ++j) {
          product.rows.push_back(corner + (j / data.step * line + j % data.step * pitch));
        }
        accumulate_tile(code, product, results + i * data.step * lanes, lanes, 0);
      });
    });
  };
  return {ratio, recompute};
}

OutlierGuard guard_weight_gradient(ir::Builder& code, const TiledImage& data,
                                   const TiledImage& gradient, bool vectors_of_data,
                                   const analysis::WindowAxis& planes, const ir::Range& bands,
                                   std::int64_t slab_bands, double ratio) {
  const auto recompute = [&code, &data, &gradient, vectors_of_data, planes, bands, slab_bands](
                             const TileRow& row, const OutlierGuard::EachTile& each_tile) {
    const auto add_rows = [&](const Expr& band, GradientRow terms, const Expr& results) {
      terms.data_plane = planes.start(terms.plane) + row.plane * planes.dilation;
      code.loop("i", gradient.step, [&](const Expr& i) {
        terms.h = code.let("h", gradient.row(band, i));
        code.when(ir::less(terms.h, gradient.extent(2)), [&] {
          add_gradient_row(code, data, gradient, vectors_of_data, row, terms, results);
        });
      });
    };
    const auto add_segment = [&](const Segment& segment, const Expr& results) {
      const std::int64_t gap = gradient.column_dilation;
      const Expr left = code.let("left", gradient.column(segment.first_tile, 0));
      const Expr inside = (gradient.extent(3) - left + (gap - 1)) / gap;
      const ir::Range columns{left,
                              code.let("width", ir::min(segment.tiles * gradient.step, inside)),
                              kSegmentTiles * gradient.step};
      add_rows(segment.band, {.image = segment.image, .columns = columns, .spacing = gap}, results);
    };
    each_tile([&](const Expr&, const Expr& results) {
      emit_fill(code, results, kFilterTaps * code.lanes());
      if (gradient.open) {
        return code.when(ir::less(0, bands.count), [&] {
          each_segment(code, gradient, bands,
                       [&](const Segment& one) { add_segment(one, results); });
        });
      }
      const std::int64_t width = gradient.type.shape[3];
      code.loop("band", bands.begin, bands.begin + bands.count, 1, [&](const Expr& unit) {
        code.loop("slab_band", slab_bands, [&](const Expr& i) {
          const Expr band = unit / planes.windows * slab_bands + i;
          add_rows(band % gradient.bands_per_image,
                   {.image = code.let("image", band / gradient.bands_per_image),
                    .plane = unit % planes.windows,
                    .columns = {0, width, width}},
                   results);
        });
      });
    });
  };
  return {ratio, recompute};
}

}  // namespace aoe::compiler::cpu::contraction
