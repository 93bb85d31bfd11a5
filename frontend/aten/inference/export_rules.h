// The ATen operators that reach `atc` in another form than graph mode gives them.
#pragma once

#include "frontend/aten/inference/exported_graph.h"

namespace aoe::aten {

/// Adds the builder's current call, as PyTorch exports it and `frontend/onnx/ops` reads it.
/// Returns its first result, in any shape. Throws `std::invalid_argument` if that is not known.
graph::ValueId translate_for_export(ExportBuilder& builder);

}  // namespace aoe::aten
