// The features by name, which of them this machine has, and Linux's permission to use AMX.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "target/features.h"

namespace aoe::target {

/// The names that .om files store and `aoe info` prints, such as "avx512_vnni".
std::vector<std::string_view> feature_names(Features features);
std::optional<Feature> feature_named(std::string_view name);
Features without(Features features, Features removed);

/// What this machine runs beyond the features of its `Isa`. AMX counts if the CPU has it and Linux
/// supports it. A process must still call `request_amx`.
Features host_extensions();

inline constexpr Features kAmx{Feature::AmxBFloat16, Feature::AmxInt8};
[[nodiscard]] inline bool uses_amx(Features features) {
  return without(features, kAmx) != features;
}

/// Asks Linux to let this process use AMX's registers, and returns the reason if it refuses. The
/// permission covers every thread and forked child, and lasts until `exec`. It raises the least
/// size of a signal stack, so ask only when a kernel needs it.
[[nodiscard]] std::optional<std::string> request_amx();

}  // namespace aoe::target
