// Throws the errors of a node, with a formatted cause.
#pragma once

#include <fmt/format.h>

#include <stdexcept>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
  throw std::invalid_argument(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// For a valid node that only a host operator can compute.
template <class... Args>
[[noreturn]] void leave_to_host(fmt::format_string<const Args&...> format, const Args&... args) {
  throw NeedsHost(fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace aoe::onnx
