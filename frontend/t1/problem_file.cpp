#include "frontend/t1/problem_file.h"

#include <fmt/format.h>

#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include "frontend/t1/readers.h"
#include "frontend/t1/tokens.h"
#include "support/digest.h"
#include "support/read_file.h"
#include "support/text.h"
#include "support/text_file.h"

namespace aoe::t1 {
namespace {

void read_sections(const Field& root, const Sizes& sizes, ProblemFile& problem) {
  root.allow_only({"General", "Sizes", "ConfigurationSpace", "KernelSpecification", "Commands",
                   "Search", "Budget", "BenchmarkConfig", "$schema"});
  const std::optional<Field> commands = root.find("Commands");
  const std::optional<Field> kernel = root.find("KernelSpecification");
  if (commands.has_value() == kernel.has_value()) {
    root.refuse("needs either KernelSpecification or Commands, and not both");
  }
  read_settings(root, problem);
  read_space(root, sizes, problem);
  const Field& section = commands ? *commands : *kernel;
  (commands ? read_commands : read_kernel)(section, problem);
  if (const auto timeout = section.find("Timeout")) problem.timeout_s = timeout->positive();
  if (problem.name.empty()) {
    problem.name = problem.kernel ? problem.kernel->name : problem.path.stem().string();
  }
  problem.name = support::escape_line(problem.name);

  // These fields do not change which tiling is the fastest on a chip.
  nlohmann::json deciding = section.json();
  for (const char* name : {"Timeout", "Device", "Sources", "BenchmarkName"}) deciding.erase(name);
  problem.digest = support::digest(problem.digest + deciding.dump());
}

}  // namespace

void warn_of_unused(const Field& field, const std::string& instead, ProblemFile& problem) {
  problem.warnings.push_back(fmt::format("{} is not used: {}.", field.path(), instead));
}

std::string add_source(const Field& field, const std::filesystem::path& file,
                       ProblemFile& problem) {
  std::error_code ignored;
  if (is_directory(file, ignored))
    field.refuse(fmt::format("names {}, which is a folder", file.string()));
  if (!std::ifstream(file)) {
    field.refuse(fmt::format("names {}, which cannot be read: {}", file.string(),
                             std::generic_category().message(errno)));
  }
  std::string contents = support::read_file(file);
  problem.sources.push_back(file);
  // A checkout with Windows' line endings is the same problem.
  std::string plain = contents;
  if (plain.find('\0') == std::string::npos) std::erase(plain, '\r');
  problem.digest += support::digest(plain);
  return contents;
}

std::string ProblemFile::description() const {
  std::string text = name;
  for (const auto& [size_name, size] : space.sizes())
    text += fmt::format(" {}={}", size_name, size);
  return text;
}

support::Key ProblemFile::key(std::optional<int> threads) const {
  // A key must be safe in a shell, and names that differ only in other characters must stay apart.
  std::string word;
  for (const char c : name.substr(0, 60)) {
    word += is_identifier(std::string{'_', c}) || c == '-' ? c : '_';
  }
  if (word != name) word += '-' + support::digest(name).substr(0, 8);
  support::Key made{.family = "problem." + word, .variant = digest.substr(0, 16)};
  for (const auto& [size_name, size] : space.sizes()) {
    made.family += '.' + size_name;
    made.sizes.push_back(size);
  }
  if (threads) made.variant += fmt::format(".t{}", *threads);
  return made;
}

ProblemFile read_problem_file(const std::filesystem::path& path, const Sizes& sizes) {
  nlohmann::json json;
  try {
    json = support::read_json_file(path);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("--problem {}.", error.what()));
  }
  ProblemFile problem{.path = std::filesystem::absolute(path)};
  try {
    read_sections({json, ""}, sizes, problem);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}: {}.", path.string(), error.what()));
  }
  return problem;
}

}  // namespace aoe::t1
