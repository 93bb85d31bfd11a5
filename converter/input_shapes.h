// `--input_shape` and the `--dynamic_*` flags: which shapes a model is specialised for.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "converter/model_flags.h"
#include "frontend/onnx/file/onnx_file.h"

namespace aoe::converter {

using InputShapes = std::map<std::string, graph::Dims>;

/// The shapes for each specialisation. Without a `--dynamic_*` flag there is one, and the ONNX
/// reader refuses any size still open. Throws `std::invalid_argument`, naming the flag.
std::vector<InputShapes> input_shapes(const ModelFlags& flags,
                                      const std::vector<onnx::DeclaredInput>& declared);

}  // namespace aoe::converter
