#include "converter/precision/layer_errors.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

namespace aoe::precision {
namespace {

using Probe = ProbeModel::Probe;

/// Holds a probe model twice, with every rounding off and with every rounding on. The two programs
/// are the same, so exchanging some of their packed constants turns one rounding on.
class Prober {
 public:
  Prober(const ProbeModel& probes, ModelCompiler& compiler, const support::Deadline& deadline)
      : unprepared_(compiler.load(probes.model, deadline)),
        off_(compiler.prepare(probes.model, unprepared_, probes.model.weights)),
        on_(compiler.prepare(probes.model, unprepared_, probes.rounded_weights)) {
    for (const std::shared_ptr<const char>& weight : probes.model.weights) {
      constant_of_input_.push_back(weight ? given_++ : 0);
    }
  }

  [[nodiscard]] const CompiledModel& unrounded() const { return off_; }

  /// Adds the error on one sample to the meter.
  void measure(const Probe& probe, const Sample& sample, const Outputs& expected,
               ErrorMeter& meter) {
    const std::set<std::size_t> constants = constants_of(probe);
    const auto exchange = [&] {
      for (const std::size_t c : constants)
        std::swap(off_.program.constants[c], on_.program.constants[c]);
    };
    exchange();
    off_.run(sample, outputs_);
    exchange();
    meter.add(off_.output_types, outputs_, expected);
  }

 private:
  /// The probe's own constants, and those that the program's setup computes from its weights.
  [[nodiscard]] std::set<std::size_t> constants_of(const Probe& probe) const {
    std::set<std::size_t> own;
    for (const std::size_t input : probe.weights) own.insert(constant_of_input_[input]);
    for (const runtime::Step& step : unprepared_.setup) {
      const std::vector<std::size_t> used = runtime::constants_of(step);
      if (std::ranges::none_of(used, [&](std::size_t c) { return own.contains(c); })) continue;
      std::ranges::copy_if(used, std::inserter(own, own.end()),
                           [&](std::size_t c) { return c >= given_; });
    }
    for (const std::size_t input : probe.switches) own.insert(constant_of_input_[input]);
    return own;
  }

  runtime::Program unprepared_;
  CompiledModel off_;
  CompiledModel on_;
  std::size_t given_ = 0;
  std::vector<std::size_t> constant_of_input_;
  Outputs outputs_;
};

double seconds_saved(const Costs& costs, std::size_t layer, Format format) {
  return costs.layers[layer][Format::Float32].seconds - costs.layers[layer][format].seconds;
}

/// A probe, and where its result goes.
struct Question {
  const Probe* probe = nullptr;
  double* squared_error = nullptr;
  ErrorMeter meter;
};

/// Always starts a first round over the probes, and further ones while they fit before `share_end`.
void measure_format(const Quantizer& quantizer, const Mixture& mixture, Format format,
                    std::span<const Sample> samples, ModelCompiler& compiler,
                    const support::Deadline& share_end, const support::Deadline& deadline,
                    Costs& costs) {
  ProbeModel probes = quantizer.build_probes(mixture);
  std::ranges::sort(probes.layers, std::greater{},
                    [&](const Probe& probe) { return seconds_saved(costs, probe.index, format); });
  std::vector<Question> questions;
  for (const Probe& probe : probes.layers) {
    questions.push_back({&probe, &costs.layers[probe.index][format].squared_error});
  }
  for (const Probe& probe : probes.shortcuts) {
    double& known = costs.activations[probe.index].shortcut_error;
    if (known == kUnknownError) questions.push_back({&probe, &known});
  }
  Prober prober(probes, compiler, deadline);
  for (const Sample& sample : samples) {
    const double start_s = deadline.clock();
    Outputs expected;
    prober.unrounded().run(sample, expected);
    for (Question& question : questions) {
      check_time(deadline);
      prober.measure(*question.probe, sample, expected, question.meter);
      *question.squared_error = question.meter.error() * question.meter.error();
    }
    if (deadline.clock() - start_s > share_end.left_s()) break;
  }
}

}  // namespace

void measure_layer_errors(const Quantizer& quantizer, const FormatLists& allowed,
                          std::span<const Sample> samples, ModelCompiler& compiler,
                          const support::Deadline& deadline, Costs& costs) {
  struct Totals {
    double saved_s = 0;
    double layers = 0;
  };
  std::map<Format, Totals> totals;
  double layers_left = 0;
  for (std::size_t l = 0; l < allowed.size(); ++l) {
    for (const Format format : allowed[l]) {
      totals[format].saved_s += std::max(0.0, seconds_saved(costs, l, format));
      ++totals[format].layers;
      ++layers_left;
    }
  }
  std::vector<std::pair<Format, Totals>> order(totals.begin(), totals.end());
  std::ranges::sort(order, std::greater{}, [](const auto& entry) { return entry.second.saved_s; });
  try {
    for (const auto& [format, own] : order) {
      check_time(deadline);
      measure_format(
          quantizer, uniform_mixture(allowed, costs.activations.size(), format), format, samples,
          compiler, deadline.within(deadline.left_s() * own.layers / layers_left), deadline, costs);
      layers_left -= own.layers;
    }
  } catch (const std::runtime_error&) {
    if (!deadline.passed()) throw;
  }
}

}  // namespace aoe::precision
