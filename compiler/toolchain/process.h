// A child process that cannot hang its parent or outlive it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/deadline.h"

namespace aoe::toolchain {

struct Command {
  /// The program's path, then its arguments. No shell sees them.
  std::vector<std::string> arguments;
  /// Set on top of this process's environment.
  std::map<std::string, std::string> variables;
};

/// How a child ended.
struct ProcessResult {
  enum class Cause : std::uint8_t { Exit, Signal, Deadline, Memory };
  Cause cause = Cause::Exit;
  int code = 0;        ///< The exit status or the signal.
  std::string errors;  ///< The start and end of its standard error.

  [[nodiscard]] bool succeeded() const { return cause == Cause::Exit && code == 0; }
  /// "was killed by signal 11 (Segmentation fault)", followed by its errors.
  [[nodiscard]] std::string describe() const;
};

/// The child leads its own process group, which the destructor kills. The child is also killed when
/// the thread that started it ends.
class Process {
 public:
  /// Throws `std::system_error` if the program cannot be started.
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// The child is killed if its resident memory exceeds `bytes` while we wait for it.
  void limit_memory(std::int64_t bytes) { memory_limit_bytes_ = bytes; }
  /// A failure to write shows in the next read.
  void write_line(std::string_view line, const support::Deadline& deadline);
  /// The next line of its standard output. Nothing if it ended, or if the deadline passed first;
  /// a deadline that has already passed makes this a poll.
  std::optional<std::string> read_line(const support::Deadline& deadline);
  [[nodiscard]] int id() const { return pid_; }
  [[nodiscard]] bool ended() const { return result_.has_value(); }
  /// Waits for the child to end, and kills it at the deadline.
  ProcessResult finish(const support::Deadline& deadline);

 private:
  struct Streams;

  /// Reads what the child has written into `received_`. False if there was nothing.
  bool receive(int wait_ms);
  /// Reaps the child if it has ended or is over its memory limit.
  void check_child();
  void reap(std::optional<ProcessResult::Cause> killed_for);

  int pid_ = -1;
  std::unique_ptr<Streams> streams_;
  bool output_closed_ = false;
  std::int64_t memory_limit_bytes_ = 0;
  std::string received_;
  std::optional<ProcessResult> result_;
};

/// The executable that `name` means, in the manner of a shell with that PATH. Links are kept.
std::optional<std::filesystem::path> find_program(const std::string& name,
                                                  const std::string& search_path);

}  // namespace aoe::toolchain
