#include "frontend/onnx/ops/window.h"

#include <fmt/format.h>

#include <algorithm>

namespace aoe::onnx {
namespace {

constexpr std::int64_t kMaxWindowAttribute = std::int64_t{1} << 20;

}  // namespace

void Window::share_padding(Slide& slide, std::int64_t total) const {
  const std::int64_t half = (total - (total < 0 ? 1 : 0)) / 2;
  slide.before = auto_pad == "SAME_UPPER" ? half : total - half;
  slide.after = total - slide.before;
}

Dims window_list(Op& op, Op::Name name, std::size_t count, std::int64_t least) {
  Dims values = op.integers(name, Dims(count, least));
  const auto fits = [&](std::int64_t x) { return x >= least && x <= kMaxWindowAttribute; };
  require(values.size() == count && std::ranges::all_of(values, fits),
          fmt::format("its attribute {} must hold {} integer(s) from {} to {}", name, count, least,
                      kMaxWindowAttribute));
  return values;
}

Window read_window(Op& op, const Dims& image, const Dims& size) {
  const std::size_t count = size.size();
  require(count > 0 && image.size() == count + 2,
          fmt::format("its window does not fit an input of shape {}", graph::shape_text(image)));
  require(product(image, 1) > 0, "its images are empty");
  const Dims strides = window_list(op, "strides", count, 1);
  const Dims dilations = window_list(op, "dilations", count, 1);
  const Dims pads = window_list(op, "pads", 2 * count, 0);
  Window window{{}, op.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})};
  require(window.auto_pad == "NOTSET" || std::ranges::max(pads) == 0,
          "it has both pads and auto_pad");
  for (std::size_t i = 0; i < count; ++i) {
    require(size[i] > 0 && size[i] <= kMaxWindowAttribute, "its window is empty or too large");
    window.axes.push_back(
        {image[i + 2], size[i], strides[i], dilations[i], pads[i], pads[count + i]});
  }
  return window;
}

void slide_forward(Window& window, bool round_up) {
  for (Slide& s : window.axes) {
    if (window.pads_itself()) {
      const std::int64_t last = (s.input - 1) / s.stride * s.stride;
      window.share_padding(s, std::max<std::int64_t>(last + s.reach() - s.input, 0));
    }
    const bool up = round_up && window.auto_pad == "NOTSET";
    const std::int64_t room = s.before + s.input + s.after - s.reach() + (up ? s.stride - 1 : 0);
    require(room >= 0, fmt::format("its window of {} is larger than its padded input of {}",
                                   s.reach(), s.before + s.input + s.after));
    s.output = room / s.stride + 1;
    // The last window must begin inside the input or its leading padding.
    if (up && (s.output - 1) * s.stride >= s.input + s.before) --s.output;
  }
}

graph::Attributes window_attributes(const Slide& rows, const Slide& columns) {
  return {{"stride", Dims{rows.stride, columns.stride}},
          {"dilation", Dims{rows.dilation, columns.dilation}},
          {"pad", Dims{rows.before, columns.before}}};
}

}  // namespace aoe::onnx
