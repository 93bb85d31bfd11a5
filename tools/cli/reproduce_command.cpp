#include "tools/cli/reproduce_command.h"

#include <fmt/format.h>

#include <stdexcept>
#include <string>

#include "graph/key.h"
#include "tools/cli/devices.h"
#include "tools/cli/print.h"
#include "tuner/measure/worker.h"
#include "tuner/problems/failed_candidate.h"

namespace aoe::cli {
namespace {

int list_failed(const std::filesystem::path& root) {
  const auto folders = tuner::list_failed_candidates(root);
  if (folders.empty()) print_error("No failed candidate is kept in {}\n", root.string());
  for (const std::filesystem::path& folder : folders) {
    try {
      const tuner::FailedCandidate failed = tuner::read_failed_candidate(folder);
      print("{}  {}: {}\n", folder.string(), graph::describe(failed.subgraph),
            failed.failure.substr(0, failed.failure.find(':')));
    } catch (const std::invalid_argument& error) {
      print_error("aoe: warning: {}\n", error.what());
    }
  }
  return 0;
}

}  // namespace

int run_reproduce(const std::filesystem::path& folder, const std::optional<std::string>& device) {
  const support::Environment environment = support::read_environment();
  if (folder.empty()) return list_failed(tuner::failed_candidates_folder(environment));

  const tuner::FailedCandidate failed = tuner::read_failed_candidate(folder);
  const target::Chip chip =
      choose_device({target::target_name(failed.api), device}, environment).chip();
  if (failed.soc_version != chip.soc_version) {
    print_error("aoe: warning: the source was generated for {}, and this chip is {}.\n",
                failed.soc_version, chip.soc_version);
  }
  print("subgraph  {}\ntiling    {}\nthen      {} (built by {})\n",
        graph::describe(failed.subgraph), failed.tiling, failed.failure, failed.compiler);
  const tuner::Measurement now =
      tuner::reproduce(failed, chip, {{"/proc/self/exe", tuner::kWorkerArgument}}, environment);
  if (now.failure) {
    print(fmt::format("now       {}: {}\n", search::to_string(*now.failure), now.error));
    return 1;
  }
  print("now       matches the reference, in {:.2f} us\n", now.seconds * 1e6);
  return 0;
}

}  // namespace aoe::cli
