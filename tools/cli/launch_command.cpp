// The command's Pythons find python/site/sitecustomize.py on their path, which starts
// python/aoe/_launch.py. Each of them leaves a note, and this file sums the notes up.
#include "tools/cli/launch_command.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <system_error>

#include "compiler/plan/bank_location.h"
#include "compiler/toolchain/scratch_folder.h"
#include "subgraph_dump/workload.h"
#include "support/installation.h"
#include "tools/cli/foreground.h"
#include "tools/cli/info_command.h"
#include "tools/cli/outputs.h"
#include "tools/cli/slurm_job.h"
#include "tools/cli/tune_flags.h"

namespace aoe::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNotReached =
    "no Python that the command started imported PyTorch with AOE's hook in place. The hook comes "
    "through PYTHONPATH, so the command must not replace that, or give Python -I, -E or -S.";

struct Launched {
  int status = 0;
  std::vector<nlohmann::json> notes;
};

/// To lend to a script whose Python has none. Empty if there is none here either.
std::string own_package(const LaunchFlags& flags, const support::Environment& environment) {
  const fs::path built = support::find_shipped("python/aoe/_launch.py");
  if (!built.empty()) return built.parent_path();
  const fs::path python = find_python({.program = flags.program}, environment);
  if (python.empty()) return "";
  toolchain::Process ask({{python, "-I", "-c", "import aoe; print(aoe.__path__[0])"}});
  return ask.read_line(toolchain::Deadline{}.within(30)).value_or("");
}

Launched launch(const LaunchFlags& flags, std::map<std::string, std::string> variables) {
  const support::Environment environment = support::read_environment();
  std::string path = support::find_shipped("share/aoe/site");
  if (path.empty()) throw std::runtime_error("share/aoe/site is missing. Install AOE again.");
  const char* users_path = std::getenv("PYTHONPATH");  // NOLINT(concurrency-mt-unsafe)
  if (users_path != nullptr && *users_path != '\0') path += ':' + std::string(users_path);
  const toolchain::ScratchFolder notes;
  variables["PYTHONPATH"] = path;
  variables["AOE_LAUNCH_NOTES"] = notes.path();
  variables["AOE_LAUNCH_PACKAGE"] = own_package(flags, environment);

  Launched launched{run_in_foreground({flags.command, variables})};
  for (const fs::path& file : fs::directory_iterator(notes.path())) {
    auto note = nlohmann::json::parse(std::ifstream(file), nullptr, false);
    if (note.is_object()) launched.notes.push_back(std::move(note));
  }
  return launched;
}

void require_command(const LaunchFlags& flags, const char* example) {
  if (!flags.command.empty()) return;
  throw std::invalid_argument(fmt::format(
      "the command to run is missing. It goes after --, as in: aoe {} -- python train.py",
      example));
}

fs::path prepare_dump_folder(const std::string& typed) {
  if (typed.empty())
    throw std::invalid_argument("--dump_path is empty. Name a folder for the dump.");
  std::error_code error;
  fs::create_directories(typed, error);
  if (!error && ::access(typed.c_str(), R_OK | W_OK | X_OK) != 0) {
    error = {errno, std::generic_category()};
  }
  if (error) {
    throw std::invalid_argument(
        fmt::format("--dump_path {} cannot be written: {}.", typed, error.message()));
  }
  return fs::canonical(typed);
}

/// One for each rank that has a dump there, and another once that is replaced.
std::set<std::pair<fs::path, fs::file_time_type>> manifest_stamps(const fs::path& folder) {
  std::set<std::pair<fs::path, fs::file_time_type>> stamps;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    if (file.string().ends_with("-manifest.json")) stamps.emplace(file, last_write_time(file));
  }
  return stamps;
}

std::string why_nothing_was_dumped(const LaunchFlags& flags, const Launched& launched, int taken) {
  if (launched.status != 0)
    return fmt::format("the command exited with status {}.", launched.status);
  if (launched.notes.empty()) return kNotReached;
  if (flags.skip == 0) return "the script ran no PyTorch operator.";
  if (taken > flags.skip) return "the script's processes could not write it.";
  return fmt::format(
      "the script took {} optimizer step{}, and --skip is {}. With --skip 0, a script without an "
      "optimizer is recorded whole.",
      taken, taken == 1 ? "" : "s", flags.skip);
}

void print_usage(const std::vector<nlohmann::json>& notes) {
  std::int64_t generated = 0;
  std::int64_t fallback = 0;
  bool inductor = false;
  std::set<std::string> keys;
  std::map<std::string, std::int64_t> reasons;
  for (const nlohmann::json& note : notes) {
    if (!note.contains("generated")) continue;
    generated += note.value("generated", std::int64_t{0});
    fallback += note.value("fallback", std::int64_t{0});
    inductor |= note.value("inductor", false);
    for (const auto& kernel : note.at("kernels")) keys.insert(kernel.at("key").dump());
    for (const auto& miss : note.at("misses")) {
      reasons[miss.value("op", "") + ": " + miss.value("reason", "")] +=
          miss.value("calls", std::int64_t{0});
    }
  }
  print_error("aoe: {} calls ran on {} tuned kernels, and {} went back to PyTorch{}\n", generated,
              keys.size(), fallback, reasons.empty() ? "." : ", most of them as:");
  std::multimap<std::int64_t, std::string, std::greater<>> commonest;
  for (const auto& [reason, calls] : reasons) commonest.emplace(calls, reason);
  constexpr int kMostReasons = 5;
  int shown = 0;
  for (auto it = commonest.begin(); it != commonest.end() && shown++ < kMostReasons; ++it) {
    print_error("  {:>7}  {}\n", it->first, it->second);
  }
  if (inductor) {
    print_error(
        "aoe: code that Inductor compiled bypasses the bank. Give torch.compile "
        "backend=\"aoe\".\n");
  }
}

void print_other_chips() {
  try {
    const std::string note =
        other_chips_note(plan::locate_bank(support::read_environment(), bank::Purpose::Reuse));
    if (!note.empty()) print_error("aoe: {}\n", note);
  } catch (const std::invalid_argument&) {
    return;  // The script was warned of that.
  }
}

}  // namespace

int run_dump(const LaunchFlags& flags) {
  require_command(flags, "dump --dump_path graphs");
  const fs::path folder = prepare_dump_folder(flags.dump_path);
  const auto earlier = manifest_stamps(folder);
  const Launched launched = launch(flags, {{"AOE_LAUNCH", "dump"},
                                           {"AOE_LAUNCH_DUMP_PATH", folder},
                                           {"AOE_LAUNCH_SKIP", std::to_string(flags.skip)},
                                           {"AOE_LAUNCH_STEPS", std::to_string(flags.steps)}});
  if (launched.status == 130 || launched.status == 143) return 130;
  auto fresh = manifest_stamps(folder);
  std::erase_if(fresh, [&](const auto& stamp) { return earlier.contains(stamp); });
  int taken = 0;
  int ended = 0;
  int unfinished = 0;
  for (const nlohmann::json& note : launched.notes) {
    taken = std::max(taken, note.value("steps", 0));
    if (note.contains("ended")) ++(note.value("ended", false) ? ended : unfinished);
  }
  for (const nlohmann::json& note : launched.notes) {
    if (const std::string error = note.value("error", ""); !error.empty()) {
      throw std::runtime_error(fmt::format("the dump was not written: {}.", error));
    }
  }
  if (fresh.empty()) {
    throw std::runtime_error("nothing was dumped: " +
                             why_nothing_was_dumped(flags, launched, taken));
  }
  // Once every rank has its steps, a launcher may well fail on what they never got to write.
  if (launched.status != 0 && (ended == 0 || unfinished > 0)) {
    throw std::runtime_error(fmt::format("the command exited with status {}, so {} is incomplete.",
                                         launched.status, flags.dump_path));
  }
  if (unfinished > 0) {
    print_error("aoe: warning: the script ended after {} steps, short of --skip plus --steps.\n",
                taken);
  }
  const dump::Workload workload = dump::read_workload(folder);
  print("Dumped {} subgraphs from {} rank{}, at {} thread{}. Tune them with: aoe --dump_path {}\n",
        workload.tasks.size(), fresh.size(), fresh.size() == 1 ? "" : "s", workload.threads,
        workload.threads == 1 ? "" : "s", shell_word(flags.dump_path));
  return 0;
}

int run_exec(const LaunchFlags& flags) {
  require_command(flags, "exec");
  const Launched launched = launch(flags, {{"AOE_LAUNCH", "exec"}});
  const auto reported = [](const nlohmann::json& note) { return note.contains("generated"); };
  if (std::ranges::any_of(launched.notes, reported)) {
    print_usage(launched.notes);
    print_other_chips();
  } else if (launched.notes.empty() && launched.status == 0) {
    print_error("aoe: warning: the bank was not applied, as {}\n", kNotReached);
  }
  return launched.status;
}

}  // namespace aoe::cli
