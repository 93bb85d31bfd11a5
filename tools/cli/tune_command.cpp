#include "tools/cli/tune_command.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <stdexcept>

#include "compiler/plan/bank_location.h"
#include "compiler/plan/banked_choices.h"
#include "compiler/plan/selection.h"
#include "converter/conversion.h"
#include "converter/precision/precision.h"
#include "support/output_file.h"
#include "support/signals.h"
#include "support/watchdog.h"
#include "target/cores.h"
#include "tools/cli/console.h"
#include "tools/cli/print.h"
#include "tools/cli/problem_flags.h"
#include "tools/cli/tune_flags.h"
#include "tuner/problems/graph_search.h"
#include "tuner/problems/precompile.h"
#include "tuner/problems/select_tasks.h"
#include "tuner/problems/tune_workload.h"
#include "tuner/report/summary.h"
#include "tuner/user/tune_problem.h"

namespace aoe::cli {
namespace {

namespace fs = std::filesystem;

void check_report(const fs::path& file) {
  if (file.extension() != ".json" && file.extension() != ".html") {
    throw std::invalid_argument(fmt::format(
        "--report takes a file name that ends in .json or .html, not \"{}\".", file.string()));
  }
  support::check_writable(file, "--report " + file.string());
}

fs::path result_file(const support::Environment& environment) {
  fs::path file =
      environment.work_path / fmt::format("aoe_result_opat_{}.json", support::unique_suffix());
  support::check_writable(file,
                          environment.work_path.empty()
                              ? "the working directory (use --report or ASCEND_WORK_PATH instead)"
                              : "ASCEND_WORK_PATH=" + environment.work_path.string());
  return file;
}

int exit_status(const tuner::Report& report) {
  if (report.interrupted) return support::kInterruptedStatus;
  if (report.count(tuner::Status::Failed) > 0) return 1;
  return report.input_errors.empty() ? 0 : 2;
}

void write_report_files(const tuner::Report& report, const TuneFlags& flags) {
  for (const std::string& file : flags.reports) {
    support::write_text(file,
                        file.ends_with(".html") ? tuner::to_html(report) : tuner::to_json(report));
  }
}

void write_result(const tuner::Report& report, const fs::path& result) {
  if (result.empty()) return;
  support::write_text(result, tuner::to_ascend_json(report));
  print(fmt::format("Result: {}\n", result.string()));
}

void write_reports(const tuner::Report& report, const TuneFlags& flags, const fs::path& result) {
  print(summarize(report));
  write_report_files(report, flags);
  write_result(report, result);
}

/// Prints the last line, and returns the exit status.
int finish_run(const tuner::Report& report, const TuneFlags& flags) {
  if (report.interrupted) {
    print_error("aoe: interrupted. The bank has what was found, and the same command resumes.\n");
  } else {
    print(fmt::format("[Aoe]Aoe process finished,cost time {:.0f}s.\n",
                      support::now_s() - flags.started_s));
  }
  return exit_status(report);
}

/// When to give up on reading and optimising the input.
double preparation_deadline_s(const tuner::WorkloadOptions& options) {
  // Under any budget, there is time to list the subgraphs of a small input.
  constexpr double kLeastS = 0.5;
  if (!options.time_budget_s) return std::numeric_limits<double>::infinity();
  return options.started_s + std::max(*options.time_budget_s, kLeastS);
}

/// The report of a run that ends before it knows its subgraphs.
tuner::Report report_without_subgraphs(const TuneRequest& request, const target::Chip& chip,
                                       const support::Environment& environment) {
  const bool interrupted = support::interruption().stop;
  const char* reason =
      interrupted
          ? "the run was interrupted while it was being read"
          : "the time budget ran out while it was being read and optimised. Raise --time_budget";
  return {.name = request.input.string(),
          .soc_version = chip.soc_version,
          .bank = plan::locate_bank(environment, bank::Purpose::Reuse, chip).folder,
          .seconds = support::now_s() - request.options.started_s,
          .interrupted = interrupted,
          .untuned = {{request.input.filename().string(), reason, 1}}};
}

/// Only the first failure of each kind had a warning, and in a user's space most tilings may fail.
std::string count_failures(const tuner::JobReport& row) {
  std::string counts;
  for (const auto& [kind, count] : row.failures) {
    counts += fmt::format("{}{} ({})", counts.empty() ? "" : ", ", kind, count);
  }
  if (counts.empty()) return "";
  return fmt::format("Failed trials: {}. aoe reproduce lists the latest.\n", counts);
}

int run_problem(TuneFlags flags, TuneRequest request, const support::Environment& environment,
                const fs::path& result) {
  std::optional<support::Watchdog> watchdog(std::in_place);
  const t1::ProblemFile file = read_problem(flags.problem);
  follow_settings(file, flags, request);
  watchdog.reset();
  request.options.chip = chip_of_problem(file, flags.problem, flags.device, environment);
  const auto is_t4 = [](const std::string& name) { return name.ends_with(".t4.json"); };
  std::vector<std::string> t4_files;
  std::ranges::copy_if(flags.reports, std::back_inserter(t4_files), is_t4);
  std::erase_if(flags.reports, is_t4);
  if (const fs::path& named = file.settings.results_file; !named.empty() && t4_files.empty()) {
    support::check_writable(named, "General.OutputFile, " + named.string() + ',');
    t4_files.push_back(named);
  }

  Console console(request.log_level, request.progress_bar, environment.color);
  for (const std::string& warning : file.warnings) console.log(tuner::Level::Warning, warning);
  const auto [report, t4_results] = tuner::tune_problem(
      {file, request.options, environment, console.observer(),
       flags.device.number ? std::optional(request.device.index) : std::nullopt});
  console.clear_bar();
  const tuner::JobReport& row = report.subgraphs.front();
  if (row.status != tuner::Status::Failed) print(summarize(report) + count_failures(row));
  write_report_files(report, flags);
  for (const std::string& name : t4_files) support::write_text(name, t4_results);
  write_result(report, result);
  if (row.status == tuner::Status::Failed) {
    print_error(fmt::format("aoe: {} is not tuned, as {}\n", row.description, row.reason));
  }
  return finish_run(report, flags);
}

int threads_for_dump(int dumped, const tuner::WorkloadOptions& options) {
  return std::min(options.threads.value_or(dumped), target::usable_cores());
}

/// Also sets the request's device and chip. Graphs are cut as `torch.compile` will cut them.
dump::Workload read_dump(TuneRequest& request, const support::Environment& environment) {
  std::optional<bank::Snapshot> snapshot;
  const auto with_choices = [&](const graph::Graph& graph, graph::OptimizeOptions options,
                                int threads) {
    std::vector<std::string> ignored;  // Tuning reads the bank again, and warns.
    if (!snapshot) snapshot = plan::read_bank(environment, target::host_chip(), ignored);
    return plan::with_banked_choices(graph, std::move(options), *snapshot,
                                     threads_for_dump(threads, request.options));
  };
  dump::Workload workload =
      dump::read_workload(request.input, request.consumer,
                          request.device.has_target && !request.device.api, with_choices);
  if (!request.device.has_target) request.device.api = tuner::dumped_device(workload);
  tuner::retarget(workload, request.device.api);
  request.options.chip = request.device.chip();
  return workload;
}

/// `--job_type 1`. Returns whether a choice has changed.
bool search_dump(const dump::Workload& workload, const TuneRequest& request,
                 const support::Environment& environment, Console& console) {
  const char* obstacle = nullptr;
  if (request.for_inference) {
    obstacle = "a dump does not hold the exported model, so give it that with --model";
  } else if (workload.mode != aten::Mode::Graph || request.device.api) {
    obstacle = "in eager mode and on a device, PyTorch calls one kernel at a time";
  } else if (!workload.input_errors.empty() || workload.recordings.empty() ||
             workload.recordings.front().steps.empty()) {
    obstacle = "a part of the dump could not be used";
  }
  if (obstacle != nullptr) {
    console.log(tuner::Level::Warning,
                fmt::format("--job_type 1 searches the choices that span kernels, but {}. This "
                            "dump is tuned as with --job_type 2.",
                            obstacle));
    return false;
  }
  const tuner::WholeModel step = tuner::compiled_step(workload);
  return tuner::search_graphs({&step, 1}, threads_for_dump(workload.threads, request.options),
                              request.options, environment, console.observer());
}

}  // namespace

int run_tune(const TuneFlags& flags) {
  support::catch_signals();
  const support::Environment environment = support::read_environment();
  TuneRequest request = interpret(flags, environment);
  for (const std::string& file : flags.reports) check_report(file);
  const fs::path result = flags.reports.empty() ? result_file(environment) : "";
  if (flags.problem.file) return run_problem(flags, request, environment, result);

  Console console(request.log_level, request.progress_bar, environment.color);
  for (const std::string& warning : request.warnings) console.log(tuner::Level::Warning, warning);
  const precision::Request wanted = precision::parse_request(flags.model);
  // The error is measured on the converted model.
  const bool measures_error = wanted.mode != precision::Mode::KeepDtype && flags.model.samples;
  const bool converting =
      flags.model.given() && (flags.model.output || flags.precompile_only ||
                              request.graph_flags.dump_as_text || measures_error);
  target::Chip& chip = request.options.chip;
  std::optional<support::Watchdog> watchdog;
  const auto start_watchdog = [&] {
    const auto give_up = [&, chip] {
      const tuner::Report report = report_without_subgraphs(request, chip, environment);
      write_reports(report, flags, result);
      return finish_run(report, flags);
    };
    // The budget limits tuning. A model that is to be converted must be read in any case.
    watchdog.emplace(give_up, converting ? std::numeric_limits<double>::infinity()
                                         : preparation_deadline_s(request.options));
  };
  start_watchdog();
  std::vector<converter::Network> networks =
      read_networks(flags.model, request.device.api.has_value(), request.graph_flags.opt_level);
  describe_networks(networks, console.observer());
  std::optional<precision::PrecisionChoice> chosen;
  dump::Workload workload;
  if (flags.model.given()) {
    const int opt_level = request.graph_flags.opt_level;
    watchdog.reset();
    chip = request.device.chip();
    chosen.emplace(
        wanted, networks,
        precision::Setting{
            plan::target_for(chip, converter::tuning_threads(request.options, environment),
                             environment),
            opt_level, plan::locate_bank(environment, bank::Purpose::Reuse, chip), request.options,
            environment, console.observer(), request.options.tuning && !flags.precompile_only});
    add_whole_models(networks, opt_level, request.search_graphs, request.options, environment,
                     console.observer());
    start_watchdog();
    workload = workload_of(networks, opt_level, request.options, environment);
  } else {
    workload = read_dump(request, environment);
    if (request.search_graphs) {
      watchdog.reset();
      request.options.choices_changed = search_dump(workload, request, environment, console);
      start_watchdog();
      if (request.options.choices_changed) workload = read_dump(request, environment);
    }
    if (request.for_inference) workload = dump::inference_workload(workload);
  }

  const auto stop_watchdog = [&] { watchdog.reset(); };
  tuner::Report report = (flags.precompile_only ? tuner::precompile : tuner::tune_workload)(
      workload, request.options, environment, console.observer(), stop_watchdog);
  report.name = request.input.string();
  if (chosen) report.precision = chosen->report();
  console.clear_bar();

  write_reports(report, flags, result);
  for (const std::string& error : report.input_errors) print_error("aoe: {}\n", error);
  if (const auto failed = report.count(tuner::Status::Failed); failed > 0) {
    print_error("aoe: {} subgraphs failed; \"Not tuned\" says why.\n", failed);
  }
  if (converting && exit_status(report) == 0) {
    const converter::Conversion conversion{
        plan::target_for(chip, report.threads, environment),
        plan::locate_bank(environment, bank::Purpose::Reuse, chip), request.graph_flags,
        converter::CacheMode::Enable, request.options.worker};
    const auto print_line = [](const std::string& line) { print(line + '\n'); };
    print_line(
        converter::count_sources(convert(networks, conversion, environment, console.observer(),
                                         print_line, chosen.value().file_check())));
    report.precision = chosen.value().report();
    if (report.precision.error) write_report_files(report, flags);
  }
  if (chosen && exit_status(report) == 0) print(chosen->summary());
  return finish_run(report, flags);
}

}  // namespace aoe::cli
