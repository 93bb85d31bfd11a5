// `--samples`: a folder of real inputs, with one .npz file for each run. Every function throws
// `std::invalid_argument`, naming the file and the cause.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "converter/input_shapes.h"
#include "runtime/npy.h"
#include "runtime/port.h"

namespace aoe::converter {

using SampleFiles = std::vector<std::filesystem::path>;
/// The inputs of each of a model's specialisations.
using InputPorts = std::vector<std::vector<runtime::Port>>;

struct Sample {
  std::filesystem::path file;
  std::size_t specialisation = 0;
  std::vector<runtime::Array> inputs;  ///< In the model's order.
};

/// At least one, sorted by name.
SampleFiles list_samples(const std::string& folder);
Sample read_sample(const std::filesystem::path& file, const InputPorts& ports);
/// Checks every file, and returns them without those that repeat an earlier one's values.
SampleFiles distinct_samples(const SampleFiles& files, const InputPorts& ports);

/// Adds the shape of each input that the model and `shapes` leave open. The samples must agree on
/// it.
void take_open_sizes(const SampleFiles& files, std::span<const onnx::DeclaredInput> declared,
                     InputShapes& shapes);

/// The shapes of the sample that has the median number of elements. Empty without samples.
InputShapes typical_shapes(const SampleFiles& files);

InputPorts input_ports(std::span<const graph::Model> specialisations);
[[noreturn]] void refuse_sample(const std::filesystem::path& file, const std::string& cause);

}  // namespace aoe::converter
