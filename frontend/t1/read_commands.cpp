// Reads `Commands`.
#include <fmt/format.h>

#include <set>

#include "frontend/t1/readers.h"

namespace aoe::t1 {

void read_commands(const Field& section, ProblemFile& problem) {
  section.allow_only(
      {"Sources", "Build", "Run", "Time", "TimeUnit", "Outputs", "Tolerance", "Timeout"});
  Names names = problem.space.names();
  names.emplace_back("out");
  std::set<std::size_t> used;
  const auto templates = [&](const char* member) {
    if (const auto field = section.find(member); field && field->json().is_string()) {
      field->refuse("must be an array with a string for each argument, as no shell splits it");
    }
    std::vector<TextTemplate> all;
    for (const Field& word : section.items_of(member)) {
      const TextTemplate& added = all.emplace_back(word.path(), word.text(), names);
      used.insert(added.reads().begin(), added.reads().end());
    }
    return all;
  };

  Commands& commands = problem.commands.emplace(Commands{templates("Build"), templates("Run")});
  if (commands.run.empty()) section.at("Run").refuse("needs at least the program's name");
  for (std::size_t k = 0; k < problem.space.parameters().size(); ++k) {
    if (used.contains(k) || problem.space.parameters()[k].values.size() == 1) continue;
    problem.warnings.push_back(
        fmt::format("neither Build nor Run has {{{}}}, so that knob changes nothing.", names[k]));
  }
  commands.outputs = templates("Outputs");
  if (const auto time = section.find("Time")) commands.time_pattern = time->text();
  if (const auto unit = section.find("TimeUnit")) commands.time_unit = read_time_unit(*unit);
  if (const auto tolerance = section.find("Tolerance")) {
    commands.tolerance.threshold = tolerance->not_negative();
  }
  for (const Field& source : section.items_of("Sources")) {
    add_source(source, problem.path.parent_path() / source.text(), problem);
  }
}

}  // namespace aoe::t1
