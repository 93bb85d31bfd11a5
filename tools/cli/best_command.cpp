#include "tools/cli/best_command.h"

#include "support/output_file.h"
#include "support/read_file.h"
#include "tools/cli/flag_values.h"
#include "tools/cli/print.h"
#include "tools/cli/problem_flags.h"
#include "tuner/user/best_tiling.h"

namespace aoe::cli {
namespace {

/// Empty if the kernel's device is not installed, as on a machine that only builds.
std::string bank_name_for(const t1::ProblemFile& file, const BestFlags& flags,
                          const support::Environment& environment) {
  if (flags.problem.soc_version) return *flags.problem.soc_version;
  try {
    return chip_of_problem(file, flags.problem, flags.device, environment).soc_version;
  } catch (const std::invalid_argument& error) {
    if (flags.device.target || flags.device.number || !file.kernel) throw;
    print_error(
        "aoe: warning: this is the default tiling, as no --soc_version names a bank, and {}\n",
        error.what());
    return "";
  }
}

/// An unchanged header keeps its date, so that nothing is built again.
void write_header(const std::string& name, const std::string& text) {
  if (name.empty()) reject("--header", "", "a file name");
  std::error_code ignored;
  if (std::filesystem::is_regular_file(name, ignored) && support::read_file(name) == text) return;
  support::check_writable(name, "--header " + name);
  support::write_bytes(name, text);
}

}  // namespace

int run_best(const BestFlags& flags) {
  const support::Environment environment = support::read_environment();
  const std::optional<int> threads = integer("--threads", flags.threads, 1);
  const t1::ProblemFile file = read_problem(flags.problem);
  std::vector<std::filesystem::path> inputs = file.sources;
  inputs.push_back(file.path);
  for (const std::filesystem::path& input : inputs) {
    std::error_code ignored;
    if (!flags.header || !std::filesystem::equivalent(*flags.header, input, ignored)) continue;
    throw std::invalid_argument(fmt::format(
        "--header {} is the problem or one of its sources. Give it another name.", *flags.header));
  }

  bank::Snapshot snapshot;
  if (const std::string name = bank_name_for(file, flags, environment); !name.empty()) {
    snapshot = bank::Snapshot(bank::locate(environment, name, bank::Purpose::Reuse));
  }
  for (const std::string& warning : snapshot.warnings()) print_error("aoe: warning: {}\n", warning);
  const tuner::BestTiling best = tuner::find_best_tiling(file, threads, snapshot);
  if (flags.header) write_header(*flags.header, to_header(file, best));
  if (flags.as_json) {
    print(to_json(file, best));
    return 0;
  }
  if (!flags.header) print(to_lines(file, best));
  if (best.source != "exact") {
    print_error("aoe: {} is not tuned, so this is the {} tiling.\n", file.description(),
                best.source);
  }
  return 0;
}

}  // namespace aoe::cli
