#include "tools/cli/reproduce_command.h"

#include <fmt/format.h>

#include <stdexcept>
#include <string>

#include "graph/key.h"
#include "tools/cli/devices.h"
#include "tools/cli/flag_values.h"
#include "tools/cli/print.h"
#include "tools/cli/problem_flags.h"
#include "tuner/measure/worker.h"
#include "tuner/problems/failed_candidate.h"
#include "tuner/user/failed_tiling.h"
#include "tuner/user/tune_problem.h"

namespace aoe::cli {
namespace {

int list_failed(const std::filesystem::path& root) {
  const auto folders = tuner::list_failed_candidates(root);
  if (folders.empty()) print_error("No failed candidate is kept in {}\n", root.string());
  for (const std::filesystem::path& folder : folders) {
    try {
      const auto list = [&](const std::string& what, const std::string& failure) {
        print("{}  {}: {}\n", folder.string(), what, failure.substr(0, failure.find(':')));
      };
      if (const auto tiling = tuner::read_failed_tiling(folder)) {
        list(tiling->description, tiling->failure);
        continue;
      }
      const tuner::FailedCandidate failed = tuner::read_failed_candidate(folder);
      list(graph::describe(failed.subgraph), failed.failure);
    } catch (const std::invalid_argument& error) {
      print_error("aoe: warning: {}\n", error.what());
    }
  }
  return 0;
}

/// Returns the exit status.
int print_outcome(const tuner::Measurement& now) {
  if (now.failure) {
    print(fmt::format("now       {}: {}\n", search::to_string(*now.failure), now.error));
    return 1;
  }
  print("now       matches the reference, in {:.2f} us\n", now.seconds * 1e6);
  return 0;
}

int reproduce_tiling(const tuner::FailedTiling& failed, const std::optional<std::string>& device,
                     support::Environment environment) {
  const t1::ProblemFile file = t1::read_problem_file(failed.problem, failed.sizes);
  const auto tiling = search::parse_tiling(file.space.search_space(), failed.tiling);
  if (!tiling) {
    throw std::invalid_argument(
        fmt::format("the space of {} no longer has {}.", failed.problem.string(), failed.tiling));
  }
  print("problem   {}{}\ntiling    {}\n", failed.problem.string(),
        file.digest == failed.digest ? "" : ", which was edited since", failed.tiling);
  print(fmt::format("then      {}\n", failed.failure));

  support::catch_signals();
  tuner::WorkloadOptions options;
  if (file.kernel) options.chip = chip_of_problem(file, {}, {.number = device}, environment);
  options.threads = failed.threads;
  options.worker = {{"/proc/self/exe"}};
  options.interruption = &support::interruption();
  environment.cache_home.clear();  // What was saved stays as it is.
  const tuner::Measurement now =
      tuner::try_tiling({file, options, environment, {}, integer("--device", device, 0)}, *tiling);
  support::throw_if_interrupted();
  if (now.cancelled) throw std::runtime_error("it did not end within ten minutes.");
  return print_outcome(now);
}

}  // namespace

int run_reproduce(const std::filesystem::path& folder, const std::optional<std::string>& device) {
  const support::Environment environment = support::read_environment();
  if (folder.empty()) return list_failed(tuner::failed_candidates_folder(environment));
  if (const auto tiling = tuner::read_failed_tiling(folder)) {
    return reproduce_tiling(*tiling, device, environment);
  }

  const tuner::FailedCandidate failed = tuner::read_failed_candidate(folder);
  const target::Chip chip =
      choose_device({target::target_name(failed.api), device}, environment).chip();
  if (failed.soc_version != chip.soc_version) {
    print_error("aoe: warning: the source was generated for {}, and this chip is {}.\n",
                failed.soc_version, chip.soc_version);
  }
  print("subgraph  {}\ntiling    {}\nthen      {} (built by {})\n",
        graph::describe(failed.subgraph), failed.tiling, failed.failure, failed.compiler);
  return print_outcome(
      tuner::reproduce(failed, chip, {{"/proc/self/exe", tuner::kWorkerArgument}}, environment));
}

}  // namespace aoe::cli
