#include "converter/precision/precision.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "compiler/narrow_arithmetic.h"
#include "converter/precision/search.h"
#include "graph/passes/passes.h"
#include "support/signals.h"
#include "support/watchdog.h"

namespace aoe::precision {
namespace {

using tuner::Level;

bool runs_here(const target::Chip& chip) {
  return target::host_chip().features.includes(chip.features);
}

void check_searchable(const converter::Network& network, const Setting& setting) {
  const auto refuse = [](const std::string& cause) {
    throw std::invalid_argument("--precision_mode allow_mix_precision " + cause);
  };
  if (setting.target.chip.features != target::host_chip().features) {
    refuse(
        fmt::format("times layers on this machine, and --soc_version {} has other instructions. "
                    "Leave it out, or convert on a machine of that kind.",
                    setting.target.chip.soc_version));
  }
  if (network.specialisations.size() > 1) {
    refuse(
        "chooses for one set of shapes. Leave out the --dynamic flag, and convert once for each.");
  }
  if (setting.options.shard && setting.options.shard->count > 1) {
    refuse("changes the subgraphs that shards divide. Leave out --shard.");
  }
  const graph::Graph& graph = network.specialisations.front().graph;
  if (std::ranges::none_of(graph.outputs,
                           [&](graph::ValueId id) { return is_float(graph.type(id).dtype); })) {
    refuse(
        "limits the error of float outputs, and this model has none. Export it with its scores as "
        "an output.");
  }
  if (network.samples.size() < kLeastSamples) {
    refuse(fmt::format(
        "needs at least {} different samples, and {} has {}. Half of them calibrate, "
        "a quarter compare mixtures, and a quarter check the result. 64 or more are best.",
        kLeastSamples, network.samples.front().parent_path().string(), network.samples.size()));
  }
}

/// Adds the names of the products whose operands it rounds to `rounded`.
graph::Model with_bfloat16_products(FoldedModel folded, const target::Chip& chip,
                                    std::vector<std::string>& rounded) {
  const graph::Graph& graph = folded.model.graph;
  folded.model.graph = graph::passes::round_operands(graph, [&](const graph::Node& node) {
    const auto n = static_cast<std::size_t>(&node - graph.nodes.data());
    const bool rounds =
        !folded.kept[n] &&
        graph::passes::gains_from_rounding(graph, node, compiler::bfloat16_beats_winograd(chip));
    if (rounds) rounded.push_back(folded.names[n]);
    return rounds;
  });
  return std::move(folded.model);
}

}  // namespace

PrecisionChoice::PrecisionChoice(const Request& request, std::vector<converter::Network>& networks,
                                 Setting setting)
    : request_(request), setting_(std::move(setting)), report_{std::string(name_of(request.mode))} {
  if (request.mode == Mode::KeepDtype) return;
  if (setting_.target.chip.gpu) {
    throw std::invalid_argument(fmt::format(
        "--precision_mode {} is for CPUs. On a device, a model keeps its own precision.",
        report_.mode));
  }
  if (request.mode == Mode::BFloat16) {
    round_to_bfloat16(networks);
  } else {
    search_mixtures(networks.front());
  }
}

PrecisionChoice::~PrecisionChoice() = default;

void PrecisionChoice::round_to_bfloat16(std::vector<converter::Network>& networks) {
  const target::Chip& chip = setting_.target.chip;
  if (runs_here(chip) && !networks.empty() && !networks.front().samples.empty()) {
    originals_ = networks.front().specialisations;
    sample_files_ = networks.front().samples;
  }
  if (!compiler::gains_from_bfloat16(chip)) return;
  const support::Watchdog watchdog;
  for (converter::Network& network : networks) {
    std::vector<std::string> rounded;
    for (std::size_t s = 0; s < network.specialisations.size(); ++s) {
      std::vector<std::string> own;
      graph::Model model = with_bfloat16_products(
          fold_model(network.as_read[s], network.kept, setting_.opt_level), chip, own);
      if (!own.empty()) network.specialisations[s] = std::move(model);
      if (own.size() > rounded.size()) rounded = std::move(own);
    }
    if (!rounded.empty()) network.precision = {report_.mode};
    for (std::string& name : rounded) report_.layers.push_back({std::move(name), "bfloat16"});
  }
  if (!report_.layers.empty()) {
    report_.choice = describe(Mixture{std::vector(report_.layers.size(), Format::BFloat16)});
  }
}

void PrecisionChoice::search_mixtures(converter::Network& network) {
  check_searchable(network, setting_);
  report_.max_error = request_.max_error;
  originals_ = network.specialisations;
  sample_files_ = network.samples;
  FoldedModel folded = [&] {
    const support::Watchdog watchdog;
    return fold_model(network.as_read.front(), network.kept, setting_.opt_level);
  }();
  search_ = std::make_unique<MixtureSearch>(originals_.front(), std::move(folded), sample_files_,
                                            request_.max_error, setting_);
  apply_mixture(network);
}

void PrecisionChoice::apply_mixture(converter::Network& network) {
  search_->fill_in(report_);
  network.specialisations = {search_->chosen_model()};
  network.precision.reset();
  if (!search_->keeps_original()) network.precision = {report_.mode, request_.max_error};
}

converter::FileCheck PrecisionChoice::file_check() {
  if (originals_.empty()) return {};
  return [this](const std::filesystem::path& file, converter::Network& network) {
    return check(file, network);
  };
}

bool PrecisionChoice::check(const std::filesystem::path& file, converter::Network& network) {
  constexpr std::size_t kMostSamples = 32;
  Expectations fresh;
  const bool is_mixture = search_ && !search_->keeps_original();
  if (!is_mixture) {
    ModelCompiler compiler(setting_.target, setting_.opt_level, setting_.bank,
                           setting_.environment);
    fresh = run_original(
        originals_,
        search_ ? search_->held_out().samples
                : read_shuffled(sample_files_, converter::input_ports(originals_), kMostSamples),
        compiler, {.cancelled = &support::interruption().stop});
  }
  const Expectations& expected = is_mixture ? search_->held_out() : fresh;
  const double error = error_of_file(file, expected, setting_.target.threads);
  if (is_mixture && !(error <= request_.max_error)) {
    search_->back_off(error);
    apply_mixture(network);
    return false;
  }
  report_.error = error;
  for (const Sample& sample : expected.samples)
    report_.held_out.push_back(sample.file.filename().string());
  std::ranges::sort(report_.held_out);
  return true;
}

std::string PrecisionChoice::summary() const {
  if (request_.mode == Mode::KeepDtype) return "";
  const target::Chip& chip = setting_.target.chip;
  std::string text = "Precision: " + report_.choice;
  if (report_.choice.empty()) {
    text += "unchanged, as ";
    if (request_.mode == Mode::BFloat16) {
      text += compiler::gains_from_bfloat16(chip)
                  ? "no product of this model would be faster in bfloat16"
                  : fmt::format("bfloat16 is no faster than float32 on {}", chip.soc_version);
    } else {
      text += search_->found_no_layer()
                  ? "it has no float32 convolution or matmul with constant weights to choose for"
                  : "no faster mixture was found within --max_error";
    }
  }
  text += ".\n";
  const tuner::PrecisionReport::Mixture* fastest = nullptr;
  const tuner::PrecisionReport::Mixture* chosen = nullptr;
  for (const auto& mixture : report_.mixtures) {
    if (mixture.chosen) chosen = &mixture;
    if (fastest == nullptr || mixture.speedup > fastest->speedup) fastest = &mixture;
  }
  if (chosen != nullptr && !report_.choice.empty()) {
    text += fmt::format("  {:.3g} ms, which is {:.2f}x as fast as the original, before tuning.\n",
                        chosen->ms, chosen->speedup);
  }
  if (report_.error) {
    text += fmt::format(
        "  Error {:.3g} on {} held-out sample{}{}.\n", *report_.error, report_.held_out.size(),
        report_.held_out.size() == 1 ? "" : "s",
        report_.max_error ? fmt::format(", within --max_error {}", *report_.max_error) : "");
  }
  constexpr double kWorthMentioning = 1.1;
  if (chosen != nullptr && fastest->speedup > kWorthMentioning * chosen->speedup &&
      fastest->error > chosen->error && std::isfinite(fastest->error)) {
    text += fmt::format(
        "  A larger --max_error could give {:.2f}x the original's speed, at an error of {:.2g}.\n",
        fastest->speedup, fastest->error);
  }
  return text;
}

}  // namespace aoe::precision
