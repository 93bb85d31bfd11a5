#include "support/output_file.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include "support/text.h"

namespace aoe::support {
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
  if (!error) return;
  const std::string message = fmt::format("{} cannot be written: {}.", what, error.message());
  if (error.value() == ENOSPC || error.value() == EDQUOT) throw std::runtime_error(message);
  throw std::invalid_argument(message);
}

}  // namespace

void check_writable(const fs::path& file, const std::string& what) {
  check_destination(file, what, true);
}

void check_replaceable(const fs::path& file, const std::string& what) {
  check_destination(file, what, false);
}

void write_bytes(const fs::path& file, std::string_view bytes) {
  std::ofstream out(file, std::ios::binary);
  out << bytes;
  if (out) out.close();  // A network file system may report a full disk only now.
  if (!out) {
    throw std::runtime_error(
        fmt::format("cannot write {}: {}.", file.string(), std::generic_category().message(errno)));
  }
}

void write_text(const fs::path& file, std::string_view text) {
  write_bytes(file, escape_controls(text));
}

std::string unique_suffix() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  return fmt::format("{:%Y%m%d%H%M%S}_{}", *::localtime_r(&now, &local), ::getpid());
}

}  // namespace aoe::support
