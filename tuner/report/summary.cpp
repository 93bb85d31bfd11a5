#include "tuner/report/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <vector>

#include "frontend/aten/single_call/lower.h"

namespace aoe::tuner {
namespace {

constexpr std::size_t kMostRows = 15;

std::string cell(const std::optional<double>& value) {
  if (!value) return "-";
  return fmt::format("{:.{}f}", *value, int{*value < 1000} + int{*value < 10});
}

std::string counted(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// A bank may have verdicts from an eager run, which mean nothing in other modes.
bool shows_races(const Report& report) {
  return !report.framework.empty() && report.mode == aten::Mode::Eager;
}

std::string table(const Report& report) {
  std::vector<const JobReport*> rows;
  std::size_t width = 8;
  double step_us = 0;
  std::size_t timed = 0;
  for (const JobReport& row : report.subgraphs) {
    if (!row.tuned_us) continue;
    step_us += row.step_us();
    if (++timed > kMostRows) continue;
    rows.push_back(&row);
    width = std::max(width, row.description.size());
  }
  if (rows.empty()) return "";

  const auto line = [&](const std::string& subgraph, const std::string& calls,
                        const std::string& framework, const auto&... cells) {
    return fmt::format("{:<{}} {:>5}", subgraph, width, calls) +
           (shows_races(report) ? fmt::format(" {:>11}", framework) : "") +
           fmt::format(fmt::runtime(" {:>11} {:>9} {:>8} {:>6}  {}\n"), cells...);
  };
  std::string text = line("subgraph", "calls", "PyTorch us", "default us", "tuned us", "GFLOP/s",
                          "share", "status");
  for (const JobReport* row : rows) {
    const bool lost = shows_races(report) && row->race && !row->race->won;
    text +=
        line(row->description, fmt::format("{:g}", row->calls),
             row->race ? cell(row->race->framework_us) : "-", cell(row->default_us),
             cell(row->tuned_us), report.of_problem ? "-" : cell(row->flops / *row->tuned_us / 1e3),
             fmt::format("{:.1f}%", 100 * row->step_us() / step_us),
             fmt::format("{}{}", name_of(row->status), lost ? ", PyTorch wins" : ""));
  }
  if (timed > kMostRows)
    text += fmt::format("and {} more, which --report lists\n", timed - kMostRows);
  if (report.of_problem) text += fmt::format("\nTiling: {}\n", rows.front()->tiling);
  return text + '\n';
}

std::string not_tuned(const Report& report) {
  std::map<std::pair<Status, std::string>, std::vector<const JobReport*>> by_reason;
  for (const JobReport& row : report.subgraphs) {
    if (!row.reason.empty()) by_reason[{row.status, row.reason}].push_back(&row);
  }
  std::string text;
  for (const auto& [why, rows] : by_reason) {
    const std::string others = rows.size() > 1 ? fmt::format(" and {} more", rows.size() - 1) : "";
    text += fmt::format("  {}{}: {}, as {}\n", rows.front()->description, others,
                        name_of(why.first), why.second);
  }
  for (const dump::Untunable& op : report.untuned) {
    if (op.reason == aten::kOnlyViews) continue;
    text += fmt::format("  {} ({:g} call{}): {}\n", op.op, op.calls, op.calls == 1 ? "" : "s",
                        op.reason);
  }
  return text.empty() ? "" : "Not tuned:\n" + text + '\n';
}

/// Says how many of the subgraphs that `atc` will need have records. The totals leave them out.
std::string conversion_note(const Report& report) {
  if (report.for_inference) {
    return fmt::format(
        "These are what atc will make of the forward pass, at the dump's batch and at batch 1, for "
        "--threads {}.\n",
        report.threads);
  }
  if (!report.inference || report.inference->subgraphs.empty()) return "";
  const std::vector<JobReport>& rows = report.inference->subgraphs;
  const auto recorded =
      std::ranges::count_if(rows, [](const JobReport& row) { return row.tuned_us.has_value(); });
  return fmt::format(
      "For atc, {} of the forward pass's {} subgraphs have a record ({:.1f} s of this run). --for "
      "inference tunes them fully.\n",
      recorded, rows.size(), report.inference->seconds);
}

std::string whole_step(const Report& report) {
  const bool model = report.framework.empty();
  const char* const what = model ? "model" : "step";
  if (!report.step) {
    if (report.not_timed.empty()) return "";
    return fmt::format("The whole {} was not timed, as {}.\n", what, report.not_timed);
  }
  const StepReport& step = *report.step;
  std::string text = step.note.empty() ? "" : step.note + '\n';
  text += fmt::format("The whole {} takes {:.3f} ms {} and {:.3f} ms with the bank", what,
                      step.before_ms, model ? "untuned" : "on PyTorch", step.after_ms);
  text += step.busy ? ", but other programs were using the cores, so that shows no gain or loss.\n"
                    : fmt::format(": {:.2f}x.\n", step.gain());
  if (step.left_out.empty()) return text;
  return text + fmt::format("Neither time includes {}, which could not be run on made-up data.\n",
                            fmt::join(step.left_out, ", "));
}

std::string totals(const Report& report) {
  std::string text = counted(std::ssize(report.subgraphs), "subgraph");
  const char* separator = ": ";
  for (const Status status : {Status::Added, Status::Updated, Status::Kept, Status::Skipped,
                              Status::Unreached, Status::Failed}) {
    if (report.count(status) == 0) continue;
    text += fmt::format("{}{} {}", separator, report.count(status), name_of(status));
    separator = ", ";
  }
  text += fmt::format(". {} in {:.1f} s.\n", counted(report.trials(), "trial"), report.seconds);

  std::int64_t cut_short = 0;
  std::int64_t raced = 0;
  std::int64_t won = 0;
  std::int64_t doubted = 0;
  for (const JobReport& row : report.subgraphs) {
    cut_short += static_cast<int>(row.status == Status::Skipped && row.cut_short);
    if (!row.race || !shows_races(report)) continue;
    ++raced;
    won += static_cast<int>(row.race->won);
    doubted += static_cast<int>(row.race->in_doubt);
  }
  if (report.count(Status::Skipped) > 0) {
    text += "The bank already holds the skipped ones";
    if (cut_short > 0)
      text += fmt::format("; {} of them had been cut short by a budget", cut_short);
    text += ". REPEAT_TUNE=True continues their search.\n";
  }
  if (raced > 0) text += fmt::format("AOE beats PyTorch on {} of {} raced.\n", won, raced);
  if (!report.not_raced.empty()) {
    text += fmt::format("Nothing was raced, as {}. aoe.enable() does not use these records.\n",
                        report.not_raced);
  }
  if (doubted > 0) {
    text += fmt::format(
        "{} of those races were held on a busy machine, or against another PyTorch release. "
        "REPEAT_TUNE=True with --max_trials 1 holds them again.\n",
        doubted);
  }
  if (report.mode == aten::Mode::Graph && !report.framework.empty()) {
    text += "aoe.enable() runs single operators: for it, tune with --for eager.\n";
  }
  if (!report.input_errors.empty()) {
    text += fmt::format(
        "{} of the dump's files could not be used, and only the rest is counted here.\n",
        report.input_errors.size());
  }
  return text + whole_step(report) + conversion_note(report) +
         fmt::format("Bank: {}\n", report.bank.string());
}

}  // namespace

std::string summarize(const Report& report) {
  return table(report) + not_tuned(report) + totals(report);
}

}  // namespace aoe::tuner
