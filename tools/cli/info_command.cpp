#include "tools/cli/info_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "bank/browse.h"
#include "bank/files.h"
#include "bank/snapshot.h"
#include "compiler/plan/bank_location.h"
#include "compiler/toolchain/kernel_cache.h"
#include "converter/chips.h"
#include "target/cores.h"
#include "target/extensions.h"
#include "tools/cli/print.h"
#include "tuner/measure/contention.h"

namespace aoe::cli {
namespace {

/// Returns how many records it has for this chip, the built-in ones included.
std::size_t examine_bank(const support::Environment& environment, const target::Chip& chip,
                         const bank::Location& location, std::vector<std::string>& warnings) {
  const bank::Snapshot snapshot(location);
  for (std::string& warning : snapshot.warnings()) warnings.push_back(std::move(warning));
  try {
    plan::locate_bank(environment, bank::Purpose::Tuning, chip);
    bank::check_writable(location.folder);
  } catch (const std::invalid_argument& error) {
    warnings.push_back(fmt::format("tuning would be refused: {}", error.what()));
  }
  if (std::string elsewhere = bank::other_chips_note(location); !elsewhere.empty()) {
    warnings.push_back(std::move(elsewhere));
  }
  return snapshot.size();
}

/// The CPU, and the devices of every driver that works.
nlohmann::ordered_json list_all_devices() {
  nlohmann::ordered_json all;
  all.push_back(
      {{"device_target", "CPU"}, {"device", 0}, {"soc_version", target::host_chip().soc_version}});
  for (const target::GpuApi api : {target::GpuApi::Cuda, target::GpuApi::OpenCl}) {
    for (const target::Chip& chip : converter::available_devices(api)) {
      const target::Gpu gpu = chip.gpu.value_or(target::Gpu{});
      all.push_back({{"device_target", target::target_name(api)},
                     {"device", gpu.index},
                     {"soc_version", chip.soc_version},
                     {"name", gpu.name},
                     {"memory_bytes", gpu.memory_bytes}});
    }
  }
  return all;
}

}  // namespace

int run_info(const support::Environment& environment, const DeviceFlags& device, bool as_json) {
  const nlohmann::ordered_json all = list_all_devices();
  DeviceChoice choice = choose_device(device, environment);
  // ASCEND_DEVICE_ID may be set for another target than the one that is shown.
  const auto has_it = [&](const auto& one) { return one.at("device") == choice.index; };
  if (!device.target && !device.number && std::any_of(all.begin(), all.end(), has_it))
    choice.index = 0;
  const target::Chip chip = choice.chip();
  const bank::Location location = plan::locate_bank(environment, bank::Purpose::Reuse, chip);
  const toolchain::Compiler compiler(environment, chip);
  std::vector<std::string> warnings;

  nlohmann::ordered_json info;
  info["version"] = AOE_VERSION;
  info["soc_version"] = chip.soc_version;
  info["device_target"] = target::target_name(choice.api);
  info["devices"] = chip.gpu ? chip.gpu->devices : 1;
  info["threads"] = target::default_threads();
  const tuner::CoreLoad load = tuner::sample_core_load();
  info["busy_cores"] = std::round(load.busy * 10) / 10;
  const int cores = target::usable_cores();
  if (load.cores - load.busy < cores - std::max(0.5, 0.05 * cores)) {
    warnings.push_back(fmt::format(
        "other programs are using {:.1f} of {} cores. Tuning now would miss small gains.",
        load.busy, load.cores));
  }
  info["features"] = target::feature_names(chip.gpu ? target::Features{} : chip.features);
  info["l1_bytes"] = chip.l1_bytes;
  info["l2_bytes"] = chip.l2_bytes;
  info["l3_bytes"] = chip.l3_bytes;
  try {
    compiler.check();
    info["compiler"] = compiler.identity();
  } catch (const std::invalid_argument& error) {
    info["compiler"] = nullptr;
    warnings.emplace_back(error.what());
  }
  info["compile_jobs"] = compiler.jobs();
  info["bank"] = location.folder.string();
  info["bank_rule"] = location.rule;
  info["builtin_bank"] = nullptr;
  if (!location.builtin_file.empty()) info["builtin_bank"] = location.builtin_file.string();
  info["records"] = examine_bank(environment, chip, location, warnings);
  info["kernel_cache"] = toolchain::KernelCache(environment, chip).folder().string();

  if (as_json) {
    info["all_devices"] = all;
    info["warnings"] = warnings;
    print(info.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  } else {
    for (const auto& [name, value] : info.items()) {
      std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      if (value.is_array())
        text = fmt::to_string(fmt::join(value.get<std::vector<std::string>>(), " "));
      print("{:<14}{}\n", name, value.empty() ? "none" : text);
    }
    print("\n{:<17}{:<10}{}\n", "--device_target", "--device", "soc_version");
    for (const auto& one : all) {
      print("{:<17}{:<10}{}\n", one.at("device_target").get<std::string>(),
            one.at("device").get<int>(), one.at("soc_version").get<std::string>());
    }
  }
  for (const std::string& warning : warnings) print_error("aoe: warning: {}\n", warning);
  return 0;
}

}  // namespace aoe::cli
