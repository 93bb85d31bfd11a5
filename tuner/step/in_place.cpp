#include "tuner/step/in_place.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "tuner/measure/contention.h"
#include "tuner/measure/statistics.h"
#include "tuner/step/record_editor.h"

namespace aoe::tuner {
namespace {

/// Besides the winner and the default.
constexpr std::size_t kRunnersUp = 2;
constexpr std::size_t kInPlaceRounds = 11;
/// A kernel's finals took more rounds, so only a clear gain in place overrules them.
constexpr double kInPlaceGain = 1.02;

using Tilings = std::map<std::string, std::vector<std::string>>;

/// A subgraph's time in each round, with each of its tilings. The first is the bank's.
struct InPlaceTimes {
  std::vector<plan::PlannedKernel> kernels;
  std::vector<std::vector<double>> rounds;
};

class InPlaceFinals final : public WholeStep {
 public:
  InPlaceFinals(std::unique_ptr<WholeStep> timer, std::vector<WholeModel> models,
                const StepSetting& setting)
      : timer_(std::move(timer)),
        models_(std::move(models)),
        setting_(setting),
        records_(setting) {}

  [[nodiscard]] double cost_s(const StepEstimate& estimate) const override {
    return timer_->cost_s(estimate) + own_cost_s(estimate);
  }
  void warm_up(const StepEstimate& estimate, const support::Deadline& deadline) override {
    timer_->warm_up(estimate, deadline);
  }
  Result run(const Loop& loop, std::vector<JobReport>& rows,
             const support::Deadline& deadline) override;

 private:
  /// 0 if the finalists are not judged in place.
  [[nodiscard]] double own_cost_s(const StepEstimate& estimate) const {
    constexpr double kLeastRunS = 0.5e-3;
    const WorkloadOptions& options = setting_.options;
    const double seconds = (kRunnersUp + 2) * (setting_.build_cost_s(models_) +
                                               (kInPlaceRounds + 1) * estimate.tuned_s);
    const bool judges = options.tuning && !setting_.target.chip.gpu &&
                        estimate.tuned_s > kLeastRunS && setting_.fits_in_memory(kRunnersUp + 2) &&
                        seconds < 0.1 * options.time_budget_s.value_or(kLongestRunS);
    return judges ? seconds : 0;
  }

  void time_in_place(ModelRunner& runner, const Tilings& tilings,
                     std::map<std::string, InPlaceTimes>& times) const;
  std::size_t judge_in_place(const Tilings& tilings, std::vector<JobReport>& rows,
                             const support::Deadline& deadline);

  std::unique_ptr<WholeStep> timer_;
  std::vector<WholeModel> models_;
  StepSetting setting_;
  RecordEditor records_;
};

/// Program n gives every subgraph its nth tiling at once, so few programs are needed.
void InPlaceFinals::time_in_place(ModelRunner& runner, const Tilings& tilings,
                                  std::map<std::string, InPlaceTimes>& times) const {
  const ModelParts parts = runner.cut(records_.snapshot());
  const std::vector<plan::PlannedKernel> kernels =
      kernels_of(runner.plan(parts, records_.snapshot()));
  std::vector<std::vector<plan::PlannedKernel>> variants(kRunnersUp + 2, kernels);
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const auto others = tilings.find(kernels[i].key);
    if (others == tilings.end()) continue;
    for (std::size_t n = 0; n < others->second.size(); ++n) {
      variants[n + 1][i] = with_tiling(kernels[i], setting_.target, others->second[n]);
    }
    InPlaceTimes& own = times[others->first];
    own.kernels.clear();
    for (const auto& variant : variants) own.kernels.push_back(variant[i]);
    own.rounds.resize(variants.size(), std::vector<double>(kInPlaceRounds));
  }
  std::vector<WholeModel::Run> programs;
  for (auto& variant : variants) {
    programs.push_back(
        runner.build(parts, runner.plan(parts, records_.snapshot(), std::move(variant))));
    programs.back()();
  }
  // Weights that fit in the cache are there in a real run, and not after another program's.
  const bool warms = setting_.workload.parameter_bytes < setting_.target.chip.l3_bytes;
  const ContentionMeter meter;
  for (std::size_t round = 0; round < kInPlaceRounds; ++round) {
    for (std::size_t turn = 0; turn < programs.size(); ++turn) {
      runner.check_deadline();
      const std::size_t n = (round + turn) % programs.size();
      if (warms) programs[n]();
      for (const auto& [key, seconds] : time_kernels_s(programs[n])) {
        if (const auto own = times.find(key); own != times.end())
          own->second.rounds[n][round] += seconds;
      }
    }
  }
  if (meter.contention() > kBusyContention) throw std::runtime_error("the machine is busy");
}

/// Returns how many records it replaced.
std::size_t InPlaceFinals::judge_in_place(const Tilings& tilings, std::vector<JobReport>& rows,
                                          const support::Deadline& deadline) {
  std::map<std::string, InPlaceTimes> times;
  try {
    for (const WholeModel& model : models_) {
      ModelRunner runner = setting_.runner_for(model, deadline);
      time_in_place(runner, tilings, times);
    }
  } catch (const std::exception&) {
    return 0;  // The finals stand.
  }
  std::size_t replaced = 0;
  for (const auto& [key, own] : times) {
    // A kernel in a branch or a loop may not have run.
    if (std::ranges::min(own.rounds[0]) <= 0) continue;
    std::size_t best = 0;
    double best_ratio = 1 / kInPlaceGain;
    for (std::size_t n = 1; n < own.kernels.size(); ++n) {
      if (own.kernels[n].source.body == own.kernels[0].source.body) continue;
      const double ratio = time_ratio(own.rounds[n], own.rounds[0]);
      if (ratio < best_ratio && beats(own.rounds[n], own.rounds[0], 0)) {
        std::tie(best, best_ratio) = std::pair(n, ratio);
      }
    }
    if (best == 0) continue;
    records_.replace(own.kernels[best], best_ratio, 0, rows);
    ++replaced;
  }
  records_.commit();
  return replaced;
}

WholeStep::Result InPlaceFinals::run(const Loop& loop, std::vector<JobReport>& rows,
                                     const support::Deadline& deadline) {
  const StepEstimate estimate = loop.estimate();
  const double spare_s = deadline.left_s() - timer_->cost_s(estimate);
  const double needed_s = own_cost_s(estimate);
  const Tilings tilings =
      needed_s > 0 && needed_s < spare_s ? loop.cache_runners_up(kRunnersUp) : Tilings{};
  const auto has_runner_up = [](const auto& entry) { return entry.second.size() > 1; };
  std::size_t replaced = 0;
  if (std::ranges::any_of(tilings, has_runner_up)) {
    records_.commit();
    replaced = judge_in_place(tilings, rows, deadline.within(spare_s));
  }
  Result result = timer_->run(loop, rows, deadline);
  if (auto* report = std::get_if<StepReport>(&result);
      report != nullptr && replaced > 0 && report->note.empty()) {
    report->note = fmt::format("Inside the whole, another finalist won for {} of {} subgraphs.",
                               replaced, tilings.size());
  }
  return result;
}

}  // namespace

std::unique_ptr<WholeStep> after_finals_in_place(std::unique_ptr<WholeStep> timer,
                                                 std::vector<WholeModel> models,
                                                 const StepSetting& setting) {
  return std::make_unique<InPlaceFinals>(std::move(timer), std::move(models), setting);
}

}  // namespace aoe::tuner
