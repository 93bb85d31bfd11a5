#include "support/environment.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "support/installation.h"
#include "support/text.h"

namespace aoe::support {
namespace {

using Lookup = std::function<std::string(const char*)>;

constexpr int kMaxCompilers = 32;
constexpr int kMaxDevices = 4096;

[[noreturn]] void reject(const char* name, const std::string& value, const std::string& accepted) {
  throw std::invalid_argument(
      fmt::format("{}={} is not valid. Set it to {}, or unset it.", name, value, accepted));
}

std::optional<bool> read_flag(const Lookup& lookup, const char* name) {
  const std::string value = lookup(name);
  if (value.empty()) return std::nullopt;
  const std::string lower = boost::to_lower_copy(value, std::locale::classic());
  if (lower == "true" || lower == "1") return true;
  if (lower == "false" || lower == "0") return false;
  reject(name, value, "True or False");
}

std::optional<int> read_integer(const Lookup& lookup, const char* name, int least, int most,
                                const std::string& accepted) {
  const std::string value = lookup(name);
  if (value.empty()) return std::nullopt;
  const std::optional<int> number = parse_integer<int>(value);
  if (!number || *number < least || *number > most) reject(name, value, accepted);
  return number;
}

}  // namespace

Environment read_environment(const Lookup& lookup) {
  Environment environment;
  environment.tune_bank_path = lookup("TUNE_BANK_PATH");
  environment.ascend_cache_path = lookup("ASCEND_CACHE_PATH");
  environment.builtin_bank_path = lookup("AOE_BUILTIN_BANK_PATH");
  environment.work_path = lookup("ASCEND_WORK_PATH");
  environment.home = lookup("HOME");
  environment.cache_home = lookup("XDG_CACHE_HOME");
  // The XDG specification says to ignore a relative path.
  if (!environment.cache_home.is_absolute()) {
    environment.cache_home = environment.home.empty() ? "" : environment.home / ".cache";
  }
  if (const std::string compiler = lookup("CC"); !compiler.empty()) environment.compiler = compiler;
  environment.search_path = lookup("PATH");
  environment.graph_kernel_flags = lookup("MS_GRAPH_KERNEL_FLAGS");
  environment.parallel_compiler =
      read_integer(lookup, "TE_PARALLEL_COMPILER", 1, kMaxCompilers,
                   fmt::format("an integer from 1 to {}", kMaxCompilers));
  environment.device_id =
      read_integer(lookup, "ASCEND_DEVICE_ID", 0, kMaxDevices, "a device's number, from 0")
          .value_or(0);
  environment.repeat_tune = read_flag(lookup, "REPEAT_TUNE").value_or(false);
  environment.winograd = read_flag(lookup, "AOE_WINOGRAD").value_or(true);
  environment.color = lookup("NO_COLOR").empty() && lookup("TERM") != "dumb";
  return environment;
}

std::string read_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

Environment read_environment() {
  Environment environment = read_environment(read_variable);
  if (environment.builtin_bank_path.empty()) {
    environment.builtin_bank_path = find_shipped("share/aoe/bank");
  }
  return environment;
}

int compile_jobs(const Environment& environment, int cores, int devices) {
  const int cap = std::max(1, static_cast<int>(std::lround(cores * 0.8 / std::max(devices, 1))));
  return std::min(environment.parallel_compiler.value_or(kMaxCompilers), cap);
}

}  // namespace aoe::support
