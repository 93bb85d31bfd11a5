// The family for pooling and depthwise convolution of bytes.
//
// A task takes a band of rows and a block of channels. It converts each row of the image once, to
// padded floats in a ring buffer, and slides the window over those. The sums are short enough to
// be exact in float32.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/integer/image_axis.h"
#include "compiler/cpu/integer/result_writer.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/row_blocks.h"

namespace aoe::compiler::cpu {
namespace integer {
namespace {

using ir::Expr;

struct WindowSchedule {
  std::int64_t columns = 1;  ///< The pixels of a register tile.
  std::int64_t vectors = 1;  ///< A task's channels.
  std::int64_t bands = 1;    ///< The number of bands in an image.
};

constexpr KnobFields<WindowSchedule, 3> kWindowFields{
    {&WindowSchedule::columns, &WindowSchedule::vectors, &WindowSchedule::bands}};

struct ByteWindow {
  explicit ByteWindow(const graph::Subgraph& subgraph, const target::Chip& chip)
      : node(*graph::heavy_node(subgraph)),
        image(subgraph.type(node.inputs[0])),
        images(axis_extent(subgraph, subgraph.outputs[0], 0)),
        strides(strides_of(subgraph, node.inputs[0])),
        rows(subgraph, node, 0),
        columns(subgraph, node, 1),
        writer(subgraph, chip) {}

  [[nodiscard]] bool convolves() const { return node.op == graph::Opcode::IntegerConv; }
  [[nodiscard]] std::int64_t channels() const { return image.shape[1]; }
  [[nodiscard]] std::int64_t taps() const { return rows.taps * columns.taps; }
  [[nodiscard]] std::int64_t ring_rows() const { return rows.reach() + 1; }

  graph::Node node;
  graph::TensorType image;
  Expr images;
  std::vector<Expr> strides;
  ImageAxis rows;
  ImageAxis columns;
  ResultWriter writer;
};

/// Emits the work of a task whose block has `channels` channels.
class WindowTask {
 public:
  struct Block {
    Expr image;
    Expr first_channel;
    std::int64_t channels = 0;
    Expr filter;  ///< As floats, [vector][tap][lane], from the block's first vector on.
    Expr ring;
    Expr sums;  ///< One row of results.
  };

  WindowTask(ir::Builder& code, const ByteWindow& layer, Block block, std::int64_t tile,
             bool holds_filter)
      : code_(code),
        layer_(layer),
        block_(std::move(block)),
        tile_(tile),
        holds_filter_(holds_filter) {}

  void run(const Expr& first_row, const Expr& end_row) const {
    const std::int64_t kept = std::max<std::int64_t>(layer_.ring_rows() - layer_.rows.stride, 0);
    code_.loop("h", first_row, end_row, 1, [&](const Expr& h) {
      const Expr top = code_.let("top", h * layer_.rows.stride);
      code_.loop("y", top + ir::select(ir::equal(h, first_row), 0, kept), top + layer_.ring_rows(),
                 1, [&](const Expr& y) { code_.outlined("convert_row", [&] { convert_row(y); }); });
      code_.outlined("slide", [&] {
        code_.loop("c", 0, pitch(), code_.lanes(), [&](const Expr& c) { slide(top, c); });
      });
      write_row(h);
    });
  }

 private:
  /// The floats of one pixel in the ring and in the sums.
  [[nodiscard]] std::int64_t pitch() const { return ir::round_up(block_.channels, code_.lanes()); }
  [[nodiscard]] bool takes_maximum() const { return layer_.node.op == graph::Opcode::MaxPool; }
  [[nodiscard]] double neutral() const {
    return takes_maximum() ? -std::numeric_limits<double>::infinity() : 0;
  }
  /// `y` counts from the top of the padding.
  [[nodiscard]] Expr ring_row(const Expr& y) const {
    return code_.let(
        "line", block_.ring + y % layer_.ring_rows() * (layer_.columns.padded_count() * pitch()));
  }

  void convert_row(const Expr& y) const {
    const std::vector<Expr>& strides = layer_.strides;
    const Expr to = ring_row(y);
    const Expr row = y - layer_.rows.pad;
    const Expr width = code_.derived("width", layer_.columns.padded_count());
    const Expr begin = layer_.columns.first_pixel();
    const Expr end = code_.derived("end", layer_.columns.end_pixel());
    const auto pad = [&](const Expr& from, const Expr& until) {
      if (!(until - from).is(0))
        emit_fill(code_, to + from * pitch(), (until - from) * pitch(), neutral());
    };
    const auto convert = [&] {
      pad(0, begin);
      pad(end, width);
      const Expr from =
          code_.let("from", code_.argument(layer_.node.inputs[0]) + block_.image * strides[0] +
                                block_.first_channel * strides[1] + row * strides[2]);
      const Expr zero =
          layer_.convolves()
              ? code_.let("zero", code_.load(code_.argument(layer_.node.inputs[2]), 1, 0))
              : Expr{0};
      code_.loop("x", end - begin, [&](const Expr& x) {
        const Expr source = code_.let("source", from + x * strides[3]);
        const Expr target = code_.let("target", to + (x + begin) * pitch());
        for (std::int64_t c = 0; c < block_.channels; c += code_.lanes()) {
          const std::int64_t active = std::min(block_.channels - c, code_.lanes());
          code_.store(target + c, code_.load(source + c * strides[1], active, strides[1]) - zero);
        }
      });
    };
    code_.when(ir::inside(row, layer_.rows.pixel_count), convert, [&] { pad(0, width); });
  }

  /// Computes one row of results for the vector of channels that starts at `c`.
  void slide(const Expr& top, const Expr& c) const {
    const Expr filter = code_.let("taps", block_.filter + c * layer_.taps());
    std::vector<Expr> held;
    for (std::int64_t i = 0; holds_filter_ && i < layer_.taps(); ++i)
      held.push_back(code_.let("weight", code_.load(filter + i * code_.lanes())));
    const auto weight = [&](const Expr& tap) {
      if (holds_filter_) return held[tap->integer];
      return code_.let("weight", code_.load(filter + tap * code_.lanes()));
    };
    const bool unrolls_rows = holds_filter_ || layer_.taps() <= kUnrolledTaps;
    std::vector<Expr> lines;
    for (std::int64_t r = 0; unrolls_rows && r < layer_.rows.taps; ++r)
      lines.push_back(ring_row(top + r * layer_.rows.dilation));

    const Expr& windows = layer_.columns.window_count;
    for_tiles(code_, "tile", windows, possible_counts(windows, tile_), tile_,
              [&](const Expr& tile, std::int64_t count) {
                std::vector<Expr> sums(count);
                for (Expr& sum : sums) sum = code_.var("sum", code_.splat(ir::real(neutral())));
                const Expr corner =
                    code_.let("corner", tile * (tile_ * layer_.columns.stride * pitch()) + c);
                const auto add_row = [&](const Expr& line, const Expr& r) {
                  add_taps(sums, line + corner,
                           [&](const Expr& s) { return weight(r * layer_.columns.taps + s); });
                };
                for (std::int64_t r = 0; r < std::ssize(lines); ++r) add_row(lines[r], r);
                if (!unrolls_rows) {
                  code_.loop("r", layer_.rows.taps, [&](const Expr& r) {
                    add_row(ring_row(top + r * layer_.rows.dilation), r);
                  });
                }
                const Expr to = code_.let("to", block_.sums + tile * (tile_ * pitch()) + c);
                for (std::int64_t i = 0; i < count; ++i) code_.store(to + i * pitch(), sums[i]);
              });
  }

  /// Adds one row of taps to a tile's sums. Neighbouring windows share their loads.
  void add_taps(const std::vector<Expr>& sums, const Expr& corner,
                const std::function<Expr(const Expr&)>& weight) const {
    const ImageAxis& axis = layer_.columns;
    const std::int64_t group = holds_filter_ || axis.taps <= kUnrolledTaps ? axis.taps : 1;
    code_.loop("s", axis.taps / group, [&](const Expr& first_tap) {
      std::vector<Expr> weights(group);
      std::map<std::int64_t, std::vector<std::pair<std::size_t, std::int64_t>>> uses;
      for (std::int64_t s = 0; s < group; ++s) {
        if (layer_.convolves()) weights[s] = weight(first_tap + s);
        for (std::int64_t i = 0; i < std::ssize(sums); ++i)
          uses[i * axis.stride + s * axis.dilation].emplace_back(i, s);
      }
      const Expr from = code_.let("from", corner + first_tap * (axis.dilation * pitch()));
      for (const auto& [pixel, pairs] : uses) {
        const Expr x = code_.let("x", code_.load(from + pixel * pitch()));
        for (const auto& [i, s] : pairs) {
          code_.assign(sums[i], takes_maximum()
                                    ? ir::lanewise(ir::Op::MaxOrSecond, sums[i], x)
                                    : sums[i] + (layer_.convolves() ? x * weights[s] : x));
        }
      }
    });
  }

  void write_row(const Expr& h) const {
    const Expr& windows = layer_.columns.window_count;
    const ir::Range pixels{(block_.image * layer_.rows.window_count + h) * windows, windows};
    layer_.writer.write(
        code_, pixels, block_.first_channel, block_.channels, [&](const ResultVector& at) {
          Expr sum = code_.load(block_.sums + at.block_row * pitch() + at.block_column);
          if (layer_.node.op != graph::Opcode::AvgPool) return sum;
          return sum / ir::cast(ir::kFloat32, layer_.rows.counted_taps(h, layer_.rows.pixel_count) *
                                                  layer_.columns.counted_taps(
                                                      at.block_row, layer_.columns.pixel_count));
        });
  }

  static constexpr std::int64_t kUnrolledTaps = 9;

  ir::Builder& code_;
  const ByteWindow& layer_;
  Block block_;
  std::int64_t tile_;
  bool holds_filter_;
};

class ByteWindowFamily final : public CpuFamily {
 public:
  ByteWindowFamily(const graph::Subgraph& subgraph, Target target)
      : subgraph_(subgraph), target_(std::move(target)), layer_(subgraph, target_.chip) {
    if (layer_.convolves()) return;
    layer_.rows.require_no_empty_window();
    layer_.columns.require_no_empty_window();
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    constexpr std::int64_t kMaxColumns = 8;
    constexpr std::int64_t kMaxVectors = 24;
    const std::int64_t columns = layer_.columns.window_count.constant().value_or(kMaxColumns);
    return {{"columns", consecutive_values(1, std::min(columns, kMaxColumns))},
            {"vectors", consecutive_values(1, std::min(all_vectors(), kMaxVectors))},
            {"bands", geometric_values(
                          1, std::min<std::int64_t>(layer_.rows.windows, 16 * target_.threads))}};
  }

  [[nodiscard]] std::vector<search::Tiling> starts() const override {
    const std::vector<search::Knob> all = knobs();
    WindowSchedule best;
    for (const std::int64_t vectors : all[1].values) {
      for (const std::int64_t bands : all[2].values) {
        const WindowSchedule other{1, vectors, bands};
        if (relative_time(other) < relative_time(best)) best = other;
      }
    }
    best.columns = target_.chip.vector_registers() > 16 ? 7 : 4;
    return {kWindowFields.pack(best)};
  }

  [[nodiscard]] std::vector<double> features(const search::Tiling& tiling) const override {
    const WindowSchedule schedule = kWindowFields.unpack(tiling);
    return {std::log(relative_time(schedule)), std::log(l1_share(schedule)),
            std::log(to_double(tasks(schedule))), holds_filter(schedule) ? 1.0 : 0.0};
  }

  void emit(ir::Builder& code, const search::Tiling& tiling) const override {
    const WindowSchedule schedule = kWindowFields.unpack(tiling);
    const Expr filter = layer_.convolves() ? pack_filter(code) : Expr{0};
    const std::int64_t size = schedule.vectors * code.lanes();
    // A batch that is smaller than the typical one must still occupy the threads.
    const Expr least = layer_.images.constant() ? 1 : block_count(target_.threads, layer_.images);
    const Expr band_count =
        code.derived("bands", ir::min(ir::max(schedule.bands, least), layer_.rows.window_count));
    code.stage("window", layer_.images * band_count * blocks(schedule), [&](const Expr& task) {
      const std::vector<Expr> at = open_unflatten(
          code, task, std::vector<Expr>{layer_.images, band_count, blocks(schedule)});
      const auto band_start = [&](const Expr& band) {
        return code.let("row", band * layer_.rows.window_count / band_count);
      };
      const Expr first_row = band_start(at[1]);
      const Expr end_row = band_start(at[1] + 1);
      const Expr channel = code.let("channel", at[2] * size);
      WindowTask::Block block{
          at[0],
          channel,
          size,
          filter + channel * layer_.taps(),
          code.local("ring", layer_.ring_rows() * layer_.columns.padded_count() * size),
          code.local("sums", layer_.columns.window_count * size)};
      const auto run = [&](std::int64_t channels) {
        block.channels = channels;
        WindowTask{code, layer_, block, schedule.columns, holds_filter(schedule)}.run(first_row,
                                                                                      end_row);
      };
      const std::int64_t rest = layer_.channels() % size;
      code.when(
          rest == 0 ? Expr{1} : ir::less(at[2], layer_.channels() / size), [&] { run(size); },
          [&] { run(rest); });
    });
  }

 private:
  [[nodiscard]] std::int64_t all_vectors() const {
    return ir::ceil_div(layer_.channels(), target_.chip.lanes());
  }
  [[nodiscard]] std::int64_t blocks(const WindowSchedule& schedule) const {
    return ir::ceil_div(all_vectors(), schedule.vectors);
  }
  [[nodiscard]] std::int64_t bands(const WindowSchedule& schedule) const {
    return std::min(schedule.bands, layer_.rows.windows);
  }
  [[nodiscard]] std::int64_t tasks(const WindowSchedule& schedule) const {
    return layer_.image.shape[0] * bands(schedule) * blocks(schedule);
  }
  [[nodiscard]] bool holds_filter(const WindowSchedule& schedule) const {
    return layer_.convolves() && layer_.taps() + schedule.columns < target_.chip.vector_registers();
  }
  [[nodiscard]] double l1_share(const WindowSchedule& schedule) const {
    const std::int64_t pixels =
        layer_.ring_rows() * layer_.columns.padded_pixels() + layer_.columns.windows;
    return to_double(pixels * schedule.vectors * target_.chip.vector_bits() / 8) /
           to_double(target_.chip.l1_bytes);
  }

  /// A rough estimate, which counts the rows that bands convert twice, partly filled stores, the
  /// overflow of L1, and idle threads.
  [[nodiscard]] double relative_time(const WindowSchedule& schedule) const {
    const double repeated =
        to_double(bands(schedule) * layer_.rows.reach()) / to_double(layer_.rows.pixels);
    const double stores =
        to_double(blocks(schedule) * ir::round_up(schedule.vectors, 4)) / to_double(all_vectors());
    const double row_vectors = to_double(layer_.columns.windows * schedule.vectors);
    // Neighbouring layers usually give each thread its own rows.
    const bool moves_rows = layer_.image.shape[0] * bands(schedule) < target_.threads;
    const double work = (moves_rows ? 1.25 : 1) + 0.2 * repeated + 0.3 * stores + 8 / row_vectors +
                        0.1 * std::min(std::max(l1_share(schedule) - 0.75, 0.0), 2.0);
    return work / load_balance(tasks(schedule), target_.threads) *
           (1 + 0.1 * target_.threads / to_double(tasks(schedule)));
  }

  /// Adds a stage that converts the filter to floats, less its zero points.
  Expr pack_filter(ir::Builder& code) const {
    const std::vector<graph::ValueId>& inputs = layer_.node.inputs;
    const auto is_constant = [&](std::size_t i) {
      return i >= inputs.size() || subgraph_.values[inputs[i]].role == graph::Role::Constant;
    };
    const bool constant = is_constant(1) && is_constant(3);
    const std::int64_t lanes = code.lanes();
    const std::int64_t floats = all_vectors() * layer_.taps() * lanes;
    Expr packed = constant ? code.prepared("filter", floats) : code.shared("filter", floats);
    const graph::Dims& strides = subgraph_.type(inputs[1]).strides;
    const auto pack = [&](const Expr& /*task*/) {
      code.vector_loop("c", layer_.channels(), [&](const Expr& c, const Expr& active) {
        const Expr zero =
            inputs.size() > 3 ? layer_.writer.load(code, inputs[3], {0, 0, 0, c, active}) : Expr{0};
        code.loop("tap", layer_.taps(), [&](const Expr& tap) {
          const std::array position{c, Expr{0}, tap / layer_.columns.taps,
                                    tap % layer_.columns.taps};
          const Expr from = code.argument(inputs[1]) + offset_of(position, strides);
          code.store(packed + c * layer_.taps() + tap * lanes,
                     code.load(from, active, strides[0]) - zero);
        });
      });
    };
    code.stage("pack_filter", 1, pack, constant);
    return packed;
  }

  graph::Subgraph subgraph_;
  Target target_;
  ByteWindow layer_;
};

}  // namespace
}  // namespace integer

FamilyPointer make_integer_window(const graph::Subgraph& subgraph, const Target& target) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  if (node.op == graph::Opcode::IntegerConv) {
    constexpr std::int64_t kMaxExactTaps = (1 << 24) / (255 * 255);
    const graph::Dims& filter = subgraph.type(node.inputs[1]).shape;
    if (analysis::depthwise_multiplier(subgraph, node) != 1 ||
        filter[2] * filter[3] > kMaxExactTaps)
      return nullptr;
  }
  return std::make_unique<integer::ByteWindowFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
