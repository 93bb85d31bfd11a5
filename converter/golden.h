// Compares a converted model with the float64 reference of the file that it was made from.
#pragma once

#include <filesystem>
#include <vector>

#include "converter/feeds.h"

namespace aoe::converter {

struct OutputError {
  double relative_error = 0;  ///< Not finite if an integer, a NaN or an infinity differs.
  double tolerance = 0;       ///< What rounding alone may cause.
};

/// Runs the feed, and returns one entry for each output. `golden` is an ONNX model or a
/// `--singleop` file. Throws `std::invalid_argument` if it does not fit the converted model.
std::vector<OutputError> compare_with_golden(const runtime::Session& session, Feed& feed,
                                             const std::filesystem::path& golden);

}  // namespace aoe::converter
