// From an ONNX file to plain data. Only this file's source sees protobuf.
#pragma once

#include <filesystem>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

/// Throws `std::invalid_argument` with the cause alone.
ModelDef parse_model(const std::filesystem::path& path);

}  // namespace aoe::onnx
