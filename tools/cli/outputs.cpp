#include "tools/cli/outputs.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <stdexcept>
#include <system_error>

namespace aoe::cli {
namespace {

namespace fs = std::filesystem;

void check_destination(const fs::path& file, const std::string& what, bool in_place) {
  const fs::path folder = fs::absolute(file).parent_path();
  std::error_code error;
  fs::create_directories(folder, error);
  fs::file_status status;
  if (!error) status = fs::status(file, error);
  if (status.type() == fs::file_type::not_found) error.clear();
  if (fs::is_directory(status)) error = std::make_error_code(std::errc::is_a_directory);
  if (!error && ((fs::exists(status) && ::access(file.c_str(), W_OK) != 0) ||
                 (!(in_place && fs::exists(status)) && ::access(folder.c_str(), W_OK) != 0))) {
    error = {errno, std::generic_category()};
  }
  if (error) {
    throw std::invalid_argument(fmt::format("{} cannot be written: {}.", what, error.message()));
  }
}

}  // namespace

void check_writable(const fs::path& file, const std::string& what) {
  check_destination(file, what, true);
}

void check_replaceable(const fs::path& file, const std::string& what) {
  check_destination(file, what, false);
}

void write_file(const fs::path& file, const std::string& text) {
  if (!(std::ofstream(file) << text << std::flush)) {
    throw std::runtime_error(fmt::format("cannot write {}: {}. The run's other results are kept.",
                                         file.string(), std::generic_category().message(errno)));
  }
}

void print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace aoe::cli
