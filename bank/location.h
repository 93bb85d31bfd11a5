// The path rules: which folder holds the bank.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "support/environment.h"

namespace aoe::bank {

enum class Purpose : std::uint8_t {
  Reuse,   ///< Needs no write right.
  Tuning,  ///< Needs read, write and search rights.
};

struct Location {
  /// The custom bank, `<root>/<soc_version>`. Absolute. It may not exist yet.
  std::filesystem::path folder;
  /// The variable that chose the folder: "TUNE_BANK_PATH", "ASCEND_CACHE_PATH" or "HOME".
  std::string rule;
  /// This chip's file in the built-in bank. Empty if there is none.
  std::filesystem::path builtin_file;
};

/// Applies the rules and checks the rights that `purpose` needs. Creates nothing.
/// Throws `std::invalid_argument`, naming the variable at fault.
Location locate(const support::Environment& environment, std::string_view soc_version,
                Purpose purpose);

/// Whether `name` can be a `soc_version`, and so a folder's name.
bool is_soc_version(std::string_view name);

}  // namespace aoe::bank
