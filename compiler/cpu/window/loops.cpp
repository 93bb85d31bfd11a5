#include "compiler/cpu/window/loops.h"

#include <algorithm>
#include <array>

namespace aoe::compiler::cpu::window {

using ir::Expr;

void WindowLoops::stage(const std::string& name,
                        const std::function<void(const WindowTask&)>& body) const {
  const std::vector grid{tasks_.split(), tasks_.blocks()};
  code_.stage(name, grid[0] * grid[1], [&](const Expr& task) {
    const std::vector<Expr> at = open_unflatten(code_, task, grid, "part");
    body({at[0], tasks_.strips_of(code_, at[1])});
  });
}

void WindowLoops::each_strip(const WindowTask& task,
                             const std::function<void(const Strip&)>& body) const {
  const Tensor source{code_.argument(layer_.source.id), layer_.source.type};
  const Tensor target{code_.argument(layer_.target.id), layer_.target.type};
  const auto visit = [&](Strip strip) {
    const auto fill = [&](const Pixels& pixels) {
      strip.target = pixels;
      body(strip);
    };
    if (along_columns() || layer_.open) {
      const auto plane = [&](const Buffer& buffer) {
        const Expr origin = code_.argument(buffer.id) + strip.channel * buffer.stride(1);
        return Pixels{code_.let("plane", origin), buffer.stride(0), buffer.stride(2),
                      buffer.stride(3)};
      };
      strip.source = plane(layer_.source);
      fill(plane(layer_.target));
      return;
    }
    Band band{{strip.image, 1, 1}, strip.channel, strip.active};
    band.rows = tiles_.rows.sources_of(code_, strip.tile_rows);
    strip.source = read_band(code_, source, band);
    band.rows = tiles_.rows.targets_of(code_, strip.tile_rows);
    if (layer_.op == graph::Opcode::ConvWeightGrad) {
      fill(read_band(code_, target, band));
    } else {
      write_band(code_, target, band, fill);
    }
  };

  const auto first_band = [&](const Expr& part) {
    return code_.let("first_band", part * tasks_.bands() / tasks_.split());
  };
  const Expr first = first_band(task.part);
  code_.loop("band", first, first_band(task.part + 1), 1, [&](const Expr& band) {
    const WindowTasks::BandPlace place = tasks_.place_of(code_, band);
    const auto strips = [&](const ir::Range& columns) {
      code_.loop("strip", task.strips.count, [&](const Expr& i) {
        const Expr c = code_.let("c", (task.strips.begin + i) * tiles_.strip_channels);
        const Expr active = along_columns() ? 1 : active_channels(code_, c, layer_.channels());
        visit({place.image, i, c, active, place.tile_rows, columns});
      });
    };
    const ir::Range& all = place.tile_columns;
    if (tiles_.schedule.by_pixels == 0) return strips(all);
    code_.loop("column", all.begin, all.begin + all.count, 1,
               [&](const Expr& column) { strips({column, 1, 1}); });
  });
}

void WindowLoops::each_tile(const Strip& strip,
                            const std::function<void(const WindowTile&)>& body) const {
  code_.loop("i", strip.tile_rows.count, [&](const Expr& i) {
    const Expr row = code_.let("h", strip.tile_rows.begin + i);
    const auto visit = [&](const Expr& column) {
      const WindowTile tile{strip, row, column};
      if ((tiles_.schedule.prefetch & kPrefetchSource) != 0) {
        prefetch(tile, layer_.source, tiles_.rows.step(), tiles_.columns.step());
      }
      if ((tiles_.schedule.prefetch & kPrefetchTarget) != 0) {
        prefetch(tile, layer_.target, tiles_.rows.size(), tiles_.columns.size());
      }
      code_.when(
          ir::both(tiles_.rows.is_whole(row), tiles_.columns.is_whole(column)),
          [&] { body({strip, row, column, true}); }, [&] { body(tile); });
    };
    const std::int64_t count = tiles_.columns.tiles();
    if (!along_columns()) {
      code_.loop("w", strip.tile_columns.count,
                 [&](const Expr& w) { visit(strip.tile_columns.begin + w); });
      return;
    }
    const auto [begin, end] = tiles_.interior();
    for (std::int64_t w = 0; w < begin; w += code_.lanes()) visit(w);
    if (begin < count) code_.loop("w", begin, end, code_.lanes(), visit);
    for (std::int64_t w = end; w < count; w += code_.lanes()) visit(w);
  });
}

/// Each tile prefetches as much data as it consumes. Memory is about twice as fast when it is read
/// in address order, which is rarely the order of the tiles, so prefetch in address order if
/// possible.
void WindowLoops::prefetch(const WindowTile& tile, const Buffer& buffer, std::int64_t rows,
                           std::int64_t columns) const {
  constexpr std::int64_t kMaxVectors = 32;
  constexpr std::int64_t kFloatsAhead = 1024;
  const std::int64_t vectors = rows * columns;
  if (vectors == 0 || vectors > kMaxVectors) return;
  const Strip& strip = tile.strip;
  const std::vector<Expr> strides = buffer.strides();
  const std::int64_t lanes = code_.lanes();
  const Expr image = code_.argument(buffer.id) + strip.image * strides[0];
  const Expr plane = image + strip.channel * strides[1];
  const auto prefetch_rows = [&](const Expr& first, const Expr& ahead, const Expr& row_stride,
                                 const Expr& column_stride) {
    const Expr corner = code_.let("ahead", first + ir::max(ahead, kFloatsAhead));
    const std::int64_t apart = column_stride.is(lanes) ? kLineFloats / lanes : 1;
    for (std::int64_t i = 0; i < vectors; i += apart) {
      code_.prefetch(corner + i / columns * row_stride + i % columns * column_stride);
    }
  };
  const auto prefetch_in_order = [&](const Expr& first, const Expr& tile_row, const Expr& ahead) {
    const Expr done = tile_row * strip.tile_columns.count + tile.column - strip.tile_columns.begin;
    prefetch_rows(first + done * (vectors * lanes), ahead, columns * lanes, lanes);
  };
  const Expr corner = plane + tile.row * (rows * strides[2]) + tile.column * (columns * strides[3]);
  if (along_columns()) {
    prefetch_rows(corner, (rows + 1) * strides[2], strides[2], lanes);
  } else if (tiles_.schedule.by_pixels != 0) {
    // The hardware prefetches these streams into L2, but a store that misses L1 delays the later
    // ones. A tile's last channels are followed by the next tile's first.
    constexpr std::int64_t kChannelsAhead = 3 * kLineFloats;
    const Expr tiles_ahead = (strip.channel + kChannelsAhead) / layer_.channels();
    const Expr ahead =
        code_.let("ahead", corner + kChannelsAhead + tiles_ahead * ((columns - 1) * strides[3]));
    for (std::int64_t i = 0; i < vectors; ++i) {
      code_.prefetch(ahead + i / columns * strides[2] + i % columns * strides[3], ir::Cache::L1);
    }
  } else if (!channels_contiguous(buffer.type)) {
    // Prefetch the next strip's planes.
    if (tiles_.bands_per_image == 1) prefetch_in_order(plane, tile.row, lanes * strides[1]);
  } else if (tasks_.segmented()) {
    // Prefetch this strip's share of the next segment.
    const Expr next = strip.tile_columns.begin + strip.tile_columns.count;
    prefetch_in_order(image + next * (columns * strides[3]), strip.number, 0);
  } else if (tiles_.blocks() == 1) {
    // Prefetch this strip's share of the next band.
    const ir::Range& band = strip.tile_rows;
    prefetch_in_order(image + band.begin * (rows * strides[2]),
                      strip.number * band.max_count + (tile.row - band.begin),
                      (band.max_count * rows + 1) * strides[2]);
  } else {
    prefetch_rows(corner, (rows + 1) * strides[2], strides[2], strides[3]);
  }
}

void WindowLoops::each_group(const std::function<void(const Tap&)>& body) const {
  tiles_.rows.each_group(code_, [&](const Expr& row) {
    tiles_.columns.each_group(code_, [&](const Expr& column) { body({row, column}); });
  });
}

void WindowLoops::each_input(const WindowTile& tile, const SourceBody& body) const {
  each_group([&](const Tap& first) { each_input(tile, first, body); });
}

void WindowLoops::each_input(const WindowTile& tile, const Tap& first,
                             const SourceBody& body) const {
  const Expr corner =
      code_.let("corner", tile.strip.source.at(tile.strip.image, tile.row * tiles_.rows.step(),
                                               tile.column * tiles_.columns.step()));
  tiles_.rows.each_source(code_, tile.row, tile.whole, first.row, [&](const SourceRead& row) {
    code_.when(row.present, [&] {
      read_row(tile, corner + row.offset * tile.strip.source.row_stride, row, first, body);
    });
  });
}

void WindowLoops::read_row(const WindowTile& tile, const Expr& start, const SourceRead& row,
                           const Tap& first, const SourceBody& body) const {
  const auto visit = [&](const SourceRead& column) {
    code_.when(column.present, [&] {
      const Expr pointer = start + column.offset * tile.strip.source.column_stride;
      SourceVector input =
          along_columns() ? load_columns(tile, pointer, column.offset->integer)
                          : SourceVector{code_.let("x", code_.load(pointer, tile.strip.active)), 1};
      input.row = tile.row * tiles_.rows.step() + row.offset;
      input.column = tile.column * tiles_.columns.step() + column.offset;
      for (const TapUse& down : row.uses) {
        for (const TapUse& across : column.uses) {
          input.uses.push_back({down.target * tiles_.columns.size() + across.target,
                                {first.row + down.tap, first.column + across.tap},
                                {down.tap, across.tap}});
        }
      }
      body(input);
    });
  };
  if (along_columns()) {
    std::ranges::for_each(tiles_.columns.reads(), visit);
  } else {
    tiles_.columns.each_source(code_, tile.column, tile.whole, first.column, visit);
  }
}

SourceVector WindowLoops::load_columns(const WindowTile& tile, const Expr& pointer,
                                       std::int64_t offset) const {
  const std::int64_t lanes = code_.lanes();
  const std::int64_t step = tiles_.columns.step();
  // The range of floats to read, counted from `pointer`. If the column is not a constant, the tile
  // is in the interior, and reads them all.
  std::int64_t first = 0;
  std::int64_t end = step * lanes;
  if (const std::optional<std::int64_t> column = tile.column.constant()) {
    const std::int64_t position = *column * step + offset;
    first = std::max<std::int64_t>(-position, 0);
    end = std::min(tiles_.columns.sources() - position, (tiles_.columns.tiles() - *column) * step);
  }
  SourceVector input{code_.load_lanes(pointer, first, end), 1};
  if (step == 2) {
    const Expr high = code_.load_lanes(pointer + lanes, first - lanes, end - lanes);
    input.value = code_.shuffle(input.value, high, [](std::int64_t lane) { return 2 * lane; });
  }
  input.value = code_.let("x", input.value);
  const auto lane_of = [&](std::int64_t index) { return code_.splat(ir::ceil_div(index, step)); };
  if (first > 0) input.live = ir::less_equal(lane_of(first), code_.iota());
  if (tile.column.constant() &&
      ir::ceil_div(end, step) < std::min(lanes, tiles_.columns.tiles() - tile.column->integer)) {
    input.live = ir::both(input.live, ir::less(code_.iota(), lane_of(end)));
  }
  return input;
}

std::vector<Expr> WindowLoops::variables(const std::string& name, double value) const {
  std::vector<Expr> all(static_cast<std::size_t>(tiles_.size()));
  for (Expr& one : all) one = code_.var(name, code_.splat(ir::real(value)));
  return all;
}

std::vector<TargetVector> WindowLoops::outputs(const WindowTile& tile) const {
  const Pixels& pixels = tile.strip.target;
  const Expr top = tile.row * tiles_.rows.size();
  const Expr left = tile.column * tiles_.columns.size();
  const Expr corner = code_.let("corner", pixels.at(tile.strip.image, top, left));
  std::vector<TargetVector> all;
  for (std::int64_t i = 0; i < tiles_.size(); ++i) {
    const std::int64_t down = i / tiles_.columns.size();
    const std::int64_t across = i % tiles_.columns.size() * (along_columns() ? code_.lanes() : 1);
    Expr active = along_columns() ? code_.lanes() : tile.strip.active;
    if (along_columns() && left.constant()) {
      active = ir::min(tiles_.columns.targets() - left - across, active);
    }
    all.push_back({all.size(), top + down, left + across, active,
                   corner + down * pixels.row_stride + across * pixels.column_stride});
  }
  return all;
}

void WindowLoops::each_output(const WindowTile& tile,
                              const std::function<void(const TargetVector&)>& body) const {
  for (const TargetVector& output : outputs(tile)) {
    const auto i = static_cast<std::int64_t>(output.target);
    Expr in_row = tiles_.columns.has_target(tile.column, tile.whole, i % tiles_.columns.size());
    if (along_columns()) in_row = ir::less(0, output.active);
    code_.when(
        ir::both(tiles_.rows.has_target(tile.row, tile.whole, i / tiles_.columns.size()), in_row),
        [&] { body(output); });
  }
}

void WindowLoops::store(const WindowTile& tile, std::vector<Expr> values) const {
  // A gradient of stride 2 has its even and odd columns in separate vectors, so interleave them.
  if (along_columns() && tiles_.columns.size() == 2) {
    const std::vector<Expr> apart = values;
    const std::int64_t lanes = code_.lanes();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::int64_t first = i % 2 == 0 ? 0 : lanes / 2;
      values[i] = code_.shuffle(apart[i / 2 * 2], apart[i / 2 * 2 + 1], [&](std::int64_t lane) {
        return first + lane / 2 + lane % 2 * lanes;
      });
    }
  }
  each_output(tile, [&](const TargetVector& output) {
    const std::array position{tile.strip.image, tile.strip.channel, output.row, output.column};
    code_.store(
        output.pointer,
        layer_.epilogue.apply(code_, values[output.target], position, lane_axis(), output.active),
        output.active);
  });
}

}  // namespace aoe::compiler::cpu::window
