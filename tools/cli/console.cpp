#include "tools/cli/console.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <utility>

#include "tools/cli/print.h"

namespace aoe::cli {
namespace {

/// For the console's own control characters. All other text goes through `print_error`.
void write_controls(const char* text) { std::fputs(text, stderr); }

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// In a narrow window the bar shrinks or is left out, and so is each part that does not fit.
std::string progress_line(const tuner::RunProgress& progress, std::size_t room) {
  const double done = progress.elapsed_s / (progress.elapsed_s + progress.left_s + 1e-9);
  const long left_s = std::lround(progress.left_s);
  std::string line = fmt::format("{:3.0f}%", done * 100);
  if (room >= 50) {
    const int width = room >= 72 ? 20 : 8;
    const std::string filled(static_cast<std::size_t>(std::lround(done * width)), '#');
    line = fmt::format("[{:-<{}}] {}", filled, width, line);
  }
  for (const std::string& part :
       {fmt::format("  up to {}:{:02} left", left_s / 60, left_s % 60),
        progress.problems > 0
            ? fmt::format("  {}/{} subgraphs", progress.reached, progress.problems)
            : "",
        fmt::format("  {} trials", progress.trials)}) {
    if (line.size() + part.size() > room) return line.substr(0, room);
    line += part;
  }
  constexpr std::size_t kLeastActivity = 12;
  return line.size() + kLeastActivity > room ? line
                                             : (line + "  " + progress.activity).substr(0, room);
}

}  // namespace

Console::Console(std::optional<tuner::Level> level, bool progress_bar, bool color,
                 const char* program)
    : program_(program),
      level_(level),
      progress_bar_(progress_bar),
      terminal_(::isatty(STDERR_FILENO) != 0),
      color_(color && terminal_) {}

void Console::log(tuner::Level level, const std::string& message) {
  if (!level_ || level < *level_) return;
  clear_bar();
  print_error("{}: ", program_);
  if (level == tuner::Level::Warning) {
    write_controls(color_ ? "\033[33mwarning:\033[0m " : "warning: ");
  }
  print_error(message + '\n');
}

void Console::show(const tuner::RunProgress& progress) {
  if (!progress_bar_ || progress.elapsed_s < next_update_s_) return;
  next_update_s_ = progress.elapsed_s + (terminal_ ? 0.1 : 5);
  if (!terminal_) {
    print_error(progress_line(progress, std::string::npos) + '\n');
    return;
  }
  const std::size_t room = terminal_columns() - 1;
  write_controls("\r");
  print_error("{:<{}}", progress_line(progress, room), room);
  bar_drawn_ = true;
}

tuner::Observer Console::observer() {
  return {[this](tuner::Level level, const std::string& message) { log(level, message); },
          [this](const tuner::RunProgress& progress) { show(progress); }};
}

void Console::clear_bar() {
  if (!std::exchange(bar_drawn_, false)) return;
  write_controls(fmt::format("\r{:{}}\r", "", terminal_columns() - 1).c_str());
}

}  // namespace aoe::cli
