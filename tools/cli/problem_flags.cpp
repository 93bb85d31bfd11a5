#include "tools/cli/problem_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cmath>
#include <sstream>

#include "bank/location.h"
#include "runtime/device/device.h"
#include "tools/cli/flag_values.h"
#include "tools/cli/unknown_flags.h"

namespace aoe::cli {
namespace {

t1::Sizes parse_sizes(const Flag& flag) {
  t1::Sizes sizes;
  std::istringstream listed(flag ? *flag + ',' : "");
  for (std::string one; std::getline(listed, one, ',');) {
    const std::size_t equals = std::min(one.find('='), one.size());
    const std::string name = boost::trim_copy(one.substr(0, equals));
    const auto size = support::parse_integer<std::int64_t>(
        boost::trim_copy(one.substr(std::min(equals + 1, one.size()))));
    if (!size || *size < 0) reject("--size", one, "a name and a whole number, such as N=8192");
    if (sizes.try_emplace(name, *size).first->second != *size) {
      throw std::invalid_argument(fmt::format("--size gives {} two values. Give it one.", name));
    }
  }
  return sizes;
}

/// The number of the device that the kernel's `Device` field names, if it names one.
std::optional<int> device_in_file(const t1::Kernel::Device& named, target::GpuApi api) {
  if (named.platform > 0) {
    throw std::invalid_argument(
        "KernelSpecification.Device.PlatformId is not 0, but AOE numbers the devices of all "
        "platforms together. Give --device the number that aoe info shows.");
  }
  if (named.index || named.name.empty()) return named.index;
  for (const target::Chip& chip : runtime::list_devices(api)) {
    if (chip.gpu && boost::icontains(chip.gpu->name, named.name)) return chip.gpu->index;
  }
  throw std::invalid_argument(
      fmt::format("KernelSpecification.Device.Name is \"{}\", and no device here has that name. To "
                  "use another, "
                  "give --device the number that aoe info shows.",
                  named.name));
}

}  // namespace

void check_problem_flags(const TuneFlags& flags) {
  const ProblemFlags& problem = flags.problem;
  if (!problem.file) {
    if (problem.sizes) throw std::invalid_argument("--size goes only with --problem.");
    if (problem.soc_version)
      throw std::invalid_argument(explain_unknown("--soc_version", {}, "aoe"));
    return;
  }
  if (flags.dump_path || flags.model.given()) {
    throw std::invalid_argument("give only one of --dump_path, --model, --singleop and --problem.");
  }
  for (const auto& [name, given] : {std::pair{"--for", flags.consumer.has_value()},
                                    {"--tune_ops_file", flags.tune_ops_file.has_value()},
                                    {"--graph_kernel_flags", flags.graph_kernel_flags.has_value()},
                                    {"--precompile_only", flags.precompile_only}}) {
    if (given) throw std::invalid_argument(fmt::format("{} does not go with --problem.", name));
  }
}

t1::ProblemFile read_problem(const ProblemFlags& flags) {
  if (flags.file.value_or("").empty()) reject("--problem", "", "a file name");
  if (flags.soc_version && !bank::is_soc_version(*flags.soc_version)) {
    reject("--soc_version", *flags.soc_version,
           "a name of letters, digits, -, _ and ., such as Ascend910B3");
  }
  return t1::read_problem_file(flags.file.value_or(""), parse_sizes(flags.sizes));
}

void follow_settings(const t1::ProblemFile& file, const TuneFlags& flags, TuneRequest& request) {
  if (file.commands && flags.max_device_memory) {
    throw std::invalid_argument("--max_device_memory cannot limit a problem's Commands.");
  }
  const t1::RunSettings& settings = file.settings;
  tuner::WorkloadOptions& options = request.options;
  if (!flags.log) request.log_level = log_level_of(settings.log_level);
  if (!options.time_budget_s) options.time_budget_s = settings.time_budget_s;
  if (options.max_trials) return;
  // With a limit on its trials, a search does not end when it stalls.
  constexpr double kUnlimited = 1e15;
  double most = settings.max_trials ? static_cast<double>(*settings.max_trials) : kUnlimited;
  if (settings.share_of_space) {
    most = std::min(most, std::ceil(*settings.share_of_space * file.space.estimate_count()));
  }
  if (most < kUnlimited || settings.exhaustive) options.max_trials = std::llround(most);
}

target::Chip chip_of_problem(const t1::ProblemFile& file, const ProblemFlags& flags,
                             const DeviceFlags& device, const support::Environment& environment) {
  DeviceChoice choice = choose_device(device, environment);
  if (!file.kernel) {
    // The commands' device may be one that AOE has no driver for.
    target::Chip chip = flags.soc_version ? target::host_chip() : choice.chip();
    chip.soc_version = flags.soc_version.value_or(chip.soc_version);
    return chip;
  }
  std::optional<target::GpuApi> api;
  if (file.kernel->language == t1::Language::Cuda) api = target::GpuApi::Cuda;
  if (file.kernel->language == t1::Language::OpenCl) api = target::GpuApi::OpenCl;
  if (choice.has_target && choice.api != api) {
    throw std::invalid_argument(
        fmt::format("KernelSpecification.Language needs --device_target {}. Leave that flag out.",
                    target::target_name(api)));
  }
  choice.api = api;
  if (api && !device.number) {
    choice.index = device_in_file(file.kernel->device, *api).value_or(choice.index);
  }
  target::Chip chip = choice.chip();
  if (flags.soc_version && *flags.soc_version != chip.soc_version) {
    throw std::invalid_argument(
        fmt::format("this kernel runs on {}, and not on --soc_version {}. That flag is for a "
                    "problem's Commands.",
                    chip.soc_version, *flags.soc_version));
  }
  return chip;
}

}  // namespace aoe::cli
