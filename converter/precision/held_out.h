// Divides the samples by their use, and measures an error on those that no choice has seen.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "converter/precision/runner.h"

namespace aoe::precision {

/// With fewer, the selection and held-out parts would have one sample each.
inline constexpr std::size_t kLeastSamples = 8;

struct SampleParts {
  std::vector<Sample> calibration;  ///< Half: for scales and weights.
  std::vector<Sample> selection;    ///< A quarter: to compare mixtures.
  std::vector<Sample> held_out;     ///< A quarter: only to check the result.
};

/// Reads at most `most` of the files, in a shuffled order that depends only on their number.
std::vector<Sample> read_shuffled(converter::SampleFiles files, const converter::InputPorts& ports,
                                  std::size_t most);
SampleParts split_samples(std::vector<Sample> samples);

/// Samples, with the original model's outputs for each.
struct Expectations {
  std::vector<Sample> samples;
  std::vector<Outputs> outputs;
  std::vector<std::vector<graph::TensorType>> output_types;  ///< Of each specialisation.
};

/// Runs each sample on its specialisation. Throws like `ModelCompiler`.
Expectations run_original(std::span<const graph::Model> specialisations,
                          std::vector<Sample> samples, ModelCompiler& compiler,
                          const support::Deadline& deadline);

/// Opens an .om file as a user would, and returns its error. Throws `support::Interrupted`.
double error_of_file(const std::filesystem::path& file, const Expectations& expected, int threads);

}  // namespace aoe::precision
