#include "frontend/decompositions/window.h"

#include <algorithm>

namespace aoe::frontend {
namespace {

using graph::Dims;

Dims field_of(const std::vector<WindowAxis>& axes, std::int64_t WindowAxis::* field) {
  Dims values(axes.size());
  std::ranges::transform(axes, values.begin(), field);
  return values;
}

graph::Attributes window_attributes(const std::vector<WindowAxis>& axes) {
  return {{"stride", field_of(axes, &WindowAxis::stride)},
          {"dilation", field_of(axes, &WindowAxis::dilation)},
          {"pad", field_of(axes, &WindowAxis::before)}};
}

}  // namespace

std::int64_t WindowAxis::count_windows(bool ceil_mode) const {
  const std::int64_t room = before + input + after - span() + (ceil_mode ? stride - 1 : 0);
  if (room < 0) return 0;
  const std::int64_t last = room / stride;
  // The last window must begin inside the input or its leading padding.
  return ceil_mode && last * stride >= input + before ? last : last + 1;
}

graph::Attributes conv_attributes(const std::vector<WindowAxis>& axes, std::int64_t groups) {
  graph::Attributes attributes = window_attributes(axes);
  attributes["groups"] = Dims{groups};
  return attributes;
}

graph::Attributes pool_attributes(const std::vector<WindowAxis>& axes,
                                  std::optional<bool> count_padding) {
  graph::Attributes attributes = window_attributes(axes);
  attributes["size"] = field_of(axes, &WindowAxis::size);
  if (count_padding) {
    Dims counted = field_of(axes, &WindowAxis::before);
    for (const WindowAxis& axis : axes) counted.push_back(axis.after);
    attributes["counted"] = *count_padding ? counted : Dims(counted.size(), 0);
  }
  return attributes;
}

}  // namespace aoe::frontend
