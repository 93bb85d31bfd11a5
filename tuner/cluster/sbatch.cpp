#include "tuner/cluster/sbatch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <fstream>
#include <stdexcept>

#include "compiler/toolchain/process.h"
#include "support/environment.h"
#include "support/text.h"

namespace aoe::tuner {
namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;

// sbatch reads options from these variables too, and they override a script's #SBATCH lines.
constexpr std::array kGpuCountVariables{"SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE",
                                        "SBATCH_GPUS_PER_SOCKET", "SBATCH_GPUS_PER_TASK"};
constexpr std::array kOtherGpuVariables{
    "SBATCH_GRES_FLAGS",  "SBATCH_GPU_BIND",       "SBATCH_GPU_FREQ",  "SBATCH_CPUS_PER_GPU",
    "SBATCH_MEM_PER_GPU", "SBATCH_NTASKS_PER_GPU", "SBATCH_TRES_BIND", "SBATCH_TRES_PER_TASK"};
/// It would replace the array's range, and make an array of the merge.
constexpr const char* kArrayVariable = "SBATCH_ARRAY_INX";

struct Submission {
  std::string id;
  bool succeeded = false;
};

/// The start of a command that runs `sbatch` without those variables.
Arguments without_variables(const fs::path& sbatch, const std::string& names) {
  return {"/bin/sh", "-c", fmt::format(R"(unset {}; exec "$0" "$@")", names), sbatch.string()};
}

Submission run_sbatch(Arguments arguments, const fs::path& script, const char* log_pattern,
                      const Arguments& options, const char* what, const SbatchOutput& output) {
  const std::string folder = script.parent_path().string();
  // Slurm expands % anywhere in a log's path, including the working directory.
  const std::string log = boost::replace_all_copy(folder, "%", "%%") + '/' + log_pattern;
  arguments.insert(arguments.end(), {"--parsable", "--chdir=" + folder, "--output=" + log});
  arguments.insert(arguments.end(), options.begin(), options.end());
  arguments.push_back(script.string());
  toolchain::Process process({arguments});
  std::string id;
  // A site's submit filter may print other lines first.
  while (id.empty()) {
    const std::optional<std::string> line = process.read_line({});
    if (!line) {
      throw std::runtime_error(
          fmt::format("{} was not submitted: sbatch {}", what, process.finish({}).describe()));
    }
    id = line->substr(0, line->find(';'));
    if (id.find_first_not_of("0123456789") != std::string::npos) id.clear();
  }
  output.line(fmt::format("Submitted {} as job {}", what, id));
  const toolchain::ProcessResult result = process.finish({});
  if (!result.errors.empty()) output.errors(result.errors);
  return {id, result.succeeded()};
}

bool requests_gpus(const std::string& option) {
  return option.starts_with("-G") || option.starts_with("--gpus") || option == "--gres" ||
         option.starts_with("--gres=") || option.find("gres/gpu") != std::string::npos;
}

/// The merge needs no GPU, and would wait in the queue for one.
Arguments without_gpus(const Arguments& options) {
  Arguments kept;
  for (std::size_t i = 0; i < options.size(); ++i) {
    const std::string& option = options[i];
    const std::string name = option.substr(0, option.find('='));
    if (!requests_gpus(option) && !name.starts_with("--gpu-") && name != "--gres-flags" &&
        !name.starts_with("--tres-") && !(name.starts_with("--") && name.ends_with("-per-gpu"))) {
      kept.push_back(option);
    } else if (option == "-G" || (option.starts_with("--") && option == name)) {
      ++i;  // Its value is the next word.
    }
  }
  return kept;
}

}  // namespace

bool chooses_gpus(const Arguments& options) {
  const auto is_set = [](const char* name) { return !support::read_variable(name).empty(); };
  return std::ranges::any_of(options, requests_gpus) ||
         std::ranges::any_of(kGpuCountVariables, is_set) ||
         requests_gpus(support::read_variable("SBATCH_TRES_PER_TASK"));
}

void check_sbatch_options(const Arguments& options) {
  for (const std::string& option : options) {
    if (option.starts_with("--array") || option.starts_with("-a") || option.starts_with("--wrap")) {
      throw std::invalid_argument(fmt::format(
          "sbatch's {} cannot be given: aoe submit makes the array, and --shards is its size.",
          option));
    }
  }
}

bool submit_slurm_job(const fs::path& sbatch, const SlurmJob& job, const Arguments& options,
                      const SbatchOutput& output) {
  Arguments array_options = options;
  const bool wait = std::erase(array_options, "--wait") + std::erase(array_options, "-W") > 0;
  const Submission array =
      run_sbatch(without_variables(sbatch, kArrayVariable), job.folder / kTuneScriptName,
                 "shard-%a.log", array_options, "the tuning array", output);
  // Later options override earlier ones. With `afterany`, a lost task does not block the merge.
  Arguments merge_options = without_gpus(options);
  merge_options.insert(merge_options.end(),
                       {"--dependency=afterany:" + array.id, "--job-name=aoe-merge", "--nodes=1",
                        "--ntasks=1", "--cpus-per-task=1"});
  const std::string not_for_merge =
      fmt::format("{} {} {}", kArrayVariable, fmt::join(kGpuCountVariables, " "),
                  fmt::join(kOtherGpuVariables, " "));
  Submission merge;
  try {
    merge = run_sbatch(without_variables(sbatch, not_for_merge), job.folder / kMergeScriptName,
                       "merge.log", merge_options, "the merge", output);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}\nOnce job {} has ended, run: aoe collect {}",
                                         error.what(), array.id,
                                         support::shell_word(job.folder.string())));
  }
  const fs::path log = job.folder / "merge.log";
  if (!wait) {
    output.line(log.string() + " will say how it went.");
    return merge.succeeded;
  }
  std::ifstream lines(log);
  if (!lines && !merge.succeeded) {
    throw std::runtime_error(fmt::format("job {} failed, and left no log. Can the nodes reach {}?",
                                         merge.id, job.folder.string()));
  }
  for (std::string line; std::getline(lines, line);) output.line(line);
  return merge.succeeded;
}

}  // namespace aoe::tuner
