// `--input_shape` and the `--dynamic_*` flags: which shapes a model is specialised for.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "frontend/onnx/onnx_file.h"
#include "tools/cli/model_flags.h"

namespace aoe::cli {

using InputShapes = std::map<std::string, graph::Dims>;

/// The shapes for each specialisation. Without a `--dynamic_*` flag there is one, and the reader
/// refuses what it leaves open. Throws `std::invalid_argument`, naming the flag.
std::vector<InputShapes> input_shapes(const ModelFlags& flags,
                                      const std::vector<onnx::DeclaredInput>& declared);

}  // namespace aoe::cli
