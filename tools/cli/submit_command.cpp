#include "tools/cli/submit_command.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <set>
#include <sstream>
#include <stdexcept>
#include <system_error>

#include "bank/files.h"
#include "bank/json_lines.h"
#include "bank/maintenance.h"
#include "compiler/plan/bank_location.h"
#include "graph/key.h"
#include "subgraph_dump/folder.h"
#include "tools/cli/outputs.h"
#include "tools/cli/slurm_job.h"
#include "tools/cli/tune_flags.h"
#include "tuner/intake.h"

namespace aoe::cli {
namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;

constexpr double kUnboundedRunS = 600;

bool is_wait(const std::string& option) { return option == "--wait" || option == "-W"; }

void check_sbatch_options(const Arguments& options) {
  for (const std::string& option : options) {
    if (option.starts_with("--array") || option.starts_with("-a") || option.starts_with("--wrap")) {
      throw std::invalid_argument(fmt::format(
          "sbatch's {} cannot be given: aoe submit makes the array, and --shards is its size.",
          option));
    }
  }
}

fs::path make_job_folder(const std::string& typed, const support::Environment& environment) {
  fs::path folder = typed;
  if (typed.empty()) {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    folder = environment.work_path /
             fmt::format("aoe_job_{:%Y%m%d%H%M%S}_{}", *::localtime_r(&now, &local), ::getpid());
  }
  if (fs::weakly_canonical(fs::absolute(folder)).string().find('\\') != std::string::npos) {
    throw std::invalid_argument(fmt::format(
        "Slurm cannot write logs under a path with a backslash, as {} is. Give --job_path another.",
        fs::absolute(folder).string()));
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && !fs::is_empty(folder)) error = std::make_error_code(std::errc::directory_not_empty);
  if (error) {
    throw std::invalid_argument(fmt::format(
        "{} cannot be the job's folder: {}. Give --job_path a new one that the nodes can reach.",
        folder.string(), error.message()));
  }
  return fs::canonical(folder);
}

/// What a task needs of the bank, to skip what is tuned and to start from near shapes. A node's
/// chip is not known yet, so that is of every chip.
bank::ChipEntries known_entries(const fs::path& root, const tuner::Intake& intake,
                                const dump::Workload& inference) {
  std::set<std::string> families;
  for (const dump::Task* task : intake.tasks) {
    families.insert(graph::make_key(task->subgraph, 1).family);
  }
  for (const dump::Task& task : inference.tasks) {
    families.insert(graph::make_key(task.subgraph, 1).family);
  }
  bank::ChipEntries known;
  if (!fs::exists(root)) return known;
  for (const fs::path& chip : bank::chip_folders(root)) {
    auto& entries = known[chip.filename().string()];
    entries = bank::read_entries(chip, bank::Database::Scope::Current);
    std::erase_if(entries, [&](const auto& entry) { return !families.contains(entry.family); });
    std::ranges::transform(entries, entries.begin(), bank::without_author);
  }
  return known;
}

void write_known(const fs::path& file, const bank::ChipEntries& known) {
  std::ostringstream out;
  for (const auto& [chip, entries] : known) bank::write_json_lines(out, chip, entries);
  write_exactly(file, out.view());
}

/// A task may start hours from now, and must split the same input as the others.
Arguments copy_input(const SubmitFlags& flags, const TuneRequest& request, const fs::path& folder) {
  dump::copy_dump(request.input, folder / kJobDump);
  Arguments arguments;
  for (auto [name, value] : flags.typed) {
    if (name == "--dump_path" || name == "--python") continue;
    if (name == "--tune_ops_file") {
      value = "tune_ops.json";
      write_file(folder / value, tuner::to_json(request.options.filter.value()) + '\n');
    }
    arguments.push_back(fmt::format("{}={}", name, value));
  }
  if (const fs::path& python = request.options.python; !python.empty()) {
    arguments.push_back("--python=" + python.string());
  }
  return arguments;
}

struct Submission {
  std::string id;
  toolchain::ProcessResult ending;
};

/// Slurm takes a log's whole path for a pattern, the working directory included.
std::string output_option(const fs::path& folder, const char* pattern) {
  std::string escaped;
  for (const char c : folder.string()) escaped += c == '%' ? "%%" : std::string(1, c);
  return fmt::format("--output={}/{}", escaped, pattern);
}

/// Later options win, so `ours` go after the user's.
Submission sbatch(const fs::path& program, const fs::path& script, const char* log,
                  const Arguments& users, const Arguments& ours, const char* what) {
  Arguments arguments{program.string(), "--parsable", "--chdir=" + script.parent_path().string(),
                      output_option(script.parent_path(), log)};
  arguments.insert(arguments.end(), users.begin(), users.end());
  arguments.insert(arguments.end(), ours.begin(), ours.end());
  arguments.push_back(script.string());
  toolchain::Process process({arguments});
  std::string id;
  // A site's filter may print lines of its own first.
  while (id.empty()) {
    const std::optional<std::string> line = process.read_line({});
    if (!line) {
      throw std::runtime_error(
          fmt::format("{} was not submitted: sbatch {}", what, process.finish({}).describe()));
    }
    id = line->substr(0, line->find(';'));
    if (id.find_first_not_of("0123456789") != std::string::npos) id.clear();
  }
  print("Submitted {} as job {}\n", what, id);
  const toolchain::ProcessResult ending = process.finish({});
  if (!ending.errors.empty()) print_error(ending.errors + '\n');
  return {id, ending};
}

int submit_job(const fs::path& program, const SlurmJob& job, const Arguments& options) {
  Arguments at_once = options;
  std::erase_if(at_once, is_wait);
  const Submission array =
      sbatch(program, job.folder / kJobTuneScript, "shard-%a.log", at_once, {}, "the tuning array");
  Submission merge;
  try {
    // After any end, so that a lost task costs the others nothing.
    merge = sbatch(program, job.folder / kJobMergeScript, "merge.log", options,
                   {"--dependency=afterany:" + array.id, "--job-name=aoe-merge", "--nodes=1",
                    "--ntasks=1", "--cpus-per-task=1"},
                   "the merge");
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}\nOnce job {} has ended, run: aoe collect {}",
                                         error.what(), array.id, shell_word(job.folder.string())));
  }
  const fs::path log = job.folder / "merge.log";
  if (at_once.size() == options.size()) {
    print("{} will say how it went.\n", log.string());
  } else {
    std::ifstream lines(log);
    if (!lines && !merge.ending.succeeded()) {
      throw std::runtime_error(
          fmt::format("job {} failed, and left no log. Can the nodes reach {}?", merge.id,
                      job.folder.string()));
    }
    for (std::string line; std::getline(lines, line);) print("{}\n", line);
  }
  return merge.ending.succeeded() ? 0 : 1;
}

}  // namespace

int run_submit(const SubmitFlags& flags) {
  const support::Environment environment = support::read_environment();
  // The flags are checked as a task will see them.
  TuneFlags of_a_task = flags.tuning;
  of_a_task.shard = fmt::format("0/{}", flags.shards);
  TuneRequest request = interpret(of_a_task, environment);
  request.options.shard.reset();
  check_sbatch_options(flags.sbatch_options);
  const auto sbatch_program = toolchain::find_program("sbatch", environment.search_path);
  if (!sbatch_program && !flags.dry_run) {
    throw std::invalid_argument(
        "sbatch is not on PATH. Submit from a Slurm login node, or split the work yourself with "
        "--shard I/N.");
  }
  const fs::path bank_root =
      plan::locate_bank(environment, bank::Purpose::Tuning).folder.parent_path();
  dump::Workload workload = dump::read_workload(request.input, request.consumer);
  if (request.for_inference) workload = dump::inference_workload(workload);
  if (!workload.problems.empty()) {
    throw std::invalid_argument(fmt::format("{}", fmt::join(workload.problems, "\naoe: ")));
  }
  const tuner::Intake intake = tuner::take_in(workload, request.options, environment, {});
  const bank::ChipEntries known = known_entries(
      bank_root, intake,
      request.options.include_inference ? dump::inference_workload(workload) : dump::Workload{});

  SlurmJob job{.folder = make_job_folder(flags.job_path, environment),
               .program = toolchain::find_program(flags.tuning.program, environment.search_path)
                              .value_or(fs::canonical("/proc/self/exe")),
               .bank_root = bank_root,
               .shards = std::min(flags.shards, static_cast<int>(intake.tasks.size())),
               .threads = request.options.threads.value_or(workload.threads),
               .time_budget_s = request.options.time_budget_s.value_or(kUnboundedRunS),
               // These decide what is tuned, so they hold even under sbatch's --export=NONE.
               .variables = {{"REPEAT_TUNE", environment.repeat_tune ? "True" : "False"},
                             {"AOE_WINOGRAD", environment.winograd ? "True" : "False"}}};
  if (const fs::path& builtin = environment.builtin_bank_path; !builtin.empty()) {
    job.variables["AOE_BUILTIN_BANK_PATH"] = fs::absolute(builtin).string();
  }
  job.tuning_arguments = copy_input(flags, request, job.folder);
  write_known(job.folder / kJobKnown, known);
  write_job(job);
  // A default bank may not exist yet, and the merge is told of it by name.
  fs::create_directories(bank_root);

  print("{} subgraphs in {} shards of {} cores each, in {}\n", intake.tasks.size(), job.shards,
        job.threads, job.folder.string());
  return flags.dry_run ? 0 : submit_job(*sbatch_program, job, flags.sbatch_options);
}

}  // namespace aoe::cli
