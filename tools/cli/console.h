// Messages and the progress bar, on standard error.
#pragma once

#include <optional>
#include <string>

#include "tuner/options.h"

namespace aoe::cli {

/// On a terminal the bar is redrawn in place. Elsewhere it is a plain line every few seconds.
class Console {
 public:
  /// Without a `level`, no message is shown.
  Console(std::optional<tuner::Level> level, bool progress_bar, bool color,
          const char* program = "aoe");
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { clear_bar(); }

  void log(tuner::Level level, const std::string& message);
  void show(const tuner::RunProgress& progress);
  void clear_bar();
  /// It calls `log` and `show`.
  tuner::Observer observer();

 private:
  const char* program_;
  std::optional<tuner::Level> level_;
  bool progress_bar_;
  bool terminal_;
  bool color_;
  bool bar_drawn_ = false;
  double next_update_s_ = 0;
};

}  // namespace aoe::cli
