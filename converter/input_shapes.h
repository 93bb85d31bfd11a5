// `--input_shape` and the `--dynamic_*` flags: which shapes a model is specialised for.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "converter/model_flags.h"
#include "frontend/onnx/file/onnx_file.h"

namespace aoe::converter {

using InputShapes = std::map<std::string, graph::Dims>;

struct SizeRange {
  std::int64_t least = 0;
  std::int64_t most = 0;
};
/// By input and axis.
using SizeRanges = std::map<std::pair<std::string, std::size_t>, SizeRange>;

struct RequestedShapes {
  /// One for each specialisation. Without a `--dynamic_*` flag there is one, which may have -1 for
  /// a size that stays open.
  std::vector<InputShapes> shapes;
  SizeRanges ranges;
};

/// Throws `std::invalid_argument`, naming the flag.
RequestedShapes input_shapes(const ModelFlags& flags,
                             const std::vector<onnx::DeclaredInput>& declared);

}  // namespace aoe::converter
