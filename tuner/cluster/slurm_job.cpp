#include "tuner/cluster/slurm_job.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <stdexcept>

#include "bank/files.h"
#include "bank/json_lines.h"
#include "bank/maintenance.h"
#include "compiler/plan/bank_location.h"
#include "graph/key.h"
#include "subgraph_dump/folder.h"
#include "support/output_file.h"
#include "support/text.h"
#include "support/text_file.h"
#include "tuner/problems/select_tasks.h"

namespace aoe::tuner {
namespace {

namespace fs = std::filesystem;

constexpr int kJobVersion = 1;
/// For the compilers and the reference, which a task that tunes a device mostly waits for.
constexpr int kCoresBesideDevice = 4;
// Within the job's folder.
constexpr const char* kJobNote = "job.json";
constexpr const char* kJobDump = "graphs";
constexpr const char* kJobKnown = "known.jsonl";
constexpr const char* kJobFilter = "tune_ops.json";

// Options on sbatch's command line override the #SBATCH lines. Those lines contain no text from the
// user, as Slurm has its own quoting rules.
constexpr const char* kTuneScript = R"(#!/usr/bin/env bash
#SBATCH --job-name=aoe-tune
#SBATCH --array=0-{last}
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task={threads}
#SBATCH --hint=nomultithread
{gpu}#SBATCH --time={minutes}
#SBATCH --requeue
#SBATCH --output=shard-%a.log
#SBATCH --open-mode=append
set -eu
cd {folder}
{exports}
# Each task has its own bank, so no lock crosses hosts. A requeued task resumes from it.
shard=$SLURM_ARRAY_TASK_ID
export TUNE_BANK_PATH=$PWD/shard-$shard
mkdir -p "$TUNE_BANK_PATH"
rm -f "$TUNE_BANK_PATH/report.json"
{aoe} bank import {known}
exec {aoe} {input} --shard "$shard/{shards}" \
  --report "$TUNE_BANK_PATH/report.json" {arguments}
)";

constexpr const char* kMergeScript = R"(#!/usr/bin/env bash
#SBATCH --time=10
#SBATCH --output=merge.log
#SBATCH --open-mode=append
export TUNE_BANK_PATH={bank}
exec {aoe} collect {folder}
)";

int shards_of_job(const fs::path& folder) {
  try {
    const auto note = support::read_json_file(folder / kJobNote);
    if (note.at("version") != kJobVersion)
      throw std::invalid_argument("it is from a newer release");
    return note.at("shards").get<int>();
  } catch (const std::exception& error) {
    throw std::invalid_argument(fmt::format(
        "{} cannot be read as a folder that aoe submit made: {}.", folder.string(), error.what()));
  }
}

/// Empty if the shard's task finished without a failure.
std::string fault_of_shard(const fs::path& shard) {
  if (!fs::exists(shard)) return "never started";
  const auto report = nlohmann::json::parse(std::ifstream(shard / "report.json"), nullptr, false);
  if (!report.is_object()) return "was lost before it finished";
  if (report.value("interrupted", true)) return "was interrupted";
  const auto failed = std::ranges::count_if(
      report.at("subgraphs"), [](const auto& row) { return row.at("status") == "failed"; });
  return failed == 0 ? "" : fmt::format("failed on {} of its subgraphs", failed);
}

fs::path make_job_folder(fs::path folder, const support::Environment& environment) {
  if (folder.empty()) folder = environment.work_path / ("aoe_job_" + support::unique_suffix());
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

/// The entries that a task needs in order to skip what is tuned and to start from near shapes. The
/// nodes' chip is not known yet, so this takes them from every chip's bank.
bank::ChipEntries known_entries(const fs::path& root, const std::set<std::string>& families) {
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
  support::write_bytes(file, out.view());
}

std::string quoted_arguments(const SlurmRequest& request, const WorkloadOptions& options) {
  std::vector<std::string> arguments = request.arguments;
  if (options.filter) arguments.push_back(fmt::format("--tune_ops_file={}", kJobFilter));
  if (!options.python.empty()) arguments.push_back("--python=" + options.python.string());
  std::ranges::transform(arguments, arguments.begin(), support::shell_word);
  return fmt::to_string(fmt::join(arguments, " "));
}

/// These variables decide what is tuned, so they must hold even under sbatch's --export=NONE.
std::string exports_of(const support::Environment& environment) {
  std::string exports = fmt::format("export AOE_WINOGRAD={}\nexport REPEAT_TUNE={}\n",
                                    environment.winograd ? "True" : "False",
                                    environment.repeat_tune ? "True" : "False");
  if (const fs::path& builtin = environment.builtin_bank_path; !builtin.empty()) {
    exports += fmt::format("export AOE_BUILTIN_BANK_PATH={}\n",
                           support::shell_word(fs::absolute(builtin).string()));
  }
  return exports;
}

/// Makes the job's folder, with all but the input, which the flag `input` gives to each task.
SlurmJob write_job(SlurmJob job, const std::string& input, const std::set<std::string>& families,
                   const SlurmRequest& request, const WorkloadOptions& options,
                   const support::Environment& environment) {
  const fs::path bank_root =
      plan::locate_bank(environment, bank::Purpose::Tuning).folder.parent_path();
  const bank::ChipEntries known = known_entries(bank_root, families);
  if (request.on_device) job.threads = kCoresBesideDevice;
  job.folder = make_job_folder(request.folder, environment);
  if (options.filter) support::write_text(job.folder / kJobFilter, to_json(*options.filter) + '\n');
  write_known(job.folder / kJobKnown, known);

  using fmt::arg;
  const std::string aoe = support::shell_word(request.program.string());
  const std::string folder = support::shell_word(job.folder.string());
  // The budget with its tolerance, plus time to start on a slow file system.
  const long minutes =
      std::lround(std::ceil(options.time_budget_s.value_or(kLongestRunS) * 1.1 / 60)) + 3;
  support::write_bytes(
      job.folder / kTuneScriptName,
      fmt::format(fmt::runtime(kTuneScript), arg("last", job.shards - 1), arg("shards", job.shards),
                  arg("threads", job.threads), arg("minutes", minutes), arg("folder", folder),
                  arg("exports", exports_of(environment)), arg("aoe", aoe), arg("known", kJobKnown),
                  arg("gpu", request.asks_for_gpu ? "#SBATCH --gres=gpu:1\n" : ""),
                  arg("input", input), arg("arguments", quoted_arguments(request, options))));
  support::write_bytes(
      job.folder / kMergeScriptName,
      fmt::format(fmt::runtime(kMergeScript), arg("aoe", aoe), arg("folder", folder),
                  arg("bank", support::shell_word(bank_root.string()))));
  support::write_bytes(
      job.folder / kJobNote,
      nlohmann::json{{"version", kJobVersion}, {"shards", job.shards}}.dump() + '\n');
  // A default bank may not exist yet, and the merge script names it.
  fs::create_directories(bank_root);
  return job;
}

}  // namespace

SlurmJob prepare_slurm_job(const SlurmRequest& request, const dump::Workload& workload,
                           const WorkloadOptions& options,
                           const support::Environment& environment) {
  const TaskSelection selected = select_tasks(workload, options, environment, {});
  std::set<std::string> families;
  for (const dump::Task* task : selected.tasks) {
    families.insert(graph::make_key(task->subgraph, 1).family);
  }
  if (options.include_inference) {
    const dump::Workload inference = dump::inference_workload(workload);
    for (const dump::Task& task : inference.tasks) {
      families.insert(graph::make_key(task.subgraph, 1).family);
    }
  }
  const SlurmJob job =
      write_job({.subgraphs = selected.tasks.size(),
                 .shards = std::min(request.shards, static_cast<int>(selected.tasks.size())),
                 .threads = options.threads.value_or(workload.threads)},
                fmt::format("--dump_path {}", kJobDump), families, request, options, environment);
  dump::copy_dump(request.input, job.folder / kJobDump);
  return job;
}

SlurmJob prepare_slurm_job(const SlurmRequest& request, const std::string& family,
                           const WorkloadOptions& options,
                           const support::Environment& environment) {
  return write_job(
      {.subgraphs = 1, .shards = request.shards, .threads = options.threads.value_or(1)},
      "--problem " + support::shell_word(fs::absolute(request.input).string()), {family}, request,
      options, environment);
}

ShardResults read_shards(const fs::path& folder) {
  ShardResults results{shards_of_job(folder)};
  for (int index = 0; index < results.shards; ++index) {
    const fs::path shard = folder / fmt::format("shard-{}", index);
    if (fs::is_directory(shard) && !bank::chip_folders(shard).empty())
      results.banks.push_back(shard);
    if (const std::string fault = fault_of_shard(shard); !fault.empty()) {
      const std::string log = shard.string() + ".log";
      results.faults.push_back(fmt::format("shard {}/{} {}{}", index, results.shards, fault,
                                           fs::exists(log) ? ": see " + log : "."));
    }
  }
  return results;
}

}  // namespace aoe::tuner
