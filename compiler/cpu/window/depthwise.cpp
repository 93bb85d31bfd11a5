#include "compiler/cpu/window/depthwise.h"

#include <array>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/window/loops.h"

namespace aoe::compiler::cpu::window {
namespace {

using ir::Expr;

Expr filter_at(const ir::Builder& code, const WindowLayer& layer, const Expr& channel,
               const Tap& tap) {
  const std::array position{channel, Expr{0}, tap.row, tap.column};
  return code.argument(layer.filter->id) + offset_of(position, layer.filter->type.strides);
}

/// Adds a stage that packs the filter as [strip][row][column][lane]. It copies scalars, because the
/// filter is too small to justify compiling a transpose.
Expr pack_filter(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles) {
  constexpr std::int64_t kTaskFloats = 4096;
  const std::int64_t taps = layer.rows.taps * layer.columns.taps;
  const std::int64_t lanes = code.lanes();
  const std::int64_t floats = tiles.strips * taps * lanes;
  Expr packed =
      layer.constant_filter ? code.prepared("filter", floats) : code.shared("filter", floats);
  const std::int64_t size = ir::ceil_div(kTaskFloats, taps * lanes);
  const auto pack = [&](const Expr& task) {
    const ir::Range strips = code.block("strips", task, size, tiles.strips);
    code.loop("strip", strips.begin, strips.begin + strips.count, 1, [&](const Expr& strip) {
      const Expr active = active_channels(code, strip * lanes, layer.channels());
      code.loop("tap", taps, [&](const Expr& i) {
        const Expr to = code.let("to", packed + (strip * taps + i) * lanes);
        const Tap tap{i / layer.columns.taps, i % layer.columns.taps};
        const Expr from = code.let("from", filter_at(code, layer, strip * lanes, tap));
        code.loop("c", active, [&](const Expr& c) {
          code.assign(ir::element(to, c), ir::element(from, c * layer.filter->type.strides[0]));
        });
      });
    });
  };
  code.stage("pack_filter", ir::ceil_div(tiles.strips, size), pack, layer.constant_filter);
  return packed;
}

/// The taps of a group, row by row.
std::vector<Tap> taps_of(const WindowTiling& tiles, const Tap& first) {
  std::vector<Tap> taps;
  for (std::int64_t i = 0; i < tiles.group(); ++i) {
    taps.push_back(
        {first.row + i / tiles.columns.group(), first.column + i % tiles.columns.group()});
  }
  return taps;
}

/// The index of a use's tap in the result of `taps_of`.
std::size_t index_of(const WindowTiling& tiles, const SourceVector::TapUse& use) {
  const Expr index = use.tap_in_group.row * tiles.columns.group() + use.tap_in_group.column;
  return static_cast<std::size_t>(index->integer);
}

/// Each task's partial sums, as [part][row][column][channel], padded to whole vectors.
struct Partials {
  Expr pointer;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t channels;

  [[nodiscard]] Expr at(const Expr& part, const Tap& tap, const Expr& channel) const {
    return pointer + ((part * rows + tap.row) * columns + tap.column) * channels + channel;
  }
};

/// The sums for one group of taps, in registers.
class Correlation {
 public:
  Correlation(ir::Builder& code, const WindowTiling& tiles, const WindowLoops& loops, Tap first)
      : code_(code), tiles_(tiles), loops_(loops), first_(std::move(first)), sums_(tiles.group()) {
    for (Expr& sum : sums_) sum = code.var("sum", code.splat(0));
  }

  void add(const Strip& strip) const {
    loops_.each_tile(strip, [&](const WindowTile& tile) {
      std::vector<Expr> gradients;
      for (const TargetVector& output : loops_.outputs(tile)) {
        gradients.push_back(code_.let("dy", code_.load(output.pointer, output.active)));
      }
      loops_.each_input(tile, first_, [&](const SourceVector& input) {
        for (const SourceVector::TapUse& use : input.uses) {
          const Expr& sum = sums_[index_of(tiles_, use)];
          code_.assign(sum, sum + input.value * gradients[use.target]);
        }
      });
    });
  }

  void each_sum(const std::function<void(const Tap&, const Expr&)>& body) const {
    const std::vector<Tap> taps = taps_of(tiles_, first_);
    for (std::size_t i = 0; i < taps.size(); ++i) body(taps[i], sums_[i]);
  }

 private:
  ir::Builder& code_;
  const WindowTiling& tiles_;
  const WindowLoops& loops_;
  Tap first_;
  std::vector<Expr> sums_;
};

void correlate_channels(ir::Builder& code, const WindowTiling& tiles, const WindowLoops& loops,
                        const Partials& partials, const WindowTask& task) {
  code.loop("tap", partials.rows * partials.columns, [&](const Expr& tap) {
    emit_fill(code, partials.at(task.part, {0, tap}, task.strips.begin * code.lanes()),
              task.strips.count * code.lanes());
  });
  loops.each_strip(task, [&](const Strip& strip) {
    loops.each_group([&](const Tap& first) {
      const Correlation correlation{code, tiles, loops, first};
      correlation.add(strip);
      correlation.each_sum([&](const Tap& tap, const Expr& sum) {
        const Expr at = partials.at(task.part, tap, strip.channel);
        code.store(at, code.load(at) + sum);
      });
    });
  });
}

/// Summing across lanes is slow, so a channel's sums stay in registers for all of the task's bands.
void correlate_columns(ir::Builder& code, const WindowTiling& tiles, const WindowLoops& loops,
                       const Partials& partials, const WindowTask& task) {
  code.loop("c", task.strips.begin, task.strips.begin + task.strips.count, 1, [&](const Expr& c) {
    loops.each_group([&](const Tap& first) {
      const Correlation correlation{code, tiles, loops, first};
      loops.each_strip({task.part, {c, 1, 1}}, [&](const Strip& strip) { correlation.add(strip); });
      correlation.each_sum([&](const Tap& tap, const Expr& sum) {
        code.assign(ir::element(partials.at(task.part, tap, c)), ir::sum_lanes(sum));
      });
    });
  });
}

/// Adds the parts in a fixed order, so that the result does not depend on the threads.
void combine(ir::Builder& code, const WindowLayer& layer, const Partials& partials,
             std::int64_t parts) {
  constexpr std::int64_t kTaskVectors = 1024;
  const std::int64_t taps = partials.rows * partials.columns;
  const std::int64_t size =
      ir::ceil_div(kTaskVectors, taps * (parts + code.lanes())) * code.lanes();
  const graph::Dims& strides = layer.filter->type.strides;
  code.stage("combine", ir::ceil_div(partials.channels, size), [&](const Expr& task) {
    const ir::Range range = code.block("channels", task, size, partials.channels);
    code.loop("c", range.begin, range.begin + range.count, code.lanes(), [&](const Expr& c) {
      const Expr active = active_channels(code, c, layer.channels());
      code.loop("tap", taps, [&](const Expr& i) {
        const Tap tap{i / partials.columns, i % partials.columns};
        const Expr sum = code.var("sum", code.splat(0));
        code.loop("part", parts, [&](const Expr& part) {
          code.assign(sum, sum + code.load(partials.at(part, tap, c), active));
        });
        code.store(filter_at(code, layer, c, tap), sum, active, strides[0]);
      });
    });
  });
}

}  // namespace

void emit_depthwise(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
                    const Target& target) {
  const WindowLoops loops{code, layer, tiles, target};
  const Expr packed = loops.along_columns() ? Expr{} : pack_filter(code, layer, tiles);
  const auto convolve = [&](const Strip& strip) {
    const auto weight = [&](const Tap& tap) {
      if (loops.along_columns()) return code.load(filter_at(code, layer, strip.channel, tap), 1, 0);
      const Expr row = strip.channel * layer.rows.taps + tap.row * code.lanes();
      return code.load(packed + row * layer.columns.taps + tap.column * code.lanes(), strip.active);
    };
    std::vector<Expr> held;
    if (tiles.holds_filter) {
      for (const Tap& tap : taps_of(tiles, {})) held.push_back(code.let("weight", weight(tap)));
    }
    loops.each_tile(strip, [&](const WindowTile& tile) {
      const std::vector<Expr> sums = loops.variables("sum", 0);
      loops.each_input(tile, [&](const SourceVector& input) {
        for (const SourceVector::TapUse& use : input.uses) {
          const Expr factor = held.empty() ? weight(use.tap) : held[index_of(tiles, use)];
          code.assign(sums[use.target], sums[use.target] + input.value * factor);
        }
      });
      loops.store(tile, sums);
    });
  };
  loops.stage("convolve", [&](const WindowTask& task) { loops.each_strip(task, convolve); });
}

void emit_weight_gradient(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
                          const Target& target) {
  const WindowLoops loops{code, layer, tiles, target};
  const std::int64_t parts = tiles.schedule.split;
  const std::int64_t taps = layer.rows.taps * layer.columns.taps;
  const std::int64_t channels = ir::round_up(layer.channels(), code.lanes());
  const Partials partials{code.shared("partials", parts * taps * channels), layer.rows.taps,
                          layer.columns.taps, channels};
  const auto correlate = loops.along_columns() ? correlate_columns : correlate_channels;
  loops.stage("correlate",
              [&](const WindowTask& task) { correlate(code, tiles, loops, partials, task); });
  combine(code, layer, partials, parts);
}

}  // namespace aoe::compiler::cpu::window
