// The stencil family: resampling, and the pooling and depthwise convolution of volumes. Each pixel
// of the target combines a box of the source's pixels, which `axis.h` describes axis by axis.
// Vectors run along the channels, so a planar source or target is transposed. Only a resampling may
// have open sizes.
#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "compiler/cpu/band.h"
#include "compiler/cpu/copy_stages.h"
#include "compiler/cpu/epilogue.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/sizes.h"
#include "compiler/cpu/stencil/axis.h"
#include "graph/analysis/cost.h"

namespace aoe::compiler::cpu {
namespace stencil {
namespace {

using graph::Dims;
using graph::Opcode;
using ir::Expr;
using ir::Range;
using search::Tiling;

/// A line of the target is cut into segments of this many pixels, which tasks share out.
constexpr std::int64_t kSegmentPixels = 128;

struct StencilSchedule {
  std::int64_t vectors = 1;  ///< The register tile's vectors of channels.
  std::int64_t columns = 1;  ///< Its pixels, in the interior of a line.
  std::int64_t tasks = 1;
};

constexpr KnobFields<StencilSchedule, 3> kStencilFields{
    {&StencilSchedule::vectors, &StencilSchedule::columns, &StencilSchedule::tasks}};

struct StencilLayer {
  explicit StencilLayer(graph::Subgraph given)
      : subgraph(std::move(given)),
        node(*graph::heavy_node(subgraph)),
        target(subgraph.type(subgraph.outputs[0])),
        backward(node.op == Opcode::ConvInputGrad || node.op == Opcode::AvgPoolGrad ||
                 node.op == Opcode::ResampleGrad) {
    if (!with_indices()) epilogue = Epilogue{subgraph};
    if (graph::is_resampling(node)) return;
    for (std::size_t d = 0; d + 2 < target.rank(); ++d) {
      windows.push_back(analysis::window_axis(subgraph, node, d));
      if (!has_filter()) windows.back().require_no_empty_window();
    }
    // Indices are computed in floats, which must hold them exactly.
    const Dims& image = subgraph.type(node.inputs[0]).shape;
    if (with_indices() && product_of(std::span(image).subspan(2)) > std::int64_t{1} << 24U)
      throw std::invalid_argument("max_pool gives indices only in volumes of up to 2^24 elements");
  }

  [[nodiscard]] bool with_indices() const { return node.outputs.size() == 2; }
  [[nodiscard]] bool has_filter() const {
    return graph::kind_of(node) == graph::OpKind::Contraction;
  }
  [[nodiscard]] std::int64_t channels() const { return target.shape[1]; }
  [[nodiscard]] Interior interior() const {
    return windows.empty() ? Interior{} : interior_of(windows.back(), backward);
  }
  /// The images, the extents of all spatial axes but the last, and the segments of a line.
  template <typename Number>
  [[nodiscard]] static std::vector<Number> segments(std::vector<Number> extents) {
    extents.erase(extents.begin() + 1);
    extents.back() = (extents.back() + (kSegmentPixels - 1)) / kSegmentPixels;
    return extents;
  }

  graph::Subgraph subgraph;
  graph::Node node;
  graph::TensorType target;
  bool backward;
  std::vector<analysis::WindowAxis> windows;  ///< None for a resampling.
  Epilogue epilogue;
};

struct StencilBuffer {
  Expr pointer;
  std::vector<Expr> extents;
  std::vector<Expr> strides;
};

class StencilEmitter {
 public:
  StencilEmitter(ir::Builder& code, const StencilLayer& layer, const StencilSchedule& schedule)
      : code_(code),
        layer_(layer),
        schedule_(schedule),
        source_(with_adjacent_channels(layer.node.inputs[0], 1)),
        filter_(layer.has_filter() ? with_adjacent_channels(layer.node.inputs[1], 0)
                                   : StencilBuffer{}),
        target_(buffer(layer.subgraph.outputs[0])) {
    const Opcode op = layer.node.op;
    for (const analysis::WindowAxis& window : layer.windows) {
      axes_.push_back(sliding_axis(code, window, layer.backward,
                                   op == Opcode::AvgPool || op == Opcode::AvgPoolGrad));
    }
    if (!layer.windows.empty()) return;
    const StencilBuffer& input = layer.backward ? target_ : source_;
    const StencilBuffer& output = layer.backward ? source_ : target_;
    for (const graph::ResampledAxis& along : graph::resampled_axes(layer.subgraph, layer.node)) {
      const std::size_t axis = 2 + axes_.size();
      axes_.push_back(resampling_axis(code, {along, input.extents[axis], output.extents[axis]},
                                      layer.backward));
    }
  }

  void emit() {
    const std::vector<Expr> grid = StencilLayer::segments(target_.extents);
    const Split parts(code_, derived_volume(code_, grid), schedule_.tasks);
    code_.stage(layer_.node.name(), parts.count(), [&](const Expr& task) {
      if (!channels_contiguous(layer_.target))
        line_ = code_.local("line", kSegmentPixels * width());
      const Range own = parts.part(code_, "segment", task);
      code_.loop("segment", own.begin, own.begin + own.count, 1, [&](const Expr& number) {
        std::vector<Expr> position = open_unflatten(code_, number, grid);
        pixels_ = code_.block("w", position.back(), kSegmentPixels, target_.extents.back());
        position.insert(position.begin() + 1, 0);
        const std::int64_t whole = layer_.channels() / width() * width();
        const auto compute = [&](const Expr& channel, std::int64_t count) {
          position[1] = channel;
          segment(position, count);
        };
        code_.loop("c", 0, whole, width(), [&](const Expr& c) { compute(c, width()); });
        if (whole < layer_.channels()) compute(whole, layer_.channels() - whole);
      });
    });
  }

 private:
  /// The results that are computed together: `columns` pixels from `position` on.
  struct Tile {
    std::vector<Expr> position;
    std::int64_t channels;
    std::int64_t columns;
    bool interior;
    std::vector<Expr> values;  ///< By column, and then by vector.
    std::vector<Expr> indices;
  };

  /// What the taps along the axes so far add up to.
  struct Term {
    Expr source;
    Expr filter;
    Expr index = 0;  ///< The source pixel's row-major position.
    Expr divisor = 1;
    std::optional<Expr> weight;
  };

  [[nodiscard]] std::int64_t width() const { return schedule_.vectors * code_.lanes(); }

  [[nodiscard]] StencilBuffer buffer(graph::ValueId id) const {
    StencilBuffer given{code_.argument(id)};
    for (std::size_t axis = 0; axis < layer_.target.rank(); ++axis) {
      given.extents.push_back(axis_extent(layer_.subgraph, id, axis));
      given.strides.push_back(axis_stride(layer_.subgraph, id, axis));
    }
    return given;
  }

  /// With open sizes, a planar operand is read as it is.
  StencilBuffer with_adjacent_channels(graph::ValueId id, std::size_t axis) {
    StencilBuffer given = buffer(id);
    const auto& [type, role] = layer_.subgraph.values[id];
    if (type.strides[axis] <= 1 || !layer_.subgraph.open.empty()) return given;
    const bool constant = role == graph::Role::Constant;
    const Tensor copy{constant ? code_.prepared("transposed", type.elements())
                               : code_.shared("transposed", type.elements()),
                      with_innermost(type, axis)};
    relayout_stage(code_, "relayout", copy, {given.pointer, type}, Dims(type.rank()), constant);
    return {copy.pointer, given.extents, {copy.type.strides.begin(), copy.type.strides.end()}};
  }

  void segment(std::vector<Expr> position, std::int64_t channels) {
    const auto compute = [&](const Expr& column, std::int64_t columns, bool interior) {
      position.back() = column;
      tile({position, channels, columns, interior});
    };
    const Interior& interior = axes_.back().interior;
    Expr first = pixels_.begin;
    Expr inner = 0;
    if (interior.end - interior.begin >= schedule_.columns) {
      const Expr end = ir::min(pixels_.begin + pixels_.count, interior.end);
      first = code_.let("first_inner", ir::max(pixels_.begin, interior.begin));
      inner = code_.let("inner", ir::max(end - first, 0) / schedule_.columns * schedule_.columns);
      code_.loop("w", first, first + inner, schedule_.columns,
                 [&](const Expr& w) { compute(w, schedule_.columns, true); });
    }
    code_.loop("edge", pixels_.begin, pixels_.begin + pixels_.count - inner, 1, [&](const Expr& i) {
      compute(inner.is(0) ? i : code_.let("w", ir::select(ir::less(i, first), i, i + inner)), 1,
              false);
    });
    if (!line_) return;
    position.back() = pixels_.begin;
    const std::vector<Expr>& strides = target_.strides;
    emit_copy(code_, target_.pointer + offset_of(position, strides), *line_,
              {{pixels_.count, width(), strides.back()}, {channels, 1, strides[1]}});
  }

  /// Calls `body` with each vector's number in the tile, its column, its first channel within the
  /// tile, and its active lanes.
  template <typename Body>
  void each_vector(const Tile& tile, const Body& body) const {
    std::size_t number = 0;
    for (std::int64_t column = 0; column < tile.columns; ++column) {
      for (std::int64_t c = 0; c < tile.channels; c += code_.lanes())
        body(number++, column, c, std::min(tile.channels - c, code_.lanes()));
    }
  }

  void tile(Tile tile) {
    // Adding to −0 changes nothing, so a lone term keeps its sign.
    double start = layer_.node.op == Opcode::Resample ? -0.0 : 0.0;
    if (layer_.node.op == Opcode::MaxPool) start = -std::numeric_limits<double>::infinity();
    each_vector(tile, [&](auto...) {
      tile.values.push_back(code_.var("value", code_.splat(ir::real(start))));
      if (layer_.with_indices()) tile.indices.push_back(code_.var("index", code_.splat(-1)));
    });
    Term term{source_.pointer + offset_of(std::span(tile.position).first(2), source_.strides)};
    if (layer_.has_filter()) term.filter = filter_.pointer + tile.position[1] * filter_.strides[0];
    add_taps(tile, 0, term);
    each_vector(tile, [&](std::size_t v, std::int64_t column, std::int64_t c, std::int64_t active) {
      std::vector<Expr> at = tile.position;
      at[1] = at[1] + c;
      at.back() = at.back() + column;
      store(tile, v, at, c, active);
    });
  }

  void add_taps(const Tile& tile, std::size_t d, const Term& outer) {
    if (d == axes_.size()) return add_term(tile, outer);
    const bool last = d + 1 == axes_.size();
    axes_[d].each_tap(tile.position[2 + d], tile.interior && last, [&](const Tap& tap) {
      Term term = outer;
      term.source = code_.let("source", outer.source + tap.source * source_.strides[2 + d]);
      if (layer_.has_filter()) term.filter = outer.filter + tap.number * filter_.strides[2 + d];
      term.index = outer.index * source_.extents[2 + d] + tap.source;
      if (tap.weight)
        term.weight = outer.weight ? code_.let("weight", *outer.weight * *tap.weight) : *tap.weight;
      if (layer_.backward) term.divisor = outer.divisor * axes_[d].divisor(tap.source);
      add_taps(tile, d + 1, term);
    });
  }

  void add_term(const Tile& tile, const Term& term) {
    const std::int64_t step = axes_.back().interior.step;
    const std::vector<Expr>& strides = source_.strides;
    std::vector<Expr> factors;
    each_vector(tile, [&](std::size_t v, std::int64_t column, std::int64_t c, std::int64_t active) {
      const Expr at = term.source + (column * step * strides.back() + c * strides[1]);
      Expr x = code_.let("x", code_.load(at, active, strides[1]));
      if (layer_.node.op == Opcode::MaxPool)
        return take_larger(tile, v, x, term.index + column * step);
      if (layer_.has_filter()) {
        const Expr& stride = filter_.strides[0];
        if (column == 0)
          factors.push_back(
              code_.let("factor", code_.load(term.filter + c * stride, active, stride)));
        x = x * factors[v % factors.size()];
      }
      if (term.weight) x = x * code_.splat(*term.weight);
      if (!term.divisor.is(1)) x = x / code_.splat(term.divisor);
      code_.assign(tile.values[v], tile.values[v] + x);
    });
  }

  /// As PyTorch does, picks a window's last NaN, or else the first of its largest values.
  void take_larger(const Tile& tile, std::size_t v, const Expr& x, const Expr& index) {
    const Expr& best = tile.values[v];
    if (!layer_.with_indices()) return code_.assign(best, ir::max(best, x));
    const Expr& held = tile.indices[v];
    const Expr larger =
        code_.let("larger", ir::either(ir::less(best, x), ir::less(held, code_.splat(0))));
    const auto update = [&](const Expr& variable, const Expr& value) {
      code_.assign(variable,
                   ir::select(ir::equal(x, x), ir::select(larger, value, variable), value));
    };
    update(held, code_.let("here", code_.splat(index)));
    update(best, x);
  }

  void store(const Tile& tile, std::size_t v, const std::vector<Expr>& at, std::int64_t c,
             std::int64_t active) {
    const auto write = [&](graph::ValueId id, const Expr& value) {
      const StencilBuffer to = buffer(id);
      code_.store(to.pointer + offset_of(at, to.strides), value, active,
                  layer_.channels() == 1 ? 1 : to.strides[1]);
    };
    Expr divisor = 1;
    for (std::size_t d = 0; d < axes_.size() && !layer_.backward; ++d)
      divisor = divisor * axes_[d].divisor(at[2 + d]);
    const Expr value = layer_.epilogue.apply(
        code_, divisor.is(1) ? tile.values[v] : tile.values[v] / code_.splat(divisor), at, 1,
        active);
    if (layer_.with_indices()) write(layer_.node.outputs[1], tile.indices[v]);
    if (!line_) return write(layer_.subgraph.outputs[0], value);
    code_.store(*line_ + (at.back() - pixels_.begin) * width() + c, value);
  }

  ir::Builder& code_;
  const StencilLayer& layer_;
  StencilSchedule schedule_;
  StencilBuffer source_;
  StencilBuffer filter_;
  StencilBuffer target_;
  std::vector<Axis> axes_;
  Range pixels_;              ///< The segment that is being emitted.
  std::optional<Expr> line_;  ///< Holds a segment of a planar target, as [pixel][channel].
};

class StencilFamily final : public CpuFamily {
 public:
  StencilFamily(graph::Subgraph subgraph, Target target)
      : layer_(std::move(subgraph)), target_(std::move(target)) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    constexpr std::int64_t kMostVectors = 4;
    constexpr std::int64_t kMostColumns = 8;
    constexpr std::int64_t kMostTasksPerThread = 16;
    // Only a filter's taps are shared between the columns of a tile.
    const Interior interior = layer_.interior();
    const std::int64_t columns =
        layer_.has_filter() ? std::min(interior.end - interior.begin, kMostColumns) : 1;
    return {{"vectors", consecutive_values(1, std::min(vectors(), kMostVectors))},
            {"columns", consecutive_values(1, columns)},
            {"tasks",
             geometric_values(1, std::min(product_of(StencilLayer::segments(layer_.target.shape)),
                                          kMostTasksPerThread * target_.threads))}};
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    constexpr std::int64_t kLeastParallelBytes = 32768;
    const std::int64_t tasks =
        graph::buffer_bytes(layer_.subgraph) < kLeastParallelBytes ? 1 : 4 * target_.threads;
    const std::int64_t width = std::min<std::int64_t>(vectors(), registers() / 6);
    return {{width, 4, tasks}, {1, 6, tasks}, {1, 1, tasks}};
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const StencilSchedule schedule = kStencilFields.unpack(tiling);
    return schedule.vectors * (schedule.columns + 1) < registers();
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    StencilEmitter{code, layer_, kStencilFields.unpack(tiling)}.emit();
  }

 private:
  [[nodiscard]] std::int64_t vectors() const {
    return ir::ceil_div(layer_.channels(), target_.chip.lanes());
  }
  [[nodiscard]] std::int64_t registers() const { return target_.chip.vector_registers(); }

  StencilLayer layer_;
  Target target_;
};

}  // namespace
}  // namespace stencil

FamilyPointer make_stencil(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<stencil::StencilFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
