// Compares a converted model with the float64 reference of the file that it was made from.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "converter/feeds.h"

namespace aoe::converter {

struct OutputError {
  /// Not finite if a NaN or an infinity differs, or an integer that no quantiser precedes.
  double relative_error = 0;
  double threshold = 0;
  double squared_norm = 0;  ///< Of the reference's finite elements.
  /// Whether the threshold comes from the noise that `rounding_noise.h` describes.
  bool allows_for_quantization = false;

  [[nodiscard]] bool passes() const { return relative_error <= threshold; }
};

/// Runs the feed, and returns one entry for each output. `golden` is an ONNX model or a
/// `--singleop` file. Throws `std::invalid_argument` if it does not fit the converted model.
/// Without a `threshold`, each output gets one that covers what rounding alone may cause.
std::vector<OutputError> compare_with_golden(const runtime::Session& session, Feed& feed,
                                             const std::filesystem::path& golden,
                                             std::optional<double> threshold);

/// For a file of reduced precision: the error of one output over all runs together, as
/// `--max_error` defines it. The threshold grows by what that precision may cost.
OutputError error_over_runs(std::span<const OutputError> runs,
                            const runtime::om::ReducedPrecision& precision);

}  // namespace aoe::converter
