#include "bank/location.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <system_error>

namespace aoe::bank {
namespace {

namespace fs = std::filesystem;

/// Why `path` is not a folder on which we have `rights`; empty if it is.
std::string why_unusable(const fs::path& path, int rights) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) return "does not exist";
  if (error) return "cannot be reached: " + error.message();
  if (!fs::is_directory(status)) return "is not a folder";
  if (::faccessat(AT_FDCWD, path.c_str(), rights, AT_EACCESS) == 0) return {};
  const std::string reason = std::generic_category().message(errno);
  return fmt::format("needs {} rights: {}",
                     (rights & W_OK) != 0 ? "read, write and search" : "read and search", reason);
}

void check_named_folder(std::string_view variable, const std::string& value, int rights,
                        std::string_view if_unset) {
  const std::string fault = why_unusable(value, rights);
  if (fault.empty()) return;
  throw std::invalid_argument(
      fmt::format("{}={} {}. {}, or unset it to use {}.", variable, value, fault,
                  fault == "does not exist" ? "Create it" : "Fix that", if_unset));
}

/// Tuning creates the missing folders, so check the permissions of the deepest one that exists.
void check_creatable(const Location& location, const std::string& value) {
  fs::path existing = location.folder;
  std::error_code ignored;
  while (!fs::exists(fs::symlink_status(existing, ignored)) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  const std::string fault = why_unusable(existing, R_OK | W_OK | X_OK);
  if (fault.empty()) return;
  throw std::invalid_argument(fmt::format(
      "{}={} puts the bank in {}, but {} {}. Fix that, or name another folder in TUNE_BANK_PATH.",
      location.rule, value, location.folder.string(), existing.string(), fault));
}

fs::path builtin_file(const std::string& folder, std::string_view soc_version) {
  if (folder.empty()) return {};
  check_named_folder("AOE_BUILTIN_BANK_PATH", folder, R_OK | X_OK, "the built-in bank");
  const fs::path file = fs::absolute(folder) / fmt::format("{}.jsonl", soc_version);
  std::error_code ignored;
  return fs::exists(file, ignored) ? file : fs::path{};
}

}  // namespace

Location locate(const support::Environment& environment, std::string_view soc_version,
                Purpose purpose) {
  if (!is_soc_version(soc_version)) {
    throw std::invalid_argument(fmt::format(
        "'{}' is not a soc_version. One looks like amd-zen3-avx2: see `aoe info`.", soc_version));
  }
  const auto under = [&](const char* rule, const std::string& value, const fs::path& subfolder) {
    Location location{.folder = fs::absolute(value) / subfolder / soc_version,
                      .rule = rule,
                      .builtin_file = builtin_file(environment.builtin_bank_path, soc_version)};
    if (purpose == Purpose::Tuning) check_creatable(location, value);
    return location;
  };
  if (!environment.tune_bank_path.empty()) {
    check_named_folder("TUNE_BANK_PATH", environment.tune_bank_path,
                       purpose == Purpose::Tuning ? R_OK | W_OK | X_OK : R_OK | X_OK,
                       "the default bank");
    return under("TUNE_BANK_PATH", environment.tune_bank_path, "");
  }
  if (!environment.ascend_cache_path.empty()) {
    return under("ASCEND_CACHE_PATH", environment.ascend_cache_path, "aoe_data");
  }
  if (!environment.home.empty()) {
    return under("HOME", environment.home, "Ascend/latest/data/aoe/custom/op");
  }
  throw std::invalid_argument(
      "There is no folder for the bank, as TUNE_BANK_PATH, ASCEND_CACHE_PATH and HOME are all "
      "unset. "
      "Set one of them.");
}

bool is_soc_version(std::string_view name) {
  constexpr std::size_t kLongest = 100;
  const auto alphanumeric = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
  };
  return !name.empty() && name.size() <= kLongest && alphanumeric(name.front()) &&
         std::ranges::all_of(
             name, [&](char c) { return alphanumeric(c) || c == '-' || c == '_' || c == '.'; });
}

}  // namespace aoe::bank
