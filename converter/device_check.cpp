#include "converter/device_check.h"

#include <fmt/format.h>

#include <cerrno>
#include <fstream>
#include <set>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "graph/key.h"
#include "search/strategy.h"
#include "support/read_file.h"

namespace aoe::converter {
namespace {

void throw_if_cancelled(bool cancelled) {
  if (cancelled) throw std::runtime_error("the kernels were not all checked on their device.");
}

}  // namespace

DeviceCheck::DeviceCheck(const compiler::Target& target, const toolchain::Compiler& compiler,
                         const toolchain::KernelCache& cache, toolchain::Command worker,
                         tuner::Observer observer)
    : target_(target),
      compiler_(compiler),
      cache_(cache),
      command_(std::move(worker)),
      observer_(std::move(observer)) {}

bool DeviceCheck::replace_wrong_kernels(std::span<plan::PlannedKernel> entries,
                                        std::span<std::string> images,
                                        const support::Deadline& deadline) {
  Worker worker{
      .runner = {command_, {.threading = {runtime::Pool::Tbb, 1}, .gpu = target_.chip.gpu}, {}},
      .deadline = deadline};
  bool replaced = false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    plan::PlannedKernel& entry = entries[i];
    if (entry.selection.origin == plan::TilingOrigin::Exact) continue;
    if (!checked_.contains(entry.key)) checked_.emplace(entry.key, check(worker, entry, images[i]));
    const std::optional<Replacement>& replacement = checked_.at(entry.key);
    if (!replacement) continue;
    entry.selection = replacement->entry.selection;
    entry.source = replacement->entry.source;
    images[i] = replacement->image;
    replaced = true;
  }
  return replaced;
}

std::optional<DeviceCheck::Replacement> DeviceCheck::check(Worker& worker,
                                                           const plan::PlannedKernel& entry,
                                                           const std::string& image) const {
  auto& [scratch, runner, deadline] = worker;
  runner.select(entry.subgraph, tuner::Problem::Purpose::Trials, deadline);
  const tuner::Measurement ready = runner.ready(deadline);
  throw_if_cancelled(ready.cancelled);
  if (ready.failure) {
    observer_.log(
        tuner::Level::Warning,
        fmt::format("the kernel for {} could not be checked on {}: {}",
                    graph::describe(entry.subgraph), target_.chip.soc_version, ready.error));
    return std::nullopt;
  }
  const std::filesystem::path file = scratch.path() / fmt::format("check{}.image", checked_.size());
  if (!(std::ofstream(file, std::ios::binary) << image << std::flush)) {
    throw std::runtime_error(
        fmt::format("cannot write {}: {}.", file.string(), std::generic_category().message(errno)));
  }
  const tuner::Measurement trial =
      runner.trial(file, 0, deadline, entry.source.properties.tolerance);
  std::filesystem::remove(file);
  throw_if_cancelled(trial.cancelled);
  if (trial.ok()) return std::nullopt;
  cache_.forget(entry.source.body);
  return find_replacement(worker, entry, trial.error);
}

DeviceCheck::Replacement DeviceCheck::find_replacement(Worker& worker,
                                                       const plan::PlannedKernel& entry,
                                                       const std::string& fault) const {
  auto& [scratch, runner, deadline] = worker;
  constexpr std::size_t kMostTilings = 12;
  const std::string message = fmt::format("the kernel for {} fails its check on {} ({}: {})",
                                          graph::describe(entry.subgraph), target_.chip.soc_version,
                                          entry.source.tiling, fault);
  // A strategy proposes the default and the family's other first guesses before random tilings.
  const compiler::KernelGenerator generator{entry.subgraph, target_};
  const auto strategy = search::make_strategy("random", generator.space(), {});
  std::set<std::string> tried{entry.source.body};
  for (search::Tiling& tiling : strategy->ask(kMostTilings)) {
    compiler::Source source = generator.generate(tiling);
    if (!tried.insert(source.body).second) continue;
    const toolchain::Build build =
        compiler_.build({&source.body, 1}, scratch.path(), deadline).front();
    throw_if_cancelled(deadline.passed());
    if (build.library.empty() ||
        !runner.trial(build.library, 0, deadline, source.properties.tolerance).ok())
      continue;
    observer_.log(tuner::Level::Warning, fmt::format("{}. It is replaced by one that passes ({}).",
                                                     message, source.tiling));
    return {
        {.selection = {.tiling = std::move(tiling), .miss = "its first tiling failed its check"},
         .source = std::move(source)},
        support::read_file(build.library)};
  }
  throw_if_cancelled(deadline.passed());
  throw std::runtime_error(fmt::format(
      "{}, and so do {} other tilings. Nothing was written. The device's driver may be at fault.",
      message, tried.size() - 1));
}

}  // namespace aoe::converter
