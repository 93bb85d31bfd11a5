#include "converter/samples.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <set>
#include <stdexcept>
#include <utility>

#include "converter/feeds.h"
#include "converter/npz.h"
#include "support/digest.h"

namespace aoe::converter {
namespace {

namespace fs = std::filesystem;
using runtime::Array;
using runtime::bracketed;
using runtime::Port;

NamedArrays arrays_in(const fs::path& file) {
  try {
    return read_npz(file);
  } catch (const std::invalid_argument& cause) {
    refuse_sample(file, cause.what());
  }
}

Array take_array(NamedArrays& arrays, const std::string& name, const fs::path& file) {
  if (const auto found = arrays.find(name); found != arrays.end()) {
    return std::exchange(found->second, {});
  }
  std::vector<std::string> names;
  for (const auto& entry : arrays) names.push_back('"' + entry.first + '"');
  refuse_sample(file,
                fmt::format("it has no array for the input \"{}\". Its arrays are: {}. Save "
                            "each under its input's name, as in numpy.savez(file, **inputs)",
                            name, names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

std::size_t specialisation_for(const Sample& sample, const InputPorts& ports) {
  const auto found = std::ranges::find_if(ports, [&](const std::vector<Port>& inputs) {
    return std::ranges::equal(inputs, sample.inputs, [](const Port& port, const Array& array) {
      return port.fits(array.shape);
    });
  });
  if (found != ports.end()) return static_cast<std::size_t>(found - ports.begin());
  std::vector<Port> given = ports.front();
  for (std::size_t i = 0; i < given.size(); ++i)
    given[i] = {given[i].name, "", sample.inputs[i].shape};
  std::vector<std::string> taken;
  for (const std::vector<Port>& inputs : ports) taken.push_back(shapes_in_words(inputs));
  refuse_sample(sample.file, fmt::format("its shapes are {}, and the model takes {}",
                                         shapes_in_words(given), fmt::join(taken, ", or ")));
}

}  // namespace

void refuse_sample(const fs::path& file, const std::string& cause) {
  throw std::invalid_argument(fmt::format("the sample {}: {}.", file.string(), cause));
}

SampleFiles list_samples(const std::string& folder) {
  constexpr const char* kAdvice = "Give it a folder with one .npz file for each run of the model.";
  SampleFiles files;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    // macOS puts a hidden "._name" beside each file that it copies.
    const std::string name = it->path().filename().string();
    if (boost::iends_with(name, ".npz") && !name.starts_with('.')) files.push_back(it->path());
  }
  if (error) {
    throw std::invalid_argument(
        fmt::format("--samples {}: {}. {}", folder, error.message(), kAdvice));
  }
  if (files.empty()) {
    throw std::invalid_argument(fmt::format("--samples {} has no .npz file. {}", folder, kAdvice));
  }
  std::ranges::sort(files);
  return files;
}

Sample read_sample(const fs::path& file, const InputPorts& ports) {
  NamedArrays arrays = arrays_in(file);
  Sample sample{file};
  for (const Port& port : ports.front()) {
    const Array& array = sample.inputs.emplace_back(take_array(arrays, port.name, file));
    if (array.dtype == port.dtype) continue;
    refuse_sample(file, fmt::format("the input \"{}\" is {}, and the model takes {}", port.name,
                                    array.dtype, port.dtype));
  }
  for (const Port& port : ports.front()) arrays.erase(port.name);
  if (!arrays.empty()) {
    refuse_sample(file, fmt::format("its array \"{}\" is not an input. The model takes {}",
                                    arrays.begin()->first, shapes_in_words(ports.front())));
  }
  sample.specialisation = specialisation_for(sample, ports);
  return sample;
}

SampleFiles distinct_samples(const SampleFiles& files, const InputPorts& ports) {
  SampleFiles distinct;
  std::set<std::string> seen;
  for (const fs::path& file : files) {
    std::string digests;
    for (const Array& array : read_sample(file, ports).inputs) {
      digests += support::digest({array.data.data(), array.data.size()});
    }
    if (seen.insert(std::move(digests)).second) distinct.push_back(file);
  }
  return distinct;
}

void take_open_sizes(const SampleFiles& files, std::span<const onnx::DeclaredInput> declared,
                     InputShapes& shapes) {
  std::vector<onnx::DeclaredInput> open;
  std::ranges::copy_if(declared, std::back_inserter(open), [&](const onnx::DeclaredInput& input) {
    return !shapes.contains(input.name) && std::ranges::count(input.shape, -1) > 0;
  });
  if (open.empty()) return;
  for (const fs::path& file : files) {
    NamedArrays arrays = arrays_in(file);
    for (const auto& [name, pattern] : open) {
      const graph::Dims shape = take_array(arrays, name, file).shape;
      const auto fits = [](std::int64_t size, std::int64_t own) {
        return own == -1 || own == size;
      };
      if (!std::ranges::equal(shape, pattern, fits)) {
        refuse_sample(file, fmt::format("the input \"{}\" is {}, and the model takes {}", name,
                                        bracketed(shape), bracketed(pattern)));
      }
      const graph::Dims& first = shapes.try_emplace(name, shape).first->second;
      if (shape == first) continue;
      refuse_sample(
          file,
          fmt::format("the input \"{}\" is {}, and in {} it is {}. Give the samples "
                      "one shape, or list the shapes in --dynamic_dims",
                      name, bracketed(shape), files.front().filename().string(), bracketed(first)));
    }
  }
}

InputShapes typical_shapes(const SampleFiles& files) {
  std::vector<std::pair<std::size_t, InputShapes>> by_size;
  for (const fs::path& file : files) {
    auto& [bytes, shapes] = by_size.emplace_back();
    for (const auto& [name, array] : arrays_in(file)) {
      bytes += array.data.size();
      shapes[name] = array.shape;
    }
  }
  std::ranges::sort(by_size);
  return by_size.empty() ? InputShapes{} : by_size[by_size.size() / 2].second;
}

InputPorts input_ports(std::span<const graph::Model> specialisations) {
  InputPorts all;
  for (const graph::Model& model : specialisations) {
    std::vector<Port>& ports = all.emplace_back();
    for (std::size_t i = 0; i < model.graph.inputs.size(); ++i) {
      const auto& [type, role] = model.graph.values[model.graph.inputs[i]];
      if (role == graph::Role::Constant) continue;
      ports.push_back({model.input_names[i], std::string(dtype_name(type.dtype)), type.shape});
    }
  }
  return all;
}

}  // namespace aoe::converter
