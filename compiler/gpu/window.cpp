// Pooling and depthwise convolution, with their gradients. Each result gathers its own terms, so no
// atomics are needed. Loads are clamped into the image and then masked. That avoids branches, and
// lets the adjacent results of one thread share loads.
#include <array>
#include <limits>

#include "compiler/analysis/window.h"
#include "compiler/gpu/elements.h"
#include "compiler/gpu/values.h"
#include "graph/shapes.h"

namespace aoe::compiler::gpu {
namespace {

/// A window, one of its taps, and the pixel that the tap reads. All three are in range even if the
/// read is not `valid`.
struct TapRead {
  Expr window;
  Expr tap;
  Expr pixel;
  Expr valid;
};

using analysis::WindowAxis;

/// What a window reads with one of its taps.
TapRead read_of_window(DeviceBuilder& code, const WindowAxis& axis, const Expr& window,
                       const Expr& tap) {
  const Expr pixel = code.let("pixel", window * axis.stride + tap * axis.dilation - axis.pad);
  if (axis.pad == 0 && axis.last_pixel() < axis.pixels) return {window, tap, pixel, 1};
  return {window, tap, ir::min(ir::max(pixel, 0), axis.pixels - 1), ir::inside(pixel, axis.pixels)};
}

/// The largest number of windows that may read one pixel.
std::int64_t max_readers(const WindowAxis& axis) {
  return axis.dilation == 1 ? ir::ceil_div(axis.taps, axis.stride) : axis.taps;
}

/// Read number `reader` of a pixel, out of `max_readers`.
TapRead read_of_pixel(DeviceBuilder& code, const WindowAxis& axis, const Expr& pixel,
                      const Expr& reader) {
  const Expr padded = pixel + axis.pad;
  const Expr tap = axis.dilation == 1 ? padded % axis.stride + reader * axis.stride : reader;
  const Expr start = code.let("start", padded - tap * axis.dilation);
  const Expr window = code.let("window", ir::max(start, 0) / axis.stride);
  const Expr valid = ir::both(ir::both(ir::less(tap, axis.taps), ir::less(window, axis.windows)),
                              ir::equal(window * axis.stride, start));
  return {ir::min(window, axis.windows - 1), ir::min(tap, axis.taps - 1), pixel, valid};
}

/// The number of a window's taps along one axis that count in its average.
Expr counted_taps(const WindowAxis& axis, const Expr& window) {
  const auto taps_before = [&](std::int64_t pixel) {
    const Expr distance = ir::max(Expr{pixel + axis.pad} - window * axis.stride, 0);
    return ir::min((distance + axis.dilation - 1) / axis.dilation, axis.taps);
  };
  return taps_before(axis.pixels + axis.counted_after) - taps_before(-axis.counted_before);
}

/// A window's rows and columns together.
struct Window2d {
  struct Tap {
    TapRead row;
    TapRead column;

    [[nodiscard]] Expr masked(const Expr& value, const Expr& otherwise) const {
      return ir::select(ir::both(row.valid, column.valid), value, otherwise);
    }
    [[nodiscard]] Position pixel(const Expr& n, const Expr& c) const {
      return {n, c, row.pixel, column.pixel};
    }
    [[nodiscard]] Position window(const Expr& n, const Expr& c) const {
      return {n, c, row.window, column.window};
    }
  };

  /// The read of the window at the last two indices of `at`, with the tap at the last two `digits`.
  [[nodiscard]] Tap forward(DeviceBuilder& code, const Position& at, const Position& digits) const {
    return {read_of_window(code, rows, at.end()[-2], digits.end()[-2]),
            read_of_window(code, columns, at.back(), digits.back())};
  }
  [[nodiscard]] Tap backward(DeviceBuilder& code, const Position& at,
                             const Position& digits) const {
    return {read_of_pixel(code, rows, at[2], digits.end()[-2]),
            read_of_pixel(code, columns, at[3], digits.back())};
  }
  [[nodiscard]] Expr flat(const Tap& tap) const {
    return tap.row.pixel * columns.pixels + tap.column.pixel;
  }
  [[nodiscard]] Expr divisor(const Expr& row, const Expr& column) const {
    return as_float(ir::max(counted_taps(rows, row) * counted_taps(columns, column), 1));
  }

  WindowAxis rows;
  WindowAxis columns;
  std::int64_t multiplier = 1;  ///< The filters for each input channel.
};

Expr operand_value(const Element& e, std::size_t index, const Position& at) {
  return e.code.let("x", DeviceBuilder::read(e.operand(index, at)));
}

Expr sum_of(const Element& e, const Element::Term& term) {
  return e.reduce(Reduction::Sum, graph::DType::Float32, term);
}

void max_pool_element(const Window2d& slide, const Element& e) {
  const Position& at = e.position;
  const Expr best = e.reduce(Reduction::Max, graph::DType::Float32, [&](const Position& digits) {
    const Window2d::Tap tap = slide.forward(e.code, at, digits);
    return tap.masked(operand_value(e, 0, tap.pixel(at[0], at[1])),
                      identity_of(Reduction::Max, true));
  });
  e.finish(0, best);
  if (e.subgraph.outputs.size() == 1) return;
  // As in PyTorch, the first of equal maxima wins, but the last NaN.
  const std::int64_t last = slide.rows.pixels * slide.columns.pixels - 1;
  const auto ranked = [&](const Expr& index) {
    return ir::select(is_nan(best), index, Expr{last} - index);
  };
  const Expr winner = e.reduce(Reduction::Max, graph::DType::Int64, [&](const Position& digits) {
    const Window2d::Tap tap = slide.forward(e.code, at, digits);
    const Expr x = operand_value(e, 0, tap.pixel(at[0], at[1]));
    return tap.masked(
        ir::select(ir::either(ir::equal(x, best), is_nan(x)), ranked(slide.flat(tap)), -1), -1);
  });
  e.finish(1, ir::select(ir::less(winner, 0), -1, ranked(ir::cast(ir::kIndex, winner))));
}

void avg_pool_element(const Window2d& slide, const Element& e) {
  const Position& at = e.position;
  const Expr sum = sum_of(e, [&](const Position& digits) {
    const Window2d::Tap tap = slide.forward(e.code, at, digits);
    return tap.masked(operand_value(e, 0, tap.pixel(at[0], at[1])), ir::real(0));
  });
  e.finish(0, sum / slide.divisor(at[2], at[3]));
}

void unpool_element(const Window2d& slide, const Element& e, bool of_max) {
  const Position& at = e.position;
  e.finish(0, sum_of(e, [&](const Position& digits) {
             const Window2d::Tap tap = slide.backward(e.code, at, digits);
             const Position window = tap.window(at[0], at[1]);
             const Expr dy = operand_value(e, 0, window);
             const Expr share =
                 of_max ? ir::select(ir::equal(operand_value(e, 1, window), slide.flat(tap)), dy,
                                     ir::real(0))
                        : dy / slide.divisor(window[2], window[3]);
             return tap.masked(share, ir::real(0));
           }));
}

Expr depthwise_term(const Window2d& slide, const Element& e, graph::Opcode op,
                    const Position& digits) {
  const Position& at = e.position;
  if (op == graph::Opcode::ConvInputGrad) {
    const Window2d::Tap tap = slide.backward(e.code, at, digits);
    const Expr filter = at[1] * slide.multiplier + digits[0];
    const Expr dy = operand_value(e, 0, tap.window(at[0], filter));
    return tap.masked(dy * operand_value(e, 1, {filter, 0, tap.row.tap, tap.column.tap}),
                      ir::real(0));
  }
  if (op == graph::Opcode::Conv) {
    const Window2d::Tap tap = slide.forward(e.code, at, digits);
    const Expr x = operand_value(e, 0, tap.pixel(at[0], at[1] / slide.multiplier));
    return tap.masked(x, ir::real(0)) * operand_value(e, 1, {at[1], 0, digits[0], digits[1]});
  }
  const Window2d::Tap tap = slide.forward(e.code, digits, at);
  const Expr x = operand_value(e, 1, tap.pixel(digits[0], at[0] / slide.multiplier));
  return tap.masked(x, ir::real(0)) * operand_value(e, 0, tap.window(digits[0], at[0]));
}

}  // namespace

FamilyPointer make_window(const graph::Subgraph& subgraph, const Target& target) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  const auto shapes = graph::window_shapes(subgraph, node).value_or(graph::WindowShapes{});
  const Window2d slide{analysis::window_axis(subgraph, node, 0),
                       analysis::window_axis(subgraph, node, 1),
                       shapes.result[1] / shapes.image[1]};
  const graph::Opcode op = node.op;
  const bool planar = subgraph.type(node.inputs[0]).strides[1] != 1;

  ElementWork work{subgraph.type(subgraph.outputs[0]), {slide.rows.taps, slide.columns.taps}};
  work.may_split = subgraph.outputs.size() == 1;
  if (op == graph::Opcode::ConvWeightGrad) {
    work.terms = {shapes.result[0], shapes.result[2], shapes.result[3]};
    work.terms_adjacent = planar;
    // The threads follow the image's layout, and not the filter's.
    if (!planar) work.result.strides = {1, 0, 3, 2};
  } else if (op == graph::Opcode::ConvInputGrad || op == graph::Opcode::MaxPoolGrad ||
             op == graph::Opcode::AvgPoolGrad) {
    work.terms = {slide.multiplier, max_readers(slide.rows), max_readers(slide.columns)};
  } else {
    work.terms_adjacent = planar && slide.columns.windows == 1;
  }
  if (op != graph::Opcode::ConvWeightGrad) work.reuse_axis = planar ? 2 : 3;
  work.body = [slide, op](const Element& e) {
    if (op == graph::Opcode::MaxPool) {
      max_pool_element(slide, e);
    } else if (op == graph::Opcode::AvgPool) {
      avg_pool_element(slide, e);
    } else if (op == graph::Opcode::MaxPoolGrad || op == graph::Opcode::AvgPoolGrad) {
      unpool_element(slide, e, op == graph::Opcode::MaxPoolGrad);
    } else {
      e.finish(0, sum_of(e, [&](const Position& digits) {
                 return depthwise_term(slide, e, op, digits);
               }));
    }
  };
  return make_elements(subgraph, target, std::move(work));
}

}  // namespace aoe::compiler::gpu
