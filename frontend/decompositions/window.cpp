#include "frontend/decompositions/window.h"

namespace aoe::frontend {
namespace {

using graph::Dims;

graph::Attributes window_attributes(const WindowAxis& rows, const WindowAxis& columns) {
  return {{"stride", Dims{rows.stride, columns.stride}},
          {"dilation", Dims{rows.dilation, columns.dilation}},
          {"pad", Dims{rows.before, columns.before}}};
}

}  // namespace

std::int64_t WindowAxis::count_windows(bool ceil_mode) const {
  const std::int64_t room = before + input + after - span() + (ceil_mode ? stride - 1 : 0);
  if (room < 0) return 0;
  const std::int64_t last = room / stride;
  // The last window must begin inside the input or its leading padding.
  return ceil_mode && last * stride >= input + before ? last : last + 1;
}

graph::Attributes conv_attributes(const WindowAxis& rows, const WindowAxis& columns,
                                  std::int64_t groups) {
  graph::Attributes attributes = window_attributes(rows, columns);
  attributes["groups"] = Dims{groups};
  return attributes;
}

graph::Attributes pool_attributes(const WindowAxis& rows, const WindowAxis& columns,
                                  std::optional<bool> count_padding) {
  graph::Attributes attributes = window_attributes(rows, columns);
  attributes["size"] = Dims{rows.size, columns.size};
  if (count_padding) {
    attributes["counted"] =
        *count_padding ? Dims{rows.before, columns.before, rows.after, columns.after} : Dims(4, 0);
  }
  return attributes;
}

}  // namespace aoe::frontend
