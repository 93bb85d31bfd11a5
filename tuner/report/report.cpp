#include "tuner/report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "support/text.h"

namespace aoe::tuner {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;

double rounded(double value) { return std::round(value * 1e4) / 1e4; }

Json number(const std::optional<double>& value) { return value ? Json(rounded(*value)) : Json(); }
Json text(std::string_view value) { return value.empty() ? Json() : Json(value); }

/// Reports get shared, and a path can reveal a user or a machine. So only its last part is kept.
std::string last_part(const std::filesystem::path& path) {
  const std::filesystem::path normal = path.lexically_normal();
  return (normal.has_filename() ? normal : normal.parent_path()).filename().string();
}

/// A count averaged over several steps need not be whole.
Json count(double value) {
  return value == std::floor(value) ? Json(static_cast<std::int64_t>(value)) : Json(value);
}

std::string print(const Json& object) {
  return object.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string improvement(double before, double after) {
  return fmt::format("{:.2f}%", after > 0 ? (before / after - 1) * 100 : 0.0);
}

const char* outcome_of(const Report& report) {
  if (report.interrupted) return "tuning incomplete";
  if (report.count(Status::Failed) > 0) return "tuning failed";
  return report.input_errors.empty() ? "tuning successful" : "tuning incomplete";
}

Json subgraph_json(const JobReport& subgraph) {
  Json object;
  object["key"] = subgraph.key;
  object["op"] = subgraph.op;
  object["description"] = subgraph.description;
  object["dtype"] = text(subgraph.dtype);
  object["calls"] = count(subgraph.calls);
  object["flops"] = subgraph.flops;
  object["bytes"] = subgraph.bytes;
  object["status"] = name_of(subgraph.status);
  object["reason"] = text(support::without_folders(subgraph.reason));
  object["strategy"] = text(subgraph.strategy);
  object["trials"] = subgraph.trials;
  object["failures"] = subgraph.failures;
  object["stop"] = text(subgraph.stop ? name_of(*subgraph.stop) : "");
  object["cut_short"] = subgraph.cut_short;
  object["tiling"] = text(subgraph.tiling);
  object["default_us"] = number(subgraph.default_us);
  object["tuned_us"] = number(subgraph.tuned_us);
  object["roofline_us"] = number(subgraph.roofline_us);
  const std::optional<RaceReport>& race = subgraph.race;
  object["framework_us"] = race ? number(race->framework_us) : Json();
  object["raced_us"] = race ? number(race->our_us) : Json();
  object["beats_framework"] = race ? Json(race->won) : Json();
  object["verdict_in_doubt"] = race && race->in_doubt;
  object["progress"] = Json::array();
  for (const Milestone& milestone : subgraph.milestones) {
    Json& entry = object["progress"].emplace_back();
    entry["trial"] = milestone.trial;
    entry["seconds"] = rounded(milestone.run_s);
    entry["best_us"] = rounded(milestone.best_us);
  }
  return object;
}

Json step_json(const StepReport& step) {
  Json object;
  object["before_ms"] = step.before_ms;
  object["after_ms"] = step.after_ms;
  object["gain"] = step.gain();
  object["busy"] = step.busy;
  object["left_out"] = step.left_out;
  object["note"] = text(step.note);
  return object;
}

Json inference_json(const InferenceReport& inference) {
  Json object;
  object["threads"] = inference.threads;
  object["seconds"] = rounded(inference.seconds);
  object["subgraphs"] = Json::array();
  for (const JobReport& subgraph : inference.subgraphs) {
    object["subgraphs"].push_back(subgraph_json(subgraph));
  }
  return object;
}

}  // namespace

std::string_view name_of(Status status) {
  constexpr std::array kNames{"added", "updated", "kept", "skipped", "unreached", "failed"};
  return kNames.at(static_cast<std::size_t>(status));
}

std::int64_t Report::count(Status status) const {
  return std::ranges::count(subgraphs, status, &JobReport::status);
}

std::int64_t Report::trials() const {
  std::int64_t total = 0;
  for (const JobReport& subgraph : subgraphs) total += subgraph.trials;
  return total;
}

std::string to_json(const Report& report) {
  Json object;
  object["version"] = kReportVersion;
  object["name"] = last_part(report.name);
  object["soc_version"] = report.soc_version;
  object["bank"] = last_part(report.bank);
  object["compiler"] = text(report.compiler);
  object["framework"] = text(report.framework);
  object["not_raced"] = text(support::without_folders(report.not_raced));
  object["for"] = report.mode == aten::Mode::Eager ? "eager" : "graph";
  if (report.for_inference) object["for"] = "inference";
  if (report.of_problem) object["for"] = "problem";
  object["threads"] = report.threads;
  object["compile_jobs"] = report.compile_jobs;
  object["peak_gflops"] = number(report.peak_gflops);
  object["interrupted"] = report.interrupted;
  object["trials"] = report.trials();
  object["seconds"] = rounded(report.seconds);
  Json& spent = object["seconds_spent"];
  spent["compile"] = rounded(report.spent.compile_s);
  spent["timing"] = rounded(report.spent.timing_s);
  spent["finals"] = rounded(report.spent.finals_s);
  spent["reference"] = rounded(report.spent.reference_s);
  spent["search"] = rounded(report.spent.search_s);
  spent["race"] = rounded(report.spent.race_s);
  spent["bank"] = rounded(report.spent.bank_s);
  spent["step"] = rounded(report.spent.step_s);
  object["step"] = report.step ? step_json(*report.step) : Json();
  object["step_not_timed"] = text(support::without_folders(report.not_timed));
  object["subgraphs"] = Json::array();
  for (const JobReport& subgraph : report.subgraphs) {
    object["subgraphs"].push_back(subgraph_json(subgraph));
  }
  object["untuned"] = Json::array();
  for (const dump::Untunable& untuned : report.untuned) {
    Json& entry = object["untuned"].emplace_back();
    entry["op"] = untuned.op;
    entry["calls"] = count(untuned.calls);
    entry["reason"] = untuned.reason;
  }
  object["problems"] = Json::array();
  for (const std::string& error : report.input_errors) {
    object["problems"].push_back(support::without_folders(error));
  }
  object["precision"] = Json::parse(to_json(report.precision));
  object["inference"] = report.inference ? inference_json(*report.inference) : Json();
  return print(object);
}

std::string to_ascend_json(const Report& report) {
  double before_us = 0;
  double after_us = 0;
  Json modified = Json::array();
  for (const JobReport& subgraph : report.subgraphs) {
    if (!subgraph.before_us || !subgraph.tuned_us) continue;
    before_us += subgraph.calls * *subgraph.before_us;
    after_us += subgraph.calls * *subgraph.tuned_us;
    if (subgraph.status != Status::Added && subgraph.status != Status::Updated) continue;
    Json& entry = modified.emplace_back();
    entry["op_name"] = subgraph.description;
    entry["op_type"] = subgraph.op;
    Json& schedule = entry["tune_performance"]["Schedule"];
    schedule["performance_before_tune(us)"] = number(subgraph.before_us);
    schedule["performance_after_tune(us)"] = number(subgraph.tuned_us);
    schedule["performance_improvement"] = improvement(*subgraph.before_us, *subgraph.tuned_us);
    schedule["update_mode"] = subgraph.status == Status::Added ? "add" : "update";
  }

  // This format has no way to say that the whole was not timed, so then it claims no gain.
  if (!report.of_problem) before_us = after_us;
  if (report.step) {
    before_us = report.step->before_ms * 1e3;
    after_us = report.step->after_ms * 1e3;
  }

  Json basic;
  basic["basic"]["tuning_name"] = last_part(report.name);
  basic["basic"]["tuning_time(s)"] = rounded(report.seconds);
  Json result;
  Json& opat = result["OPAT"];
  opat["model_baseline_performance(ms)"] = rounded(before_us) / 1e3;
  opat["model_result_performance(ms)"] = rounded(after_us) / 1e3;
  opat["model_performance_improvement"] = improvement(before_us, after_us);
  opat["opat_tuning_result"] = outcome_of(report);
  opat["repo_modified_operators"] = modified;
  // In Ascend's terms, a hit is a subgraph that the bank held, and "reserved" means unchanged.
  const std::int64_t reserved = report.count(Status::Skipped) + report.count(Status::Kept);
  Json& summary = opat["repo_summary"];
  summary["repo_add_num"] = report.count(Status::Added);
  summary["repo_hit_num"] = reserved + report.count(Status::Updated);
  summary["repo_reserved_num"] = reserved;
  summary["repo_unsatisfied_num"] = report.count(Status::Unreached) + report.count(Status::Failed);
  summary["repo_update_num"] = report.count(Status::Updated);
  summary["total_num"] = report.subgraphs.size();
  return print(Json::array({basic, result}));
}

}  // namespace aoe::tuner
