// Pooling and depthwise convolution, with their gradients. Each result gathers its own terms, so
// nothing needs an atomic. Loads are clamped into the image and then masked, which leaves them free
// of branches, and lets neighbours in one thread share them.
#include <array>
#include <limits>

#include "compiler/gpu/elements.h"
#include "compiler/gpu/values.h"
#include "graph/shapes.h"

namespace aoe::kernels::gpu {
namespace {

/// A tap of a window, and the pixel that it reads. Where it is not `valid`, they are in range all
/// the same.
struct Meeting {
  Expr window;
  Expr tap;
  Expr pixel;
  Expr valid;
};

/// The rows or the columns of an image.
struct WindowAxis {
  std::int64_t pixels, taps, windows, stride, dilation, pad;
  std::int64_t counted_before = 0;
  std::int64_t counted_after = 0;

  [[nodiscard]] Meeting forward(Code& code, const Expr& window, const Expr& tap) const {
    const Expr pixel = code.let("pixel", window * stride + tap * dilation - pad);
    if (pad == 0 && (windows - 1) * stride + (taps - 1) * dilation < pixels) {
      return {window, tap, pixel, 1};
    }
    return {window, tap, ir::min(ir::max(pixel, 0), pixels - 1), ir::inside(pixel, pixels)};
  }

  /// The most windows that may read one pixel.
  [[nodiscard]] std::int64_t readers() const {
    return dilation == 1 ? ir::ceil_div(taps, stride) : taps;
  }

  [[nodiscard]] Meeting backward(Code& code, const Expr& pixel, const Expr& reader) const {
    const Expr tap = dilation == 1 ? (pixel + pad) % stride + reader * stride : reader;
    const Expr start = code.let("start", pixel + pad - tap * dilation);
    const Expr window = code.let("window", ir::max(start, 0) / stride);
    const Expr valid = ir::both(ir::both(ir::less(tap, taps), ir::less(window, windows)),
                                ir::equal(window * stride, start));
    return {ir::min(window, windows - 1), ir::min(tap, taps - 1), pixel, valid};
  }

  /// The taps of a window that count in an average.
  [[nodiscard]] Expr counted(const Expr& window) const {
    const auto taps_before = [&](std::int64_t pixel) {
      return ir::min((ir::max(Expr{pixel + pad} - window * stride, 0) + dilation - 1) / dilation,
                     taps);
    };
    return taps_before(pixels + counted_after) - taps_before(-counted_before);
  }
};

/// Both axes at once.
struct Sliding {
  struct Tap {
    Meeting row;
    Meeting column;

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

  /// From the window at the last two of `at`, to the tap that the last two digits give.
  [[nodiscard]] Tap forward(Code& code, const Position& at, const Position& digits) const {
    return {rows.forward(code, at.end()[-2], digits.end()[-2]),
            columns.forward(code, at.back(), digits.back())};
  }
  [[nodiscard]] Tap backward(Code& code, const Position& at, const Position& digits) const {
    return {rows.backward(code, at[2], digits.end()[-2]),
            columns.backward(code, at[3], digits.back())};
  }
  [[nodiscard]] Expr flat(const Tap& tap) const {
    return tap.row.pixel * columns.pixels + tap.column.pixel;
  }
  [[nodiscard]] Expr divisor(const Expr& row, const Expr& column) const {
    return as_float(ir::max(rows.counted(row) * columns.counted(column), 1));
  }

  WindowAxis rows;
  WindowAxis columns;
  std::int64_t multiplier = 1;  ///< Filters for each channel.
};

Expr operand_value(const Element& e, std::size_t index, const Position& at) {
  return e.code.let("x", Code::read(e.operand(index, at)));
}

Expr sum_of(const Element& e, const Element::Term& term) {
  return e.reduce(Reduction::Sum, graph::DType::Float32, term);
}

void max_pool_element(const Sliding& slide, const Element& e) {
  const Position& at = e.position;
  const Expr best = e.reduce(Reduction::Max, graph::DType::Float32, [&](const Position& digits) {
    const Sliding::Tap tap = slide.forward(e.code, at, digits);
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
    const Sliding::Tap tap = slide.forward(e.code, at, digits);
    const Expr x = operand_value(e, 0, tap.pixel(at[0], at[1]));
    return tap.masked(
        ir::select(ir::either(ir::equal(x, best), is_nan(x)), ranked(slide.flat(tap)), -1), -1);
  });
  e.finish(1, ir::select(ir::less(winner, 0), -1, ranked(ir::cast(ir::Type::Index, winner))));
}

void avg_pool_element(const Sliding& slide, const Element& e) {
  const Position& at = e.position;
  const Expr sum = sum_of(e, [&](const Position& digits) {
    const Sliding::Tap tap = slide.forward(e.code, at, digits);
    return tap.masked(operand_value(e, 0, tap.pixel(at[0], at[1])), ir::real(0));
  });
  e.finish(0, sum / slide.divisor(at[2], at[3]));
}

void unpool_element(const Sliding& slide, const Element& e, bool of_max) {
  const Position& at = e.position;
  e.finish(0, sum_of(e, [&](const Position& digits) {
             const Sliding::Tap tap = slide.backward(e.code, at, digits);
             const Position window = tap.window(at[0], at[1]);
             const Expr dy = operand_value(e, 0, window);
             const Expr share =
                 of_max ? ir::select(ir::equal(operand_value(e, 1, window), slide.flat(tap)), dy,
                                     ir::real(0))
                        : dy / slide.divisor(window[2], window[3]);
             return tap.masked(share, ir::real(0));
           }));
}

Expr depthwise_term(const Sliding& slide, const Element& e, graph::Opcode op,
                    const Position& digits) {
  const Position& at = e.position;
  if (op == graph::Opcode::ConvInputGrad) {
    const Sliding::Tap tap = slide.backward(e.code, at, digits);
    const Expr filter = at[1] * slide.multiplier + digits[0];
    const Expr dy = operand_value(e, 0, tap.window(at[0], filter));
    return tap.masked(dy * operand_value(e, 1, {filter, 0, tap.row.tap, tap.column.tap}),
                      ir::real(0));
  }
  if (op == graph::Opcode::Conv) {
    const Sliding::Tap tap = slide.forward(e.code, at, digits);
    const Expr x = operand_value(e, 0, tap.pixel(at[0], at[1] / slide.multiplier));
    return tap.masked(x, ir::real(0)) * operand_value(e, 1, {at[1], 0, digits[0], digits[1]});
  }
  const Sliding::Tap tap = slide.forward(e.code, digits, at);
  const Expr x = operand_value(e, 1, tap.pixel(digits[0], at[0] / slide.multiplier));
  return tap.masked(x, ir::real(0)) * operand_value(e, 0, tap.window(digits[0], at[0]));
}

Sliding sliding_of(const graph::Node& node, const graph::WindowShapes& shapes) {
  const auto axis = [&](std::size_t d) {
    WindowAxis made{shapes.image[2 + d],    shapes.filter[2 + d],     shapes.result[2 + d],
                    node.ints("stride")[d], node.ints("dilation")[d], node.ints("pad")[d]};
    if (node.attributes.contains("counted")) {
      made.counted_before = node.ints("counted")[d];
      made.counted_after = node.ints("counted")[2 + d];
    }
    return made;
  };
  return {axis(0), axis(1), shapes.result[1] / shapes.image[1]};
}

}  // namespace

GeneratorPointer make_window(const graph::Subgraph& subgraph, const Target& target) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  const auto shapes = graph::window_shapes(subgraph, node).value_or(graph::WindowShapes{});
  const Sliding slide = sliding_of(node, shapes);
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
    work.terms = {slide.multiplier, slide.rows.readers(), slide.columns.readers()};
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

}  // namespace aoe::kernels::gpu
