#include "python/launcher/launch.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <system_error>

#include "compiler/toolchain/scratch_folder.h"
#include "python/launcher/foreground.h"
#include "support/installation.h"

namespace aoe::launcher {
namespace {

namespace fs = std::filesystem;

struct Launched {
  int status = 0;
  std::vector<nlohmann::json> notes;
};

/// The folder of the `aoe` package that belongs to this installation. Empty if there is none.
std::string own_package(const fs::path& python) {
  const fs::path built = support::find_shipped("python/aoe/_launch.py");
  if (!built.empty()) return built.parent_path();
  if (python.empty()) return "";
  toolchain::Process ask({{python, "-I", "-c", "import aoe; print(aoe.__path__[0])"}});
  return ask.read_line(support::Deadline{}.within(30)).value_or("");
}

Launched launch(const Script& script, std::map<std::string, std::string> variables) {
  std::string path = support::find_shipped("share/aoe/site");
  if (path.empty()) throw std::runtime_error("share/aoe/site is missing. Install AOE again.");
  const char* users_path = std::getenv("PYTHONPATH");  // NOLINT(concurrency-mt-unsafe)
  if (users_path != nullptr && *users_path != '\0') path += ':' + std::string(users_path);
  const toolchain::ScratchFolder notes;
  variables["PYTHONPATH"] = path;
  variables["AOE_LAUNCH_NOTES"] = notes.path();
  variables["AOE_LAUNCH_COMPILE"] = script.compile ? "1" : "";
  variables["AOE_LAUNCH_PACKAGE"] = own_package(script.own_python);

  Launched launched{run_in_foreground({script.command, variables})};
  for (const fs::path& file : fs::directory_iterator(notes.path())) {
    auto note = nlohmann::json::parse(std::ifstream(file), nullptr, false);
    if (note.is_object()) launched.notes.push_back(std::move(note));
  }
  return launched;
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

/// Each rank's manifest with its modification time, which changes when a new dump replaces it.
std::set<std::pair<fs::path, fs::file_time_type>> manifest_stamps(const fs::path& folder) {
  std::set<std::pair<fs::path, fs::file_time_type>> stamps;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    if (file.string().ends_with("-manifest.json")) stamps.emplace(file, last_write_time(file));
  }
  return stamps;
}

std::string why_nothing_was_dumped(const Launched& launched, int skip, int taken) {
  if (launched.status != 0)
    return fmt::format("the command exited with status {}.", launched.status);
  if (launched.notes.empty()) return kHookNotReached;
  if (skip == 0) return "the script ran no PyTorch operator.";
  if (taken > skip) return "the script's processes could not write it.";
  return fmt::format(
      "the script took {} optimizer step{}, and --skip is {}. With --skip 0, a script without an "
      "optimizer is recorded whole.",
      taken, taken == 1 ? "" : "s", skip);
}

}  // namespace

DumpResult dump_script(const Script& script, const fs::path& folder, int skip, int steps) {
  const fs::path absolute = prepare_dump_folder(folder.string());
  const auto earlier = manifest_stamps(absolute);
  const Launched launched = launch(script, {{"AOE_LAUNCH", "dump"},
                                            {"AOE_LAUNCH_DUMP_PATH", absolute},
                                            {"AOE_LAUNCH_SKIP", std::to_string(skip)},
                                            {"AOE_LAUNCH_STEPS", std::to_string(steps)}});
  if (launched.status == 130 || launched.status == 143) return {};
  auto fresh = manifest_stamps(absolute);
  std::erase_if(fresh, [&](const auto& stamp) { return earlier.contains(stamp); });
  int taken = 0;
  int finished = 0;
  int unfinished = 0;
  for (const nlohmann::json& note : launched.notes) {
    if (const std::string error = note.value("error", ""); !error.empty()) {
      throw std::runtime_error(fmt::format("the dump was not written: {}.", error));
    }
    taken = std::max(taken, note.value("steps", 0));
    if (note.contains("ended")) ++(note.value("ended", false) ? finished : unfinished);
  }
  if (fresh.empty()) {
    throw std::runtime_error("nothing was dumped: " +
                             why_nothing_was_dumped(launched, skip, taken));
  }
  // We end each rank once it has its steps. A wrapper script may then fail because their results
  // are missing, which does not harm the dump.
  if (launched.status != 0 && (finished == 0 || unfinished > 0)) {
    throw std::runtime_error(fmt::format("the command exited with status {}, so {} is incomplete.",
                                         launched.status, folder.string()));
  }
  return {fresh.size(), unfinished > 0 ? std::optional(taken) : std::nullopt};
}

ExecResult exec_script(const Script& script) {
  const Launched launched = launch(script, {{"AOE_LAUNCH", "exec"}});
  ExecResult result{launched.status, !launched.notes.empty()};
  std::set<std::string> keys;
  for (const nlohmann::json& note : launched.notes) {
    if (!note.contains("generated")) continue;
    Usage& usage = result.usage ? *result.usage : result.usage.emplace();
    usage.generated_calls += note.value("generated", std::int64_t{0});
    usage.fallback_calls += note.value("fallback", std::int64_t{0});
    usage.inductor |= note.value("inductor", false);
    usage.compiled |= note.value("compiled", false);
    for (const auto& kernel : note.at("kernels")) keys.insert(kernel.at("key").dump());
    usage.kernels = keys.size();
    for (const auto& miss : note.at("misses")) {
      usage.misses[miss.value("op", "") + ": " + miss.value("reason", "")] +=
          miss.value("calls", std::int64_t{0});
    }
  }
  return result;
}

}  // namespace aoe::launcher
