#include "tools/cli/atc_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "compiler/plan/bank_location.h"
#include "compiler/plan/selection.h"
#include "converter/chips.h"
#include "converter/conversion.h"
#include "converter/precision/precision.h"
#include "runtime/om/file.h"
#include "runtime/om/table.h"
#include "support/output_file.h"
#include "support/signals.h"
#include "support/watchdog.h"
#include "target/cores.h"
#include "tools/cli/console.h"
#include "tools/cli/flag_values.h"
#include "tools/cli/print.h"
#include "tools/cli/tune_flags.h"
#include "tuner/problems/tune_workload.h"
#include "tuner/report/summary.h"

namespace aoe::cli {
namespace {

using converter::ConvertedSubgraph;

constexpr const char* kAtcSuccess = "ATC run success.\n";
/// More than any machine has, yet small enough that no product with a size overflows.
constexpr int kMostThreads = 4096;

/// `--op_bank_path` stands in for a TUNE_BANK_PATH that is not set.
bank::Location bank_for(const AtcFlags& flags, support::Environment& environment,
                        bank::Purpose purpose, const target::Chip& chip, Console& console) {
  if (flags.op_bank_path == "") reject("--op_bank_path", "", "a folder");
  const bool by_flag = flags.op_bank_path && environment.tune_bank_path.empty();
  if (by_flag) environment.tune_bank_path = *flags.op_bank_path;
  if (flags.op_bank_path && environment.tune_bank_path != *flags.op_bank_path) {
    console.log(tuner::Level::Warning, fmt::format("TUNE_BANK_PATH={} wins over --op_bank_path.",
                                                   environment.tune_bank_path.string()));
  }
  try {
    return plan::locate_bank(environment, purpose, chip);
  } catch (const std::invalid_argument& error) {
    constexpr std::string_view kVariable = "TUNE_BANK_PATH=";
    std::string message = error.what();
    if (!by_flag || !message.starts_with(kVariable)) throw;
    throw std::invalid_argument(message.replace(0, kVariable.size(), "--op_bank_path="));
  }
}

std::string tuning_command(const AtcFlags& flags, const target::Chip& chip,
                           const support::Environment& environment) {
  using Named = std::pair<const char*, const TuneFlags::Flag*>;
  const converter::ModelFlags& model = flags.shared.model;
  std::string command = "aoe";
  if (flags.op_bank_path) {
    command = fmt::format("TUNE_BANK_PATH={} aoe",
                          support::shell_word(environment.tune_bank_path.string()));
  }
  for (const auto& [name, flag] : {Named{"--model", &model.model},
                                   {"--singleop", &model.singleop},
                                   {"--input_shape", &model.input_shape},
                                   {"--dynamic_batch_size", &model.dynamic_batch_size},
                                   {"--dynamic_image_size", &model.dynamic_image_size},
                                   {"--dynamic_dims", &model.dynamic_dims},
                                   {"--samples", &model.samples},
                                   {"--precision_mode", &model.precision_mode},
                                   {"--max_error", &model.max_error},
                                   {"--keep_dtype", &model.keep_dtype},
                                   {"--graph_kernel_flags", &flags.shared.graph_kernel_flags},
                                   {"--threads", &flags.shared.threads}}) {
    if (*flag) command += fmt::format(" {}={}", name, support::shell_word(**flag));
  }
  if (chip.gpu) command += fmt::format(" --device_target={}", target::target_name(chip.api()));
  if (chip.gpu && chip.gpu->index > 0) command += fmt::format(" --device={}", chip.gpu->index);
  return command;
}

int describe_om(const AtcFlags& flags) {
  if (flags.shared.model.given() || flags.shared.model.output || flags.om.value_or("").empty()) {
    throw std::invalid_argument(
        "--mode 1 describes a converted model: atc --mode 1 --om m.om --json m.json");
  }
  if (flags.json == "") reject("--json", "", "a file name");
  const std::string text = describe(runtime::om::read(*flags.om, target::default_threads()));
  if (!flags.json) {
    print(text);
    return 0;
  }
  std::error_code ignored;
  if (std::filesystem::equivalent(*flags.json, *flags.om, ignored)) {
    throw std::invalid_argument("--json names the .om file itself. Give it another name.");
  }
  support::check_writable(*flags.json, "--json " + *flags.json);
  support::write_text(*flags.json, text);
  print(kAtcSuccess);
  return 0;
}

/// Returns the thread count that it tuned for.
int tune_first(const std::vector<converter::Network>& networks, TuneRequest request,
               const converter::Conversion& conversion, const support::Environment& environment,
               Console& console) {
  const int opt_level = request.graph_flags.opt_level;
  add_whole_models(networks, opt_level, request.search_graphs, request.options, environment,
                   console.observer());
  std::optional<support::Watchdog> watchdog(std::in_place);
  const dump::Workload workload = workload_of(networks, opt_level, request.options, environment);
  if (workload.tasks.empty()) return conversion.target.threads;
  const tuner::Report report = tuner::tune_workload(workload, request.options, environment,
                                                    console.observer(), [&] { watchdog.reset(); });
  console.clear_bar();
  print(summarize(report));
  support::throw_if_interrupted();
  if (const auto failed = report.count(tuner::Status::Failed); failed > 0) {
    throw std::runtime_error(fmt::format(
        "{} subgraphs failed, so nothing was written; \"Not tuned\" says why.", failed));
  }
  return report.threads;
}

void check_conversion_flags(const AtcFlags& flags, bool tuning, bool mixes_precision) {
  if (!flags.shared.model.output) {
    throw std::invalid_argument(flags.shared.model.model
                                    ? "--output is required: --output m writes m.om."
                                    : "--output is required. Give it a folder for the .om files.");
  }
  if (!tuning && ((flags.shared.time_budget && !mixes_precision) || flags.shared.max_trials)) {
    throw std::invalid_argument(
        "--time_budget and --max_trials limit tuning. Add --auto_tune_mode \"RL,GA\" to tune.");
  }
  for (const std::string& file : flags.shared.reports) {
    if (!file.ends_with(".json")) reject("--report", file, "a file name that ends in .json");
    support::check_writable(file, "--report " + file);
  }
}

}  // namespace

int run_atc(const AtcFlags& flags) {
  if (choice<bool>("--mode", flags.mode, "0 to convert a model, or 1 to describe an .om file",
                   {{"0", false}, {"1", true}})
          .value_or(false)) {
    return describe_om(flags);
  }
  if (flags.om || flags.json) throw std::invalid_argument("--om and --json go only with --mode 1.");
  if (!flags.shared.model.given()) {
    throw std::invalid_argument(
        "--model or --singleop is required: atc --model m.onnx --output m. See atc --help.");
  }
  support::catch_signals();
  support::Environment environment = support::read_environment();
  TuneFlags shared = flags.shared;
  if (flags.soc_version) imply_target(*flags.soc_version, shared.device);
  TuneRequest request = interpret(shared, environment);
  const target::Chip chip =
      flags.soc_version
          ? converter::chip_named(*flags.soc_version, request.device.api, request.device.index)
          : request.device.chip();
  // For a portable CPU name, `options.chip` stays this machine, so its bank is tuned and used.
  if (chip.gpu) request.options.chip = chip;
  const bool tuning = flags.shared.auto_tune_mode && request.options.tuning;
  const precision::Request wanted = precision::parse_request(flags.shared.model);
  const bool mixes_precision = wanted.mode == precision::Mode::Mixed;
  if (request.options.threads > kMostThreads) {
    reject("--threads", flags.shared.threads.value_or(""), fmt::format("at most {}", kMostThreads));
  }
  Console console(request.log_level, request.progress_bar, environment.color, "atc");
  for (const std::string& warning : request.warnings) console.log(tuner::Level::Warning, warning);
  converter::Conversion conversion{
      .target = plan::target_for(chip, request.options.threads.value_or(target::default_threads()),
                                 environment),
      .bank = bank_for(flags, environment,
                       tuning || mixes_precision ? bank::Purpose::Tuning : bank::Purpose::Reuse,
                       request.options.chip, console),
      .graph_flags = request.graph_flags,
      .cache_mode = choice<converter::CacheMode>("--op_compiler_cache_mode", flags.cache_mode,
                                                 "enable, disable or force",
                                                 {{"enable", converter::CacheMode::Enable},
                                                  {"disable", converter::CacheMode::Disable},
                                                  {"force", converter::CacheMode::Force}})
                        .value_or(converter::CacheMode::Enable),
      .worker = request.options.worker};
  check_conversion_flags(flags, tuning, mixes_precision);
  const bool native = chip.gpu ? chip.gpu->devices > 0 : chip.isa() == target::host_chip().isa();
  if (!native && tuning) {
    throw std::invalid_argument(fmt::format(
        "this machine tunes only for its own {}, and --soc_version {} {} another. "
        "Leave out --auto_tune_mode, or convert on a machine of that kind.",
        chip.gpu ? "devices" : "instruction set", chip.soc_version, chip.gpu ? "is" : "has"));
  }
  if (!native && !chip.gpu)
    conversion.bank = {.folder = conversion.bank.folder.parent_path() / chip.soc_version};

  std::vector<converter::Network> networks = [&] {
    const support::Watchdog watchdog;
    return read_networks(flags.shared.model, chip.gpu.has_value(), request.graph_flags.opt_level);
  }();
  describe_networks(networks, console.observer());
  precision::PrecisionChoice chosen(
      wanted, networks,
      {conversion.target, request.graph_flags.opt_level, conversion.bank, request.options,
       environment, console.observer(), tuning});
  console.clear_bar();
  support::throw_if_interrupted();
  if (tuning) {
    conversion.target.threads = tune_first(networks, request, conversion, environment, console);
  }
  const std::vector<ConvertedSubgraph> subgraphs = convert(
      networks, conversion, environment, console.observer(),
      [](const std::string& line) { print(line + '\n'); }, chosen.file_check());
  print(chosen.summary());
  print(converter::count_sources(subgraphs) + '\n');
  if (native &&
      std::ranges::count(subgraphs, "exact", &ConvertedSubgraph::source) < std::ssize(subgraphs)) {
    const std::string command = tuning_command(flags, chip, environment);
    // A second search may choose another mixture, so the run that tunes must also write the file.
    print(mixes_precision
              ? fmt::format("To tune it too, run this instead:\n  {} --output={}\n", command,
                            support::shell_word(flags.shared.model.output.value_or("")))
              : fmt::format("To tune the rest, run this and then convert again:\n  {}\n", command));
  }
  for (const std::string& file : flags.shared.reports) {
    support::write_text(file, conversion_report(conversion, subgraphs, chosen.report(),
                                                support::now_s() - flags.shared.started_s));
  }
  print(kAtcSuccess);
  return 0;
}

}  // namespace aoe::cli
