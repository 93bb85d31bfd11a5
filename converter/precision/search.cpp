#include "converter/precision/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "converter/precision/layer_errors.h"
#include "converter/precision/layer_times.h"
#include "graph/reference/constant_folding.h"
#include "tuner/measure/statistics.h"

namespace aoe::precision {
namespace {

using tuner::Level;

// Shares of the time budget, for a search that tuning follows and for one that only converts.
constexpr double kShareBeforeTuning = 0.75;
constexpr double kShareBeforeConverting = 0.9;
// Shares of what is left of the search's time when each step begins.
constexpr double kLayerTimesShare = 0.4;
constexpr double kLayerErrorsShare = 0.6;

/// Tuning changes the order of float sums, which flips some roundings and so moves the error.
constexpr double kRoomForTuning = 0.98;

/// A smaller gain could be noise, and is not worth any error.
constexpr double kLeastSpeedup = 1.03;

double budget_s(const Setting& setting) {
  return setting.options.time_budget_s.value_or(tuner::kLongestRunS);
}

double seconds_of_run(const CompiledModel& model, const Sample& sample, Outputs& outputs) {
  const double start_s = support::now_s();
  model.run(sample, outputs);
  return support::now_s() - start_s;
}

}  // namespace

MixtureSearch::MixtureSearch(graph::Model original, FoldedModel folded,
                             const converter::SampleFiles& files, double max_error, Setting setting)
    : setting_(std::move(setting)),
      max_error_(max_error),
      deadline_(setting_.options.deadline(budget_s(setting_) * (setting_.tunes_afterwards
                                                                    ? kShareBeforeTuning
                                                                    : kShareBeforeConverting))),
      compiler_(setting_.target, setting_.opt_level, setting_.bank, setting_.environment),
      original_(std::move(original)),
      network_{std::move(folded)} {
  try {
    read_samples(files);
    network_ = find_layers(std::move(network_.folded));
    found_no_layer_ = network_.layers.empty();
    if (found_no_layer_) return;
    warn_of_zero_outputs();
    time_and_rank();
    approach_limit();
    check_on_held_out();
    const Trial* before = chosen();
    const std::optional<Mixture> checked =
        before != nullptr ? std::optional(before->mixture) : std::nullopt;
    measure_other_limits();
    if (chosen() != nullptr && chosen()->mixture != checked) check_on_held_out();
  } catch (const std::runtime_error&) {
    if (!deadline_.passed()) throw;
  }
  if (keeps_original() && deadline_.passed() && !setting_.options.interrupted()) {
    setting_.observer.log(Level::Warning,
                          "the time budget ran out before a faster precision was found. Raise "
                          "--time_budget, or run this again: the bank keeps the layers' times.");
  }
  compiled_original_.reset();
}

void MixtureSearch::show(const char* activity) const {
  const double elapsed_s = setting_.options.clock() - setting_.options.started_s;
  setting_.observer.log(Level::Debug,
                        fmt::format("precision: {}, after {:.1f} s", activity, elapsed_s));
  setting_.observer.progress({.elapsed_s = elapsed_s,
                              .left_s = budget_s(setting_) - elapsed_s,
                              .trials = std::ssize(trials_),
                              .activity = fmt::format("precision: {}", activity)});
}

/// Uses as many samples as the memory and the time allow.
void MixtureSearch::read_samples(const converter::SampleFiles& files) {
  constexpr double kMostSamples = 128;
  constexpr double kMostBytes = 1 << 30;
  constexpr double kShareForOnePass = 0.08;
  show("running the samples");
  const converter::InputPorts ports = converter::input_ports({&original_, 1});
  held_out_.samples = split_samples(read_shuffled(files, ports, kLeastSamples)).held_out;
  const CompiledModel& model = compiled_original_.emplace(compiler_.compile(original_, deadline_));
  Outputs outputs;
  const Sample& first = held_out_.samples.front();
  const double run_s =
      std::min(seconds_of_run(model, first, outputs), seconds_of_run(model, first, outputs));
  double bytes = 1;
  for (const runtime::Array& input : first.inputs) bytes += static_cast<double>(input.data.size());
  for (const std::vector<char>& output : outputs) bytes += static_cast<double>(output.size());
  const auto affordable = static_cast<std::size_t>(
      std::min({kMostSamples, kMostBytes / bytes, kShareForOnePass * budget_s(setting_) / run_s}));
  SampleParts parts =
      split_samples(read_shuffled(files, ports, std::max(affordable, kLeastSamples)));
  const auto expect = [&](std::vector<Sample> samples) {
    std::vector<Outputs> results = model.run_all(samples, deadline_);
    return Expectations{std::move(samples), std::move(results), {model.output_types}};
  };
  calibration_samples_ = std::move(parts.calibration);
  selection_ = expect(std::move(parts.selection));
  held_out_ = expect(std::move(parts.held_out));
}

void MixtureSearch::warn_of_zero_outputs() const {
  const std::vector<graph::TensorType>& types = held_out_.output_types.front();
  for (std::size_t o = 0; o < types.size(); ++o) {
    if (!is_float(types[o].dtype) || types[o].elements() == 0) continue;
    const auto is_zero = [&](const Outputs& outputs) {
      return std::ranges::count(graph::to_doubles(types[o], {outputs[o].data()}), 0.0) ==
             types[o].elements();
    };
    if (!std::ranges::all_of(held_out_.outputs, is_zero)) continue;
    setting_.observer.log(
        Level::Warning,
        fmt::format("the output \"{}\" is zero for every held-out sample, so they cannot show its "
                    "error. Add samples for which it is not.",
                    original_.output_names[o]));
  }
}

void MixtureSearch::warn_of_uncalibrated_layers() const {
  std::vector<std::string_view> names;
  for (std::size_t l = 0; l < network_.layers.size(); ++l) {
    if (!quantizer_.value().supports(l, Format::Static8))
      names.push_back(network_.folded.names[network_.layers[l].node]);
  }
  if (names.empty()) return;
  setting_.observer.log(
      Level::Warning,
      fmt::format("int8 is not tried for the layer \"{}\"{}. On the calibration samples, its input "
                  "has a NaN or an extreme value, or is always zero.",
                  names.front(),
                  names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : ""));
}

void MixtureSearch::time_and_rank() {
  show("calibrating");
  Quantizer& quantizer =
      quantizer_.emplace(network_, calibrate(network_, calibration_samples_, compiler_, deadline_));
  calibration_samples_.clear();
  warn_of_uncalibrated_layers();
  FormatLists allowed;
  for (std::size_t l = 0; l < network_.layers.size(); ++l) {
    std::erase_if(
        allowed.emplace_back(formats_to_try(network_, network_.layers[l], setting_.target.chip)),
        [&](Format format) { return !quantizer.supports(l, format); });
  }
  Costs costs{std::vector<Costs::OfLayer>(network_.layers.size()),
              std::vector<Costs::OfActivation>(network_.activations.size())};
  show("timing the layers");
  time_layers(quantizer, setting_, deadline_.within(deadline_.left_s() * kLayerTimesShare),
              deadline_, allowed, costs);
  compiler_.reread_bank();
  try_fastest_format(allowed, costs);
  // More samples hardly change the ranking. If that mixture fits, there is little left to decide.
  const std::size_t count =
      chosen() != nullptr ? 1 : std::min<std::size_t>(8, selection_.samples.size());
  show("measuring each layer's error");
  drop_slow_formats(network_, costs, allowed);
  measure_layer_errors(quantizer, allowed, std::span(selection_.samples).first(count), compiler_,
                       deadline_.within(deadline_.left_s() * kLayerErrorsShare), costs);
  log_costs(allowed, costs);
  ranking_.emplace(network_.activations, std::move(costs));
}

/// One format throughout gives a short budget an early result. It also covers for single layers
/// whose times were disturbed.
void MixtureSearch::try_fastest_format(const FormatLists& allowed, const Costs& costs) {
  const Ranking by_time(network_.activations, costs);
  std::vector<Mixture> mixtures;
  for (const FormatInfo& info : kFormats)
    mixtures.push_back(uniform_mixture(allowed, network_.activations.size(), info.format));
  std::erase_if(mixtures, is_all_float32);
  if (mixtures.empty()) return;
  Trial& trial = run_trial(std::ranges::min(
      mixtures, {}, [&](const Mixture& one) { return by_time.predict(one).seconds; }));
  trial.predicted_error = trial.error;
}

void MixtureSearch::log_costs(const FormatLists& allowed, const Costs& costs) const {
  for (std::size_t l = 0; l < allowed.size(); ++l) {
    std::string line =
        fmt::format("{}: float32 {:.1f} us", network_.folded.names[network_.layers[l].node],
                    costs.layers[l][Format::Float32].seconds * 1e6);
    for (const Format format : allowed[l]) {
      const Cost& cost = costs.layers[l][format];
      line += fmt::format("; {} {:.1f} us, error {:.2g}", info_of(format).name, cost.seconds * 1e6,
                          std::sqrt(cost.squared_error));
    }
    setting_.observer.log(Level::Debug, line);
  }
}

void MixtureSearch::time_against_original(const CompiledModel& model, Trial& trial) {
  constexpr std::size_t kLeastRounds = 5;
  constexpr std::size_t kMostRounds = 200;
  constexpr double kEnoughS = 0.3;
  const Sample& sample = selection_.samples.front();
  Outputs outputs;
  // Each runs twice, because the other has just evicted its data from the caches.
  const auto warm_s = [&](const CompiledModel& one) {
    return std::min(seconds_of_run(one, sample, outputs), seconds_of_run(one, sample, outputs));
  };
  const support::Deadline enough = deadline_.within(kEnoughS);
  std::vector<double> ours;
  std::vector<double> theirs;
  while (ours.size() < kLeastRounds || (ours.size() < kMostRounds && !enough.passed())) {
    if (setting_.options.interrupted()) check_time(deadline_);
    ours.push_back(warm_s(model));
    theirs.push_back(warm_s(compiled_original_.value()));
  }
  trial.seconds = tuner::lower_quartile(ours);
  trial.speedup = tuner::time_ratio(theirs, ours);
  original_times_s_.push_back(tuner::lower_quartile(theirs));
}

const MixtureSearch::Trial& MixtureSearch::trial_within(double predicted_error) {
  Trial& trial = run_trial(ranking_.value().fastest_within(predicted_error));
  trial.predicted_error = std::sqrt(ranking_.value().predict(trial.mixture).squared_error);
  return trial;
}

MixtureSearch::Trial& MixtureSearch::run_trial(Mixture mixture) {
  constexpr double kLargestMargin = 0.25;
  for (std::size_t a = 0; a < network_.activations.size(); ++a) {
    const Activation& activation = network_.activations[a];
    mixture.byte_shortcuts[a] = activation.has_shortcut && stays_in_bytes(activation, a, mixture);
  }
  Trial trial{std::move(mixture)};
  const auto known = std::ranges::find(trials_, trial.mixture, &Trial::mixture);
  if (known != trials_.end()) return *known;
  if (is_all_float32(trial.mixture)) return trials_.emplace_back(std::move(trial));
  show("running mixtures");
  const double start_s = support::now_s();
  const CompiledModel model = compiler_.compile(quantizer_.value().build(trial.mixture), deadline_);
  const ErrorMeter meter = measure_error(model, selection_.samples, selection_.outputs, deadline_);
  trial.error = meter.error();
  trial.likely_error =
      trial.error * (1 + std::min(2 * meter.uncertainty(), kLargestMargin)) / kRoomForTuning;
  time_against_original(model, trial);
  setting_.observer.log(Level::Debug,
                        fmt::format("{}: {:.3f} ms, {:.2f}x, error {:.3g}", describe(trial.mixture),
                                    trial.seconds * 1e3, trial.speedup, trial.error));
  last_trial_s_ = support::now_s() - start_s;
  return trials_.emplace_back(std::move(trial));
}

bool MixtureSearch::has_time_for(int trials) const {
  return deadline_.left_s() > trials * last_trial_s_;
}

/// Looks for the predicted error at which the measured one just meets the limit.
void MixtureSearch::approach_limit() {
  const double limit = max_error_;
  constexpr int kMostSteps = 6;
  constexpr double kCloseEnough = 0.95;
  double within = 0;
  double beyond = kUnknownError;
  // The first result should be usable, in case there is time for no other.
  double wanted = 0.85 * limit;
  for (int step = 0; step < kMostSteps && within < kCloseEnough * beyond; ++step) {
    const Trial& trial = trial_within(wanted);
    const bool fits = trial.likely_error <= limit;
    if (fits && trial.likely_error > kCloseEnough * limit) return;
    if (fits) {
      within = wanted;
    } else {
      beyond = trial.predicted_error;
    }
    wanted = trial.likely_error > 0 ? 0.98 * limit * trial.predicted_error / trial.likely_error
                                    : 2 * wanted;
    if (wanted <= within || wanted >= beyond)
      wanted = std::min((within + beyond) / 2, 1.3 * within + beyond / 4);
    if (!std::isfinite(wanted)) wanted = 1.3 * within;
  }
}

/// These show in the report what another limit would give.
void MixtureSearch::measure_other_limits() {
  constexpr int kSteps = 4;
  if (!has_time_for(2)) return;
  const double largest = trial_within(kUnknownError).predicted_error;
  const double least = std::min(max_error_ / 2, largest / 4);
  for (int step = kSteps - 1; step >= 0 && largest > 0 && has_time_for(2); --step) {
    trial_within(least * std::pow(largest / least, step / double{kSteps}));
  }
}

/// Finds before tuning what the check of the finished file would find after it.
void MixtureSearch::check_on_held_out() {
  while (const Trial* trial = chosen()) {
    show("checking");
    const CompiledModel model =
        compiler_.compile(quantizer_.value().build(trial->mixture), deadline_);
    const double error =
        measure_error(model, held_out_.samples, held_out_.outputs, deadline_).error();
    if (error <= kRoomForTuning * max_error_) return;
    back_off(error);
  }
}

void MixtureSearch::back_off(double held_out_error) {
  // A much larger error often comes from one layer's range, so no step goes very far.
  constexpr double kLargestStep = 0.7;
  constexpr double kSmallestStep = 0.95;
  const double limit =
      chosen()->likely_error *
      std::clamp(kSmallestStep * max_error_ / held_out_error, kLargestStep, kSmallestStep);
  const double predicted = chosen()->predicted_error * limit / chosen()->likely_error;
  setting_.observer.log(Level::Info,
                        fmt::format("a mixture's error on the held-out samples is {:.3g}, "
                                    "so a safer one is taken.",
                                    held_out_error));
  max_selection_error_ = std::nextafter(std::min(limit, max_selection_error_), -1);
  if (compiled_original_ && ranking_ && predicted > 0 && has_time_for(2))
    trial_within(0.9 * predicted);
}

const MixtureSearch::Trial* MixtureSearch::chosen() const {
  const Trial* best = nullptr;
  for (const Trial& trial : trials_) {
    if (trial.speedup >= kLeastSpeedup && trial.likely_error <= max_selection_error_ &&
        (best == nullptr || trial.speedup > best->speedup)) {
      best = &trial;
    }
  }
  return best;
}

graph::Model MixtureSearch::chosen_model() const {
  return keeps_original() ? original_ : quantizer_.value().build(chosen()->mixture);
}

void MixtureSearch::fill_in(tuner::PrecisionReport& report) const {
  const Mixture floats{std::vector(network_.layers.size(), Format::Float32)};
  const Trial* best = chosen();
  const Mixture& mixture = best != nullptr ? best->mixture : floats;
  report.choice = best != nullptr ? describe(mixture) : "";
  report.layers.clear();
  for (std::size_t l = 0; l < network_.layers.size(); ++l) {
    report.layers.push_back({network_.folded.names[network_.layers[l].node],
                             std::string(info_of(mixture.formats[l]).name)});
  }
  report.mixtures.clear();
  if (original_times_s_.empty()) return;
  report.mixtures.push_back(
      {describe(floats), tuner::median(original_times_s_) * 1e3, 1, 0, best == nullptr});
  for (const Trial& trial : trials_) {
    if (is_all_float32(trial.mixture)) continue;
    report.mixtures.push_back(
        {describe(trial.mixture), trial.seconds * 1e3, trial.speedup, trial.error, &trial == best});
  }
}

}  // namespace aoe::precision
