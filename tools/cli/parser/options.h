// Declares the flags that several commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "tools/cli/atc_command.h"
#include "tools/cli/tune_command.h"

namespace aoe::cli {

/// Declares flags whose text their command will check.
struct TextFlags {
  CLI::App& app;

  /// A flag that takes a list may be repeated: `separator` then joins its values.
  void operator()(const char* names, TuneFlags::Flag& flag, const char* value, const char* help,
                  const char* separator = nullptr) const;
};

/// Lists the flags that `declare` adds under a heading of their own in `--help`.
void in_group(CLI::App& app, const char* heading, const std::function<void()>& declare);

void add_device(CLI::App& app, DeviceFlags& flags, const char* default_target = "Default: CPU");
void add_problem(CLI::App& app, ProblemFlags& flags);
/// Those of `aoe` and `aoe submit`, except the flags for models.
void add_tuning(CLI::App& app, TuneFlags& flags);
void add_models(CLI::App& app, TuneFlags& flags);
/// All of `atc`'s.
void add_conversion(CLI::App& app, AtcFlags& flags);

}  // namespace aoe::cli
