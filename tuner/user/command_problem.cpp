#include "tuner/user/command_problem.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "runtime/npy.h"
#include "support/read_file.h"
#include "support/text.h"
#include "tuner/user/run_command.h"
#include "tuner/user/time_pattern.h"

namespace aoe::tuner {
namespace {

namespace fs = std::filesystem;
using search::Failure;

/// A .npy file's array, or any other file's bytes. Throws `std::invalid_argument` with the cause.
runtime::Array read_output(const fs::path& file) {
  std::error_code ignored;
  if (!is_regular_file(file, ignored)) throw std::invalid_argument("the run did not write it");
  const std::string bytes = support::read_file(file);
  if (file.extension() == ".npy") return runtime::parse_npy(bytes);
  return {"uint8", {std::ssize(bytes)}, {bytes.begin(), bytes.end()}};
}

std::optional<std::string> difference_of(const runtime::Array& is, const runtime::Array& wanted,
                                         const t1::Tolerance& tolerance) {
  if (is.dtype != wanted.dtype || is.shape != wanted.shape) {
    return fmt::format("it holds {} {}, and should hold {} {}", is.dtype, is.shape, wanted.dtype,
                       wanted.shape);
  }
  return t1::find_difference(t1::element_type_named(is.dtype).value_or(t1::ElementType{}),
                             {is.data.data(), is.data.size()},
                             {wanted.data.data(), wanted.data.size()}, tolerance);
}

class CommandProblem final : public UserProblem {
 public:
  explicit CommandProblem(const UserSetting& setting)
      : UserProblem(setting), commands_(setting.file.commands.value()) {
    if (!commands_.time_pattern) return;
    try {
      pattern_.emplace(*commands_.time_pattern);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}: Commands.Time is \"{}\", but {}.",
                                              file().path.filename().string(),
                                              *commands_.time_pattern, error.what()));
    }
  }

  [[nodiscard]] std::string compiler() const override { return "commands"; }

 private:
  [[nodiscard]] std::vector<std::string> fill(const std::vector<t1::TextTemplate>& templates,
                                              Built candidate) const {
    t1::Value::List values = file().space.values_of(candidate.tiling);
    values.emplace_back(candidate.folder.string());
    return t1::fill_all(templates, values);
  }

  [[nodiscard]] std::string source_of(const search::Tiling& tiling) const override {
    std::string text;
    for (const auto* command : {&commands_.build, &commands_.run}) {
      std::vector<std::string> words = fill(*command, {tiling, "{out}"});
      std::ranges::transform(words, words.begin(), support::shell_word);
      if (!words.empty()) text += fmt::format("{}\n", fmt::join(words, " "));
    }
    return text;
  }

  /// Its `seconds` are the wall time.
  Measurement execute(const char* name, std::vector<std::string> words, const Deadline& deadline,
                      std::string& output) const {
    CommandResult result = run_command({std::move(words), variables()}, file().path.parent_path(),
                                       setting().environment.search_path, deadline);
    output = std::move(result.output);
    if (result.ending.succeeded())
      return {.seconds = result.seconds, .error = result.ending.errors};
    const bool late = result.ending.cause == toolchain::ProcessResult::Cause::Deadline;
    return {.failure = late ? Failure::Timeout : Failure::Crash,
            .error = fmt::format("{} {}", name, result.ending.describe())};
  }

  Measurement build_one(Built candidate, std::size_t /*builder*/, const Deadline& deadline,
                        std::string& output) override {
    if (commands_.build.empty()) return {};
    return execute("Build", fill(commands_.build, candidate), deadline, output);
  }

  Measurement time(Built candidate, const Deadline& deadline, std::string& output) override {
    Measurement result = execute("Run", fill(commands_.run, candidate), deadline, output);
    if (!result.ok() || !pattern_) return result;
    const std::optional<double> printed = pattern_->find_in(output);
    if (printed && *printed > 0 && std::isfinite(*printed)) {
      return {.seconds = *printed * commands_.time_unit.seconds};
    }
    return {.failure = Failure::Crash,
            .error = fmt::format("Run printed {} for Commands.Time, \"{}\". Its output: {}",
                                 printed ? "no positive number" : "no match",
                                 commands_.time_pattern.value_or(""),
                                 result.error.empty() ? "nothing" : result.error)};
  }

  Measurement check(Built candidate, double /*best_s*/, const Deadline& deadline,
                    std::string& output) override {
    std::vector<fs::path> files;
    std::vector<std::optional<fs::file_time_type>> stale_dates;
    for (const std::string& name : fill(commands_.outputs, candidate)) {
      files.push_back(file().path.parent_path() / name);
      stale_dates.push_back(name.starts_with(candidate.folder.string()) ? std::nullopt
                                                                        : backdate(files.back()));
    }
    Measurement result = time(candidate, deadline, output);
    if (!result.ok()) return result;

    std::vector<runtime::Array> arrays;
    for (std::size_t i = 0; i < files.size(); ++i) {
      std::optional<std::string> fault;
      try {
        std::error_code ignored;
        if (stale_dates[i] == fs::last_write_time(files[i], ignored)) {
          throw std::invalid_argument("the run did not write it");
        }
        arrays.push_back(read_output(files[i]));
        if (expected_) fault = difference_of(arrays[i], (*expected_)[i], commands_.tolerance);
        if (fault) *fault += ", compared with the default tiling's";
      } catch (const std::invalid_argument& error) {
        fault = error.what();
      }
      if (!fault) continue;
      return {.failure = Failure::WrongResult,
              .error = fmt::format("{}: {}", files[i].filename().string(), *fault)};
    }
    if (!expected_) expected_ = std::move(arrays);
    return result;
  }

  /// An output outside `{out}` may be left from another candidate. Deleting it could lose a user's
  /// file, so it gets an earlier date, which any write changes.
  static std::optional<fs::file_time_type> backdate(const fs::path& file) {
    std::error_code error;
    const fs::file_time_type date = fs::last_write_time(file, error);
    if (!error) fs::last_write_time(file, date - std::chrono::seconds(4), error);
    return error ? std::nullopt : std::optional(fs::last_write_time(file, error));
  }

  const t1::Commands& commands_;
  std::optional<TimePattern> pattern_;
  std::optional<std::vector<runtime::Array>> expected_;
};

}  // namespace

std::unique_ptr<UserProblem> make_command_problem(const UserSetting& setting) {
  return std::make_unique<CommandProblem>(setting);
}

}  // namespace aoe::tuner
