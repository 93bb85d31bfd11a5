#include "compiler/cpu/window/sweep.h"

#include <algorithm>
#include <array>

namespace aoe::kernels::window {

using ir::Expr;

void Sweep::stage(const std::string& name, const std::function<void(const Task&)>& body) const {
  code_.stage(name, tiles_.tasks(), [&](const Expr& task) {
    const std::vector<Expr> at =
        code_.unflatten(task, graph::Dims{tiles_.schedule.split, tiles_.blocks()}, "part");
    body({at[0], code_.block("strips", at[1], tiles_.schedule.block, tiles_.strips)});
  });
}

void Sweep::each_strip(const Task& task, const std::function<void(const Strip&)>& body) const {
  const Tensor source{code_.argument(problem_.source.id), problem_.source.type};
  const Tensor target{code_.argument(problem_.target.id), problem_.target.type};
  const auto visit = [&](Strip strip) {
    const auto fill = [&](const Pixels& pixels) {
      strip.target = pixels;
      body(strip);
    };
    if (along_columns()) {
      const auto plane = [&](const Tensor& tensor) {
        const graph::Dims& strides = tensor.type.strides;
        return Pixels{code_.let("plane", tensor.pointer + strip.channel * strides[1]), strides[0],
                      strides[2], strides[3]};
      };
      strip.source = plane(source);
      fill(plane(target));
      return;
    }
    Band band{{strip.image, 1, 1}, strip.channel, strip.active};
    band.rows = tiles_.rows.sources_of(code_, strip.tile_rows);
    strip.source = read_band(code_, source, band);
    band.rows = tiles_.rows.targets_of(code_, strip.tile_rows);
    if (problem_.op == graph::Opcode::ConvWeightGrad) {
      fill(read_band(code_, target, band));
    } else {
      write_band(code_, target, band, fill);
    }
  };

  const auto first_band = [&](const Expr& part) {
    return code_.let("first_band", part * tiles_.bands / tiles_.schedule.split);
  };
  const Expr first = first_band(task.part);
  code_.loop("band", first, first_band(task.part + 1), 1, [&](const Expr& band) {
    const std::vector<Expr> at =
        code_.unflatten(band, graph::Dims{problem_.images(), tiles_.bands_per_image}, "n");
    const ir::Range rows = code_.block("tiles", at[1], tiles_.schedule.band, tiles_.rows.tiles());
    const std::int64_t width = tiles_.schedule.by_pixels != 0 ? 1 : tiles_.columns.tiles();
    code_.loop("column", tiles_.columns.tiles() / width, [&](const Expr& column) {
      code_.loop("strip", task.strips.count, [&](const Expr& i) {
        const Expr c = code_.let("c", (task.strips.begin + i) * tiles_.strip_channels);
        const Expr active = along_columns() ? 1 : active_channels(code_, c, problem_.channels());
        visit({at[0], i, c, active, rows, {column, width, width}});
      });
    });
  });
}

void Sweep::each_tile(const Strip& strip, const std::function<void(const Tile&)>& body) const {
  code_.loop("i", strip.tile_rows.count, [&](const Expr& i) {
    const Expr row = code_.let("h", strip.tile_rows.begin + i);
    const auto visit = [&](const Expr& column) {
      const Tile tile{strip, row, column};
      if ((tiles_.schedule.prefetch & kPrefetchSource) != 0) {
        prefetch(tile, problem_.source, tiles_.rows.step(), tiles_.columns.step());
      }
      if ((tiles_.schedule.prefetch & kPrefetchTarget) != 0) {
        prefetch(tile, problem_.target, tiles_.rows.size(), tiles_.columns.size());
      }
      body(tile);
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

/// Each tile asks for as much as it consumes, of what will be needed a little later. Memory is
/// about twice as fast when it is asked for in order, which is seldom the order of the tiles.
void Sweep::prefetch(const Tile& tile, const Buffer& buffer, std::int64_t rows,
                     std::int64_t columns) const {
  constexpr std::int64_t kMostVectors = 32;
  constexpr std::int64_t kFloatsAhead = 1024;
  const std::int64_t vectors = rows * columns;
  if (vectors == 0 || vectors > kMostVectors) return;
  const Strip& strip = tile.strip;
  const graph::Dims& strides = buffer.type.strides;
  const std::int64_t lanes = code_.lanes();
  const Expr image = code_.argument(buffer.id) + strip.image * strides[0];
  const Expr plane = image + strip.channel * strides[1];
  const auto ask = [&](const Expr& first, std::int64_t ahead, std::int64_t row_stride,
                       std::int64_t column_stride) {
    const Expr corner = code_.let("ahead", first + std::max(ahead, kFloatsAhead));
    const std::int64_t apart = column_stride == lanes ? kLineFloats / lanes : 1;
    for (std::int64_t i = 0; i < vectors; i += apart) {
      code_.prefetch(corner + i / columns * row_stride + i % columns * column_stride);
    }
  };
  const auto ask_in_order = [&](const Expr& first, const Expr& tile_row, std::int64_t ahead) {
    const Expr done = tile_row * tiles_.columns.tiles() + tile.column;
    ask(first + done * (vectors * lanes), ahead, columns * lanes, lanes);
  };
  const Expr corner = plane + tile.row * (rows * strides[2]) + tile.column * (columns * strides[3]);
  if (along_columns()) {
    ask(corner, (rows + 1) * strides[2], strides[2], lanes);
  } else if (tiles_.schedule.by_pixels != 0) {
    // The hardware brings these streams as far as the L2, but a store holds up those behind it.
    // After a tile's last channels come the first of the next tile.
    constexpr std::int64_t kChannelsAhead = 3 * kLineFloats;
    const Expr tiles_ahead = (strip.channel + kChannelsAhead) / problem_.channels();
    const Expr ahead =
        code_.let("ahead", corner + kChannelsAhead + tiles_ahead * ((columns - 1) * strides[3]));
    for (std::int64_t i = 0; i < vectors; ++i) {
      code_.prefetch(ahead + i / columns * strides[2] + i % columns * strides[3], ir::Cache::L1);
    }
  } else if (!channels_contiguous(buffer.type)) {
    // The next strip's planes.
    if (tiles_.bands_per_image == 1) ask_in_order(plane, tile.row, lanes * strides[1]);
  } else if (tiles_.blocks() == 1) {
    // The next band, of which this strip asks for its share.
    const ir::Range& band = strip.tile_rows;
    ask_in_order(image + band.begin * (rows * strides[2]),
                 strip.number * band.most + (tile.row - band.begin),
                 (band.most * rows + 1) * strides[2]);
  } else {
    ask(corner, (rows + 1) * strides[2], strides[2], strides[3]);
  }
}

void Sweep::each_group(const std::function<void(const Tap&)>& body) const {
  tiles_.rows.each_group(code_, [&](const Expr& row) {
    tiles_.columns.each_group(code_, [&](const Expr& column) { body({row, column}); });
  });
}

void Sweep::each_sample(const Tile& tile, const SampleBody& body) const {
  each_group([&](const Tap& first) { each_sample(tile, first, body); });
}

void Sweep::each_sample(const Tile& tile, const Tap& first, const SampleBody& body) const {
  const Expr corner =
      code_.let("corner", tile.strip.source.at(tile.strip.image, tile.row * tiles_.rows.step(),
                                               tile.column * tiles_.columns.step()));
  tiles_.rows.each_source(code_, tile.row, first.row, [&](const Visit& row) {
    code_.when(row.present, [&] {
      sample_row(tile, corner + row.offset * tile.strip.source.row_stride, row, first, body);
    });
  });
}

void Sweep::sample_row(const Tile& tile, const Expr& start, const Visit& row, const Tap& first,
                       const SampleBody& body) const {
  const auto visit = [&](const Visit& column) {
    code_.when(column.present, [&] {
      const Expr pointer = start + column.offset * tile.strip.source.column_stride;
      Sample sample = along_columns()
                          ? load_columns(tile, pointer, column.offset->integer)
                          : Sample{code_.let("x", code_.load(pointer, tile.strip.active)), 1};
      sample.row = tile.row * tiles_.rows.step() + row.offset;
      sample.column = tile.column * tiles_.columns.step() + column.offset;
      for (const Use& down : row.uses) {
        for (const Use& across : column.uses) {
          sample.uses.push_back({down.target * tiles_.columns.size() + across.target,
                                 {first.row + down.tap, first.column + across.tap},
                                 {down.tap, across.tap}});
        }
      }
      body(sample);
    });
  };
  if (along_columns()) {
    std::ranges::for_each(tiles_.columns.visits(), visit);
  } else {
    tiles_.columns.each_source(code_, tile.column, first.column, visit);
  }
}

Sample Sweep::load_columns(const Tile& tile, const Expr& pointer, std::int64_t offset) const {
  const std::int64_t lanes = code_.lanes();
  const std::int64_t step = tiles_.columns.step();
  // The floats to read, counted from `pointer`. Only the interior's tiles are in a loop.
  std::int64_t first = 0;
  std::int64_t end = step * lanes;
  if (const std::optional<std::int64_t> column = tile.column.constant()) {
    const std::int64_t position = *column * step + offset;
    first = std::max<std::int64_t>(-position, 0);
    end = std::min(tiles_.columns.sources() - position, (tiles_.columns.tiles() - *column) * step);
  }
  Sample sample{code_.load_lanes(pointer, first, end), 1};
  if (step == 2) {
    const Expr high = code_.load_lanes(pointer + lanes, first - lanes, end - lanes);
    sample.value = code_.shuffle(sample.value, high, [](std::int64_t lane) { return 2 * lane; });
  }
  sample.value = code_.let("x", sample.value);
  const auto accuracy_class_of = [&](std::int64_t index) {
    return ir::splat(ir::ceil_div(index, step));
  };
  if (first > 0) sample.live = ir::less_equal(accuracy_class_of(first), ir::iota());
  if (tile.column.constant() &&
      ir::ceil_div(end, step) < std::min(lanes, tiles_.columns.tiles() - tile.column->integer)) {
    sample.live = ir::both(sample.live, ir::less(ir::iota(), accuracy_class_of(end)));
  }
  return sample;
}

std::vector<Expr> Sweep::variables(const std::string& name, double value) const {
  std::vector<Expr> all(static_cast<std::size_t>(tiles_.size()));
  for (Expr& one : all) one = code_.var(name, ir::splat(ir::real(value)));
  return all;
}

std::vector<Place> Sweep::places(const Tile& tile) const {
  const Pixels& pixels = tile.strip.target;
  const Expr top = tile.row * tiles_.rows.size();
  const Expr left = tile.column * tiles_.columns.size();
  const Expr corner = code_.let("corner", pixels.at(tile.strip.image, top, left));
  std::vector<Place> all;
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

void Sweep::each_place(const Tile& tile, const std::function<void(const Place&)>& body) const {
  for (const Place& place : places(tile)) {
    const auto i = static_cast<std::int64_t>(place.target);
    const Expr in_row = along_columns()
                            ? ir::less(0, place.active)
                            : tiles_.columns.has_target(tile.column, i % tiles_.columns.size());
    code_.when(ir::both(tiles_.rows.has_target(tile.row, i / tiles_.columns.size()), in_row),
               [&] { body(place); });
  }
}

void Sweep::store(const Tile& tile, std::vector<Expr> values) const {
  // A strided gradient has its even and its odd columns in vectors of their own.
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
  each_place(tile, [&](const Place& place) {
    const std::array position{tile.strip.image, tile.strip.channel, place.row, place.column};
    code_.store(
        place.pointer,
        problem_.epilogue.apply(code_, values[place.target], position, lane_axis(), place.active),
        place.active);
  });
}

}  // namespace aoe::kernels::window
