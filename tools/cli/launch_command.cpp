#include "tools/cli/launch_command.h"

#include <fmt/format.h>

#include <map>
#include <stdexcept>

#include "bank/browse.h"
#include "compiler/plan/bank_location.h"
#include "python/launcher/launch.h"
#include "subgraph_dump/workload.h"
#include "support/signals.h"
#include "tools/cli/print.h"
#include "tools/cli/tune_flags.h"

namespace aoe::cli {
namespace {

launcher::Script script_of(const LaunchFlags& flags, const char* example) {
  if (flags.command.empty()) {
    throw std::invalid_argument(fmt::format(
        "the command to run is missing. It goes after --, as in: aoe {} -- python train.py",
        example));
  }
  return {flags.command, find_python({.program = flags.program}, support::read_environment()),
          flags.compile};
}

void print_usage(const launcher::Usage& usage) {
  print_error("aoe: {} calls ran on {} tuned kernels, and {} went back to PyTorch{}\n",
              usage.generated_calls, usage.kernels, usage.fallback_calls,
              usage.misses.empty() ? "." : ", most of them as:");
  std::multimap<std::int64_t, std::string, std::greater<>> commonest;
  for (const auto& [reason, calls] : usage.misses) commonest.emplace(calls, reason);
  constexpr int kMostReasons = 5;
  int shown = 0;
  for (auto it = commonest.begin(); it != commonest.end() && shown++ < kMostReasons; ++it) {
    print_error("  {:>7}  {}\n", it->first, it->second);
  }
  if (usage.inductor) {
    print_error(
        "aoe: code that Inductor compiled bypasses the bank. Add --compile, or give "
        "torch.compile backend=\"aoe\".\n");
  }
}

void print_other_chips() {
  try {
    const std::string note = bank::other_chips_note(
        plan::locate_bank(support::read_environment(), bank::Purpose::Reuse));
    if (!note.empty()) print_error("aoe: {}\n", note);
  } catch (const std::invalid_argument&) {
    return;  // The script has already been warned of the bad bank.
  }
}

}  // namespace

int run_dump(const LaunchFlags& flags) {
  const auto [ranks, ended_after_steps] = launcher::dump_script(
      script_of(flags, "dump --dump_path graphs"), flags.dump_path, flags.skip, flags.steps);
  if (ranks == 0) return support::kInterruptedStatus;
  if (ended_after_steps) {
    print_error("aoe: warning: the script ended after {} steps, short of --skip plus --steps.\n",
                *ended_after_steps);
  }
  const dump::Workload workload = dump::read_workload(flags.dump_path);
  print("Dumped {} subgraphs from {} rank{}, at {} thread{}. Tune them with: aoe --dump_path {}\n",
        workload.tasks.size(), ranks, ranks == 1 ? "" : "s", workload.threads,
        workload.threads == 1 ? "" : "s", support::shell_word(flags.dump_path));
  return 0;
}

int run_exec(const LaunchFlags& flags) {
  const launcher::ExecResult result = launcher::exec_script(script_of(flags, "exec"));
  if (result.usage) {
    print_usage(*result.usage);
    if (flags.compile && !result.usage->compiled) {
      print_error(
          "aoe: warning: --compile changed nothing, as the script did not use torch.compile.\n");
    }
    print_other_chips();
  } else if (!result.hook_reached && result.status == 0) {
    print_error("aoe: warning: the bank was not applied, as {}\n", launcher::kHookNotReached);
  }
  return result.status;
}

}  // namespace aoe::cli
