#include "tools/cli/slurm_job.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string_view>

#include "bank/files.h"
#include "compiler/plan/bank_location.h"
#include "support/text_file.h"
#include "tools/cli/bank_command.h"
#include "tools/cli/outputs.h"

namespace aoe::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kJobVersion = 1;
constexpr const char* kJobNote = "job.json";

// Options on sbatch's command line win over these. No user's text is among them, as Slurm has
// quoting rules of its own.
constexpr const char* kTuneScript = R"(#!/usr/bin/env bash
#SBATCH --job-name=aoe-tune
#SBATCH --array=0-{last}
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task={threads}
#SBATCH --hint=nomultithread
#SBATCH --time={minutes}
#SBATCH --requeue
#SBATCH --output=shard-%a.log
#SBATCH --open-mode=append
set -eu
cd {folder}
{exports}
# A bank of its own needs no lock across hosts, and is where a requeued task resumes from.
shard=$SLURM_ARRAY_TASK_ID
export TUNE_BANK_PATH=$PWD/shard-$shard
mkdir -p "$TUNE_BANK_PATH"
rm -f "$TUNE_BANK_PATH/report.json"
{aoe} bank import {known}
exec {aoe} --dump_path {dump} --shard "$shard/{shards}" \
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
    if (note.at("version") != kJobVersion) throw std::invalid_argument("it is a newer release's");
    return note.at("shards").get<int>();
  } catch (const std::exception& error) {
    throw std::invalid_argument(fmt::format(
        "{} cannot be read as a folder that aoe submit made: {}.", folder.string(), error.what()));
  }
}

/// Empty if the shard's task came to a good end.
std::string fault_of_shard(const fs::path& shard) {
  if (!fs::exists(shard)) return "never started";
  const auto report = nlohmann::json::parse(std::ifstream(shard / "report.json"), nullptr, false);
  if (!report.is_object()) return "was lost before it finished";
  if (report.value("interrupted", true)) return "was interrupted";
  const auto failed = std::ranges::count_if(
      report.at("subgraphs"), [](const auto& row) { return row.at("status") == "failed"; });
  return failed == 0 ? "" : fmt::format("failed on {} of its subgraphs", failed);
}

}  // namespace

std::string shell_word(const std::string& text) {
  const auto harmless = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./,:=+").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, harmless)) return text;
  std::string word = "'";
  for (const char c : text) {
    // sbatch reads a script by lines, quoted or not, and would take "#PBS" after a break for an
    // option.
    if (c == '\n' || c == '\r') {
      word += c == '\n' ? R"('$'\n'')" : R"('$'\r'')";
    } else {
      word += c == '\'' ? R"('\'')" : std::string(1, c);
    }
  }
  return word + '\'';
}

void write_job(const SlurmJob& job) {
  using fmt::arg;
  std::string exports;
  for (const auto& [name, value] : job.variables) {
    exports += fmt::format("export {}={}\n", name, shell_word(value));
  }
  std::vector<std::string> arguments(job.tuning_arguments.size());
  std::ranges::transform(job.tuning_arguments, arguments.begin(), shell_word);
  const std::string aoe = shell_word(job.program.string());
  const std::string folder = shell_word(job.folder.string());
  // The budget's tolerance, and time to start on a slow file system.
  const long minutes = std::lround(std::ceil(job.time_budget_s * 1.1 / 60)) + 3;

  write_exactly(job.folder / kJobTuneScript,
                fmt::format(fmt::runtime(kTuneScript), arg("last", job.shards - 1),
                            arg("shards", job.shards), arg("threads", job.threads),
                            arg("minutes", minutes), arg("folder", folder), arg("exports", exports),
                            arg("aoe", aoe), arg("known", kJobKnown), arg("dump", kJobDump),
                            arg("arguments", fmt::to_string(fmt::join(arguments, " ")))));
  write_exactly(job.folder / kJobMergeScript,
                fmt::format(fmt::runtime(kMergeScript), arg("aoe", aoe), arg("folder", folder),
                            arg("bank", shell_word(job.bank_root.string()))));
  write_exactly(job.folder / kJobNote,
                nlohmann::json{{"version", kJobVersion}, {"shards", job.shards}}.dump() + '\n');
}

int run_collect(const fs::path& folder) {
  const int shards = shards_of_job(folder);
  const fs::path into =
      plan::locate_bank(support::read_environment(), bank::Purpose::Tuning).folder;
  std::vector<std::string> banks;
  std::vector<std::string> faults;
  for (int index = 0; index < shards; ++index) {
    const fs::path shard = folder / fmt::format("shard-{}", index);
    if (fs::is_directory(shard) && !bank::chip_folders(shard).empty()) banks.push_back(shard);
    if (const std::string fault = fault_of_shard(shard); !fault.empty()) {
      const std::string log = shard.string() + ".log";
      faults.push_back(fmt::format("shard {}/{} {}{}", index, shards, fault,
                                   fs::exists(log) ? ": see " + log : "."));
    }
  }
  const bool merged = merge_banks(into, banks) == 0;
  print("{} of {} shards finished.\n", shards - std::ssize(faults), shards);
  for (const std::string& fault : faults) print_error("aoe: {}\n", fault);
  if (!faults.empty()) {
    print_error("aoe: what they found is merged, and the same aoe submit tunes the rest.\n");
  }
  return merged && faults.empty() ? 0 : 1;
}

}  // namespace aoe::cli
