#include "tools/cli/submit_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

#include "compiler/plan/bank_location.h"
#include "tools/cli/bank_command.h"
#include "tools/cli/print.h"
#include "tools/cli/problem_flags.h"
#include "tools/cli/tune_flags.h"
#include "tuner/cluster/sbatch.h"
#include "tuner/problems/select_tasks.h"

namespace aoe::cli {
namespace {

/// An OpenCL device may be a CPU, so only CUDA implies a GPU.
tuner::SlurmRequest for_device(tuner::SlurmRequest slurm, std::optional<target::GpuApi> api) {
  slurm.on_device = api.has_value();
  slurm.asks_for_gpu &= api == target::GpuApi::Cuda;
  return slurm;
}

tuner::SlurmJob prepare_dump(const tuner::SlurmRequest& slurm, const TuneRequest& request,
                             const support::Environment& environment) {
  dump::Workload workload = dump::read_workload(request.input, request.consumer,
                                                request.device.has_target && !request.device.api);
  const auto api = request.device.has_target ? request.device.api : tuner::dumped_device(workload);
  if (request.for_inference) workload = dump::inference_workload(workload);
  if (!workload.input_errors.empty()) {
    throw std::invalid_argument(fmt::format("{}", fmt::join(workload.input_errors, "\naoe: ")));
  }
  return tuner::prepare_slurm_job(for_device(slurm, api), workload, request.options, environment);
}

tuner::SlurmJob prepare_problem(const tuner::SlurmRequest& slurm, const TuneFlags& flags,
                                TuneRequest request, const support::Environment& environment) {
  const t1::ProblemFile file = read_problem(flags.problem);
  follow_settings(file, flags, request);
  std::optional<target::GpuApi> api = request.device.api;
  if (file.kernel && file.kernel->language == t1::Language::Cuda) api = target::GpuApi::Cuda;
  if (file.kernel && file.kernel->language == t1::Language::OpenCl) api = target::GpuApi::OpenCl;
  return tuner::prepare_slurm_job(for_device(slurm, api), file.key(std::nullopt).family,
                                  request.options, environment);
}

}  // namespace

int run_submit(const SubmitFlags& flags) {
  const support::Environment environment = support::read_environment();
  if (!flags.tuning.dump_path && !flags.tuning.problem.file) {
    throw std::invalid_argument("--dump_path or --problem is required. See aoe submit --help.");
  }
  // The flags are checked as a task will see them.
  TuneFlags of_a_task = flags.tuning;
  of_a_task.shard = fmt::format("0/{}", flags.shards);
  TuneRequest request = interpret(of_a_task, environment);
  request.options.shard.reset();
  tuner::check_sbatch_options(flags.sbatch_options);
  const auto sbatch = toolchain::find_program("sbatch", environment.search_path);
  if (!sbatch && !flags.dry_run) {
    throw std::invalid_argument(
        "sbatch is not on PATH. Submit from a Slurm login node, or split the work yourself with "
        "--shard I/N.");
  }

  tuner::SlurmRequest slurm{
      .input = request.input,
      .folder = flags.job_path,
      .program = toolchain::find_program(flags.tuning.program, environment.search_path)
                     .value_or(std::filesystem::canonical("/proc/self/exe")),
      .shards = flags.shards,
      .asks_for_gpu = !tuner::chooses_gpus(flags.sbatch_options)};
  for (const auto& [name, value] : flags.typed) {
    if (name == "--dump_path" || name == "--problem") continue;
    if (name == "--python" || name == "--tune_ops_file") continue;
    slurm.arguments.push_back(fmt::format("{}={}", name, value));
  }
  const tuner::SlurmJob job = flags.tuning.problem.file
                                  ? prepare_problem(slurm, flags.tuning, request, environment)
                                  : prepare_dump(slurm, request, environment);
  print("{} in {} shards of {} cores each, in {}\n",
        flags.tuning.problem.file ? "One problem" : fmt::format("{} subgraphs", job.subgraphs),
        job.shards, job.threads, job.folder.string());
  if (flags.dry_run) return 0;
  const tuner::SbatchOutput output{[](const std::string& line) { print("{}\n", line); },
                                   [](const std::string& errors) { print_error(errors + '\n'); }};
  return tuner::submit_slurm_job(*sbatch, job, flags.sbatch_options, output) ? 0 : 1;
}

int run_collect(const std::filesystem::path& folder) {
  const auto [shards, banks, faults] = tuner::read_shards(folder);
  const bank::Location into = plan::locate_bank(support::read_environment(), bank::Purpose::Tuning);
  const bool merged = merge_banks(into.folder, banks) == 0;
  print("{} of {} shards finished.\n", shards - std::ssize(faults), shards);
  for (const std::string& fault : faults) print_error("aoe: {}\n", fault);
  if (!faults.empty()) {
    print_error("aoe: what they found is merged, and the same aoe submit tunes the rest.\n");
  }
  return merged && faults.empty() ? 0 : 1;
}

}  // namespace aoe::cli
