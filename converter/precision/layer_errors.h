// Measures the error in the model's outputs when one layer alone is rounded.
#pragma once

#include <span>

#include "converter/precision/quantizer.h"
#include "converter/precision/ranking.h"

namespace aoe::precision {

/// Fills in the errors of `costs`, for the `allowed` formats. Each takes one run of the model for
/// each sample, so it uses as many of the samples as there is time for. Formats that save the most
/// time come first, and an error that is not reached by `deadline` stays unknown.
void measure_layer_errors(const Quantizer& quantizer, const FormatLists& allowed,
                          std::span<const Sample> samples, ModelCompiler& compiler,
                          const support::Deadline& deadline, Costs& costs);

}  // namespace aoe::precision
