#include "tuner/step/remembered_step.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "support/digest.h"
#include "support/read_file.h"

namespace aoe::tuner {
namespace {

std::filesystem::path step_file(const std::filesystem::path& cache, const Report& report) {
  std::set<std::string> lines{fmt::format("{} {} {} {}", report.soc_version, report.framework,
                                          static_cast<int>(report.mode), report.threads)};
  for (const JobReport& row : report.subgraphs) {
    lines.insert(
        fmt::format("{} {} {} {}", row.key, row.calls, row.tiling, row.race && row.race->won));
  }
  for (const dump::Untunable& other : report.untuned) {
    lines.insert(fmt::format("{} {}", other.op, other.calls));
  }
  // The cache evicts it like one of the kernels in that folder.
  const std::string name = support::digest(fmt::format("{}", fmt::join(lines, "\n")));
  return cache / name.substr(0, 2) / (name + ".step");
}

}  // namespace

std::optional<StepReport> recall_step(const std::filesystem::path& cache, const Report& report) {
  if (cache.empty()) return std::nullopt;
  StepReport step;
  try {
    auto fields = std::tie(step.before_ms, step.after_ms, step.busy, step.left_out);
    fields = nlohmann::json::parse(support::read_file(step_file(cache, report)))
                 .get<std::tuple<double, double, bool, std::vector<std::string>>>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
  step.note = "Nothing has changed, so these times are from an earlier run.";
  return step.before_ms > 0 && step.after_ms > 0 ? std::optional(step) : std::nullopt;
}

void remember_step(const std::filesystem::path& cache, const Report& report) {
  if (cache.empty() || !report.step) return;
  const std::filesystem::path file = step_file(cache, report);
  std::error_code ignored;
  // Only the kernel cache makes its own folder, with the right permissions.
  std::filesystem::create_directory(file.parent_path(), ignored);
  const StepReport& step = *report.step;
  std::ofstream(file) << nlohmann::json::array(
      {step.before_ms, step.after_ms, step.busy, step.left_out});
}

}  // namespace aoe::tuner
