#include "compiler/cpu/stencil/axis.h"

#include <algorithm>
#include <utility>

namespace aoe::compiler::cpu::stencil {
namespace {

using analysis::WindowAxis;
using graph::ResampleMode;
using ir::Expr;

/// With a stride of 1, a gradient is a sliding window too, whose taps are in reverse order.
WindowAxis mirrored(WindowAxis window) {
  std::swap(window.pixels, window.windows);
  window.pad = window.reach() - window.pad;
  return window;
}

void each_tap_of_window(ir::Builder& code, const WindowAxis& window, const Expr& position,
                        bool interior, const TapBody& body) {
  constexpr std::int64_t kMostUnrolled = 7;
  const Expr start = code.let("start", window.start(position));
  const auto visit = [&](const Expr& tap) { body({start + tap * window.dilation, tap}); };
  if (interior && window.taps <= kMostUnrolled) {
    for (std::int64_t tap = 0; tap < window.taps; ++tap) visit(tap);
    return;
  }
  const auto taps_before = [&](std::int64_t pixel) {
    return ir::min(ir::max(pixel + window.dilation - 1 - start, 0) / window.dilation, window.taps);
  };
  const Expr first = interior || window.pad <= 0 ? Expr{0} : code.let("first", taps_before(0));
  const Expr end = interior || window.last_pixel() < window.pixels
                       ? Expr{window.taps}
                       : code.let("end", taps_before(window.pixels));
  code.loop("tap", first, end, 1, visit);
}

void each_window_over(ir::Builder& code, const WindowAxis& window, const Expr& pixel,
                      const TapBody& body) {
  const Expr at = code.let("at", pixel + window.pad);
  const Expr first =
      code.let("first", ir::max(at + (window.stride - 1 - window.reach()), 0) / window.stride);
  const Expr end = code.let("end", ir::min(at / window.stride + 1, window.windows));
  code.loop("window", first, end, 1, [&](const Expr& source) {
    const Expr offset = code.let("offset", at - source * window.stride);
    code.when(ir::equal(offset % window.dilation, 0),
              [&] { body({source, offset / window.dilation}); });
  });
}

Axis area_axis(ir::Builder& code, const Resampling& along, bool backward) {
  const auto overlapped = [](const Expr& position, const Expr& own, const Expr& other) {
    return std::pair{position * other / own, ((position + 1) * other + (own - 1)) / own};
  };
  const auto each_tap = [&code, along, backward, overlapped](const Expr& position, bool,
                                                             const TapBody& body) {
    const auto [first, end] = backward ? overlapped(position, along.inputs, along.outputs)
                                       : overlapped(position, along.outputs, along.inputs);
    code.loop("source", code.let("first", first), code.let("end", end), 1,
              [&](const Expr& source) { body({source}); });
  };
  const auto divisor = [along, overlapped](const Expr& output) {
    const auto [first, end] = overlapped(output, along.outputs, along.inputs);
    return end - first;
  };
  return {each_tap, divisor};
}

Expr step_of(const Resampling& along) {
  if (!along.typical.step_follows_sizes) return ir::real(along.typical.step);
  const std::int64_t less = along.typical.mode == ResampleMode::LinearCorners ? 1 : 0;
  return ir::cast(ir::kFloat32, along.inputs - less) /
         ir::cast(ir::kFloat32, ir::max(along.outputs - less, 1));
}

/// The distance from an output's first input to its second. An unchanged axis reads no neighbour.
Expr neighbour(const Resampling& along) {
  if (!along.typical.step_follows_sizes) return 1;
  return ir::equal(ir::equal(along.inputs, along.outputs), 0);
}

/// What `ResampledAxis::taps` computes, in scratch.
struct Tables {
  Expr inputs;  ///< For each output, its first input.
  Expr shares;  ///< For each output, the weight of its second input.
  Expr starts;  ///< For each input and one more, the first output that reads none before it.
};

Tables fill_tables(ir::Builder& code, const Resampling& along) {
  const auto integers = [&](const std::string& name, const Expr& count) {
    return ir::cast(ir::type_of(graph::DType::Int32).pointer(), code.shared(name, count));
  };
  Tables tables{integers("inputs", along.outputs), code.shared("shares", along.outputs),
                integers("starts", along.inputs + 1)};
  code.stage("locate", 1, [&](const Expr&) {
    const Expr step = code.let("step", step_of(along));
    // The product has a loop of its own, so that it is rounded before anything is subtracted.
    const bool centred = along.typical.mode == ResampleMode::NearestExact ||
                         along.typical.mode == ResampleMode::Linear;
    code.loop("output", along.outputs, [&](const Expr& output) {
      code.assign(ir::element(tables.shares, output),
                  (ir::cast(ir::kFloat32, output) + ir::real(centred ? 0.5 : 0)) * step);
    });
    const Expr known = code.var("known", 0);
    const auto start_at = [&](const Expr& output, const Expr& end) {
      code.loop("input", code.let("first", known), end, 1,
                [&](const Expr& input) { code.assign(ir::element(tables.starts, input), output); });
      code.assign(known, end);
    };
    code.loop("output", along.outputs, [&](const Expr& output) {
      Expr place = code.let("place", ir::element(tables.shares, output));
      if (along.typical.mode == ResampleMode::Linear) {
        place = code.let("place", ir::select(ir::less(place, ir::real(0.5)), ir::real(0),
                                             place - ir::real(0.5)));
      }
      const Expr input = code.let("input", ir::min(ir::cast(ir::kIndex, place), along.inputs - 1));
      const Expr share = code.let("share", place - ir::cast(ir::kFloat32, input));
      code.assign(ir::element(tables.inputs, output), input);
      code.assign(ir::element(tables.shares, output),
                  ir::select(ir::less(share, ir::real(1)), share, ir::real(1)));
      start_at(output, input + 1);
    });
    start_at(along.outputs, along.inputs + 1);
  });
  return tables;
}

void each_input_of(ir::Builder& code, const Resampling& along, const Tables& tables,
                   const Expr& output, const TapBody& body) {
  const Expr input = code.let("input", ir::element(tables.inputs, output));
  if (!along.typical.linear()) return body({input});
  const Expr share = code.let("share", ir::element(tables.shares, output));
  body({input, 0, code.let("rest", ir::real(1) - share)});
  body({code.let("input", ir::min(input + neighbour(along), along.inputs - 1)), 1, share});
}

void each_reader_of(ir::Builder& code, const Resampling& along, const Tables& tables,
                    const Expr& input, const TapBody& body) {
  const Expr own = code.let("own", ir::element(tables.starts, input));
  const Expr first =
      along.typical.linear()
          ? code.let("first", ir::element(tables.starts, ir::max(input - neighbour(along), 0)))
          : own;
  const Expr end = code.let("end", ir::element(tables.starts, input + 1));
  code.loop("output", first, end, 1, [&](const Expr& output) {
    if (!along.typical.linear()) return body({output});
    const Expr share = code.let("share", ir::element(tables.shares, output));
    // The last input is also its own neighbour.
    const Expr rest =
        ir::select(ir::less(input, along.inputs - 1), ir::real(1) - share, ir::real(1));
    body({output, 0, code.let("weight", ir::select(ir::less(output, own), share, rest))});
  });
}

}  // namespace

Interior interior_of(const WindowAxis& window, bool backward) {
  if (backward) return window.stride == 1 ? interior_of(mirrored(window), false) : Interior{};
  const std::int64_t room = window.pixels + window.pad - window.reach();
  const auto windows_before = [&](std::int64_t pixel) {
    return std::clamp<std::int64_t>(ir::ceil_div(pixel, window.stride), 0, window.windows);
  };
  const std::int64_t begin = windows_before(window.pad);
  return {begin, std::max(begin, windows_before(room)), window.stride};
}

Axis sliding_axis(ir::Builder& code, const WindowAxis& window, bool backward, bool averages) {
  Axis axis{.interior = interior_of(window, backward)};
  axis.each_tap = [&code, window, backward](const Expr& position, bool interior,
                                            const TapBody& body) {
    if (!backward) return each_tap_of_window(code, window, position, interior, body);
    if (window.stride > 1) return each_window_over(code, window, position, body);
    each_tap_of_window(code, mirrored(window), position, interior,
                       [&](const Tap& tap) { body({tap.source, window.taps - 1 - tap.number}); });
  };
  if (averages) axis.divisor = [window](const Expr& number) { return window.counted_taps(number); };
  return axis;
}

Axis resampling_axis(ir::Builder& code, const Resampling& along, bool backward) {
  if (along.inputs.constant() && along.outputs.constant() && along.typical.unchanged())
    return {[](const Expr& position, bool, const TapBody& body) { body({position}); }};
  if (along.typical.mode == ResampleMode::Area) return area_axis(code, along, backward);
  return {[&code, along, backward, tables = fill_tables(code, along)](const Expr& position, bool,
                                                                      const TapBody& body) {
    (backward ? each_reader_of : each_input_of)(code, along, tables, position, body);
  }};
}

}  // namespace aoe::compiler::cpu::stencil
