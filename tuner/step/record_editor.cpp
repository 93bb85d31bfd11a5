#include "tuner/step/record_editor.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/plan/instruction_check.h"
#include "graph/key.h"

namespace aoe::tuner {

plan::PlannedKernel with_tiling(plan::PlannedKernel kernel, const compiler::Target& target,
                                const std::string& tiling) {
  std::set<std::string> warnings;
  const compiler::KernelGenerator generator(
      kernel.subgraph, plan::checked_target(kernel.subgraph, target, warnings));
  const auto parsed = tiling.empty() ? std::nullopt : generator.parse_tiling(tiling);
  kernel.selection = {parsed ? *parsed : generator.space().default_tiling()};
  kernel.source = generator.generate(kernel.selection.tiling);
  return kernel;
}

void RecordEditor::replace(const plan::PlannedKernel& kernel, double ratio, double call_us,
                           std::vector<JobReport>& rows) {
  const support::Key key = graph::make_key(kernel.subgraph, target_.threads);
  const std::vector<bank::Match> known =
      snapshot_.exact(key, plan::allowed_accuracy_classes(target_, key));
  if (known.empty() && call_us == 0) return;
  bank::Record record{.key = key,
                      .op = graph::op_name(kernel.subgraph),
                      .description = graph::describe(kernel.subgraph),
                      .tuned_us = call_us,
                      .default_us = call_us,
                      .state = bank::SearchState::Interrupted};
  if (!known.empty()) {
    record = known.front().record;
    record.tuned_us *= ratio;
    record.author = record.date = "";
  }
  record.accuracy_class = plan::name_of(kernel.source.properties.accuracy);
  record.tiling = kernel.source.tiling;
  record.generator_version = compiler::kGeneratorVersion;
  std::vector<std::string> replaced;
  for (const bank::Match& match : known) replaced.push_back(match.record.id);
  const auto row = std::ranges::find(rows, kernel.key, &JobReport::key);
  if (row != rows.end() && row->tuned_us) {
    row->tiling = record.tiling;
    row->tuned_us = record.tuned_us;
    if (row->status != Status::Added) row->status = Status::Updated;
  }
  changes_.add(std::move(record), std::move(replaced));
}

void RecordEditor::commit() {
  if (!changes_.empty()) bank::Bank(location_.folder).store(changes_);
  snapshot_ = bank::Snapshot(location_);
}

}  // namespace aoe::tuner
