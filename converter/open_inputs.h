// Gives a model's open input sizes their symbols, and chooses the values to tune for.
#pragma once

#include "converter/input_shapes.h"
#include "converter/regions/split_model.h"

namespace aoe::converter {

/// `sample` has the shapes of a typical run, and may be empty.
regions::SplitOptions open_inputs(const onnx::OnnxFile& file, const InputShapes& shapes,
                                  const SizeRanges& ranges, const InputShapes& sample);

/// Whether a converted model on a CPU can run the operator, though it has no rule.
bool runs_without_rule(const onnx::OperatorId& op);

/// "batch = 1, tokens = 128". Empty if no input has an open size.
std::string typical_sizes_in_words(const regions::SplitModel& model);

}  // namespace aoe::converter
