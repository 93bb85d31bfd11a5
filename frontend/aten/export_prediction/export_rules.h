// Rules for the ATen operators whose ONNX export gives another graph than graph mode does.
#pragma once

#include "frontend/aten/export_prediction/exported_graph.h"

namespace aoe::aten {

/// Adds the builder's current call, in the form that `frontend/onnx/ops` builds from its export.
/// Returns its first result, in any shape. Throws `std::invalid_argument` if the export is unknown.
graph::ValueId translate_for_export(ExportBuilder& builder);

}  // namespace aoe::aten
