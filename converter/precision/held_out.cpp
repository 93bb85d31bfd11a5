#include "converter/precision/held_out.h"

#include <algorithm>
#include <random>
#include <utility>

#include "runtime/session/session.h"
#include "support/signals.h"

namespace aoe::precision {

std::vector<Sample> read_shuffled(converter::SampleFiles files, const converter::InputPorts& ports,
                                  std::size_t most) {
  // Files that are named in order are often sorted by class or by time.
  std::ranges::shuffle(files, std::mt19937());
  files.resize(std::min(files.size(), most));
  std::vector<Sample> samples;
  for (const std::filesystem::path& file : files) {
    samples.push_back(converter::read_sample(file, ports));
  }
  return samples;
}

SampleParts split_samples(std::vector<Sample> samples) {
  SampleParts parts;
  const std::array order{&parts.calibration, &parts.held_out, &parts.selection, &parts.calibration};
  for (std::size_t i = 0; i < samples.size(); ++i) {
    order.at(i % order.size())->push_back(std::move(samples[i]));
  }
  return parts;
}

Expectations run_original(std::span<const graph::Model> specialisations,
                          std::vector<Sample> samples, ModelCompiler& compiler,
                          const support::Deadline& deadline) {
  Expectations expected{std::move(samples)};
  expected.outputs.resize(expected.samples.size());
  expected.output_types.resize(specialisations.size());
  for (std::size_t s = 0; s < specialisations.size(); ++s) {
    if (std::ranges::count(expected.samples, s, &Sample::specialisation) == 0) continue;
    const CompiledModel model = compiler.compile(specialisations[s], deadline);
    expected.output_types[s] = model.output_types;
    for (std::size_t i = 0; i < expected.samples.size(); ++i) {
      check_time(deadline);
      if (expected.samples[i].specialisation == s)
        model.run(expected.samples[i], expected.outputs[i]);
    }
  }
  return expected;
}

double error_of_file(const std::filesystem::path& file, const Expectations& expected, int threads) {
  const runtime::Session session(file, threads);
  ErrorMeter meter;
  for (std::size_t i = 0; i < expected.samples.size(); ++i) {
    support::throw_if_interrupted();
    const Sample& sample = expected.samples[i];
    const std::vector<graph::TensorType>& types = expected.output_types[sample.specialisation];
    Outputs outputs = allocate_outputs(types);
    session.run(sample.specialisation, addresses_of(sample), addresses_of(outputs));
    meter.add(types, outputs, expected.outputs[i]);
  }
  return meter.error();
}

}  // namespace aoe::precision
