// Builds the model for one Ascend operator, mostly with the rules of the ONNX front end.
#pragma once

#include <string>
#include <vector>

#include "frontend/onnx/definition.h"
#include "graph/model.h"

namespace aoe::ascend {

struct TensorDesc {
  std::string format;  ///< Such as NCHW. Empty for an optional input that is left out.
  graph::TensorType type;
};

struct AscendCall {
  std::string op;
  std::vector<TensorDesc> inputs;
  std::vector<TensorDesc> outputs;
  onnx::AttributeDefs attributes;
};

/// The model's inputs are named x0, x1, ... and its outputs y0, y1, ... Throws
/// `std::invalid_argument` if the call is not supported.
graph::Model ascend_model(const AscendCall& call);

}  // namespace aoe::ascend
