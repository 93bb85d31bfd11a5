// Every environment variable that AOE obeys, read and validated in one place.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace aoe::support {

/// A path is empty where its variable is unset or empty. Paths are not checked here.
struct Environment {
  std::filesystem::path tune_bank_path;     ///< TUNE_BANK_PATH
  std::filesystem::path ascend_cache_path;  ///< ASCEND_CACHE_PATH
  std::filesystem::path builtin_bank_path;  ///< AOE_BUILTIN_BANK_PATH
  std::filesystem::path work_path;          ///< ASCEND_WORK_PATH
  std::filesystem::path home;               ///< HOME
  std::filesystem::path cache_home;         ///< XDG_CACHE_HOME, else $HOME/.cache
  std::string compiler = "cc";              ///< CC
  std::string search_path;                  ///< PATH
  std::string graph_kernel_flags;           ///< MS_GRAPH_KERNEL_FLAGS, not yet parsed
  std::optional<int> parallel_compiler;     ///< TE_PARALLEL_COMPILER
  int device_id = 0;                        ///< ASCEND_DEVICE_ID
  bool repeat_tune = false;                 ///< REPEAT_TUNE
  bool winograd = true;                     ///< AOE_WINOGRAD
  bool color = true;                        ///< Unless NO_COLOR is set, or TERM is "dumb".
};

/// The value of one variable, or "" if it is unset. For other programs' variables, such as Slurm's.
std::string read_variable(const char* name);

/// Throws `std::invalid_argument` on a bad value, naming the variable and what it accepts.
Environment read_environment();
/// Like `read_environment()`, but asks `lookup`, which returns "" for an unset variable.
Environment read_environment(const std::function<std::string(const char*)>& lookup);

/// How many compilers run at once: TE_PARALLEL_COMPILER, capped by one device's share of the cores.
int compile_jobs(const Environment& environment, int cores, int devices = 1);

}  // namespace aoe::support
