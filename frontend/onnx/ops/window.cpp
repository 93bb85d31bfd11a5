#include "frontend/onnx/ops/window.h"

#include <fmt/format.h>

#include <algorithm>

namespace aoe::onnx {
namespace {

constexpr std::int64_t kMaxWindowAttribute = std::int64_t{1} << 20;

}  // namespace

void Window::split_padding(WindowAxis& axis, std::int64_t total) const {
  const std::int64_t half = (total - (total < 0 ? 1 : 0)) / 2;
  axis.before = auto_pad == "SAME_UPPER" ? half : total - half;
  axis.after = total - axis.before;
}

Dims window_list(AttributeReader& op, std::string_view name, std::size_t count,
                 std::int64_t least) {
  Dims values = op.integers(name, Dims(count, least));
  const auto fits = [&](std::int64_t x) { return x >= least && x <= kMaxWindowAttribute; };
  require(values.size() == count && std::ranges::all_of(values, fits),
          fmt::format("its attribute {} must hold {} integer(s) from {} to {}", name, count, least,
                      kMaxWindowAttribute));
  return values;
}

Window read_window(AttributeReader& op, const Dims& image, const Dims& size) {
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

void set_outputs(Window& window, bool round_up) {
  for (WindowAxis& s : window.axes) {
    if (window.pads_automatically()) {
      const std::int64_t last = (s.input - 1) / s.stride * s.stride;
      window.split_padding(s, std::max<std::int64_t>(last + s.span() - s.input, 0));
    }
    s.output = s.count_windows(round_up && window.auto_pad == "NOTSET");
    require(s.output > 0, fmt::format("its window of {} is larger than its padded input of {}",
                                      s.span(), s.before + s.input + s.after));
  }
}

Window pooling_window(AttributeReader& op, const Dims& image) {
  Window window = read_window(op, image, op.integers("kernel_shape"));
  set_outputs(window, op.flag("ceil_mode"));
  for (const WindowAxis& s : window.axes) {
    require(std::max(s.before, s.after) < s.span(), "its pads must be smaller than its window");
    require(s.dilation <= s.input || s.size == 1, "its dilation steps over its whole input");
  }
  return window;
}

}  // namespace aoe::onnx
