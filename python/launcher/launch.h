// Runs an unedited script with AOE's hook, for `aoe dump` and `aoe exec`.
//
// Each Python that the command starts finds python/site/sitecustomize.py on its path, which starts
// the hook. Each of them keeps a JSON note of its progress, and these functions add the notes up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace aoe::launcher {

struct Script {
  std::vector<std::string> command;
  /// The Python beside `aoe`, if any. Its `aoe` package serves a script whose Python has none.
  std::filesystem::path own_python;
  bool compile = false;  ///< Whether AOE takes Inductor's place in `torch.compile`.
};

/// Explains why no process left a note.
inline constexpr const char* kHookNotReached =
    "no Python that the command started imported PyTorch with AOE's hook in place. The hook comes "
    "through PYTHONPATH, so the command must not replace that, or give Python -I, -E or -S.";

struct DumpResult {
  std::size_t ranks = 0;  ///< Those that wrote a dump. 0 if the script was interrupted.
  /// The optimizer steps that the script took, if it ended before the last one to record.
  std::optional<int> ended_after_steps;
};

/// Lets `skip` optimizer steps pass, records the next `steps` into `folder`, and ends the script.
/// Throws `std::runtime_error`, with the cause, if that gives no complete dump.
DumpResult dump_script(const Script& script, const std::filesystem::path& folder, int skip,
                       int steps);

/// How a script used the bank, summed over its processes.
struct Usage {
  std::int64_t generated_calls = 0;
  std::int64_t fallback_calls = 0;
  std::size_t kernels = 0;
  std::map<std::string, std::int64_t> misses;  ///< Fallback calls, by "operator: reason".
  bool inductor = false;                       ///< Some of its code was compiled by Inductor.
  bool compiled = false;                       ///< Some of its code was compiled by AOE.
};

struct ExecResult {
  int status = 0;
  bool hook_reached = false;
  std::optional<Usage> usage;  ///< Empty if no process got as far as reporting it.
};

/// Runs the script with the bank applied.
ExecResult exec_script(const Script& script);

}  // namespace aoe::launcher
