#include "tools/cli/outputs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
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
  if (!error) return;
  const std::string message = fmt::format("{} cannot be written: {}.", what, error.message());
  if (error.value() == ENOSPC || error.value() == EDQUOT) throw std::runtime_error(message);
  throw std::invalid_argument(message);
}

/// The `errno` of the first failure to write to standard output.
int print_failure = 0;

}  // namespace

void check_writable(const fs::path& file, const std::string& what) {
  check_destination(file, what, true);
}

void check_replaceable(const fs::path& file, const std::string& what) {
  check_destination(file, what, false);
}

void write_exactly(const fs::path& file, std::string_view bytes) {
  std::ofstream out(file, std::ios::binary);
  out << bytes;
  if (out) out.close();  // A network file system may report a full disk only now.
  if (!out) {
    throw std::runtime_error(
        fmt::format("cannot write {}: {}.", file.string(), std::generic_category().message(errno)));
  }
}

void write_file(const fs::path& file, const std::string& text) {
  write_exactly(file, support::escape_controls(text));
}

void prepare_output() {
  // A write past `ulimit -f` then fails like any other. Children do not inherit a handler.
  std::signal(SIGXFSZ, [](int) {});
  // A closed descriptor's number would go to the next file opened, and our text into that file.
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(standard, F_GETFD) < 0) ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  }
}

void print(const std::string& text) {
  const bool written =
      std::fputs(support::escape_controls(text).c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
  if (!written && print_failure == 0) print_failure = errno;
}

void print_error(const std::string& text) {
  std::fputs(support::escape_controls(text).c_str(), stderr);
}

void check_printed() {
  if (print_failure == 0) return;
  throw std::runtime_error(fmt::format("cannot write to standard output: {}.",
                                       std::generic_category().message(print_failure)));
}

}  // namespace aoe::cli
