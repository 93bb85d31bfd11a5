// Parses an ONNX file into plain data. Only parse.cpp includes protobuf.
#pragma once

#include <filesystem>

#include "frontend/onnx/definition.h"
#include "frontend/onnx/metadata.h"

namespace aoe::onnx {

/// Throws `std::invalid_argument`. The message does not repeat the path.
ModelDef parse_model(const std::filesystem::path& path, Metadata* metadata = nullptr);

}  // namespace aoe::onnx
