#include "tuner/measure/runner.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "graph/analysis/cost.h"
#include "graph/serialize.h"

namespace aoe::tuner {
namespace {

using nlohmann::json;

constexpr std::int64_t kMiB = 1 << 20;

std::string request(const char* verb, const RunConditions& conditions, json fields) {
  fields["do"] = verb;
  fields["pool"] = conditions.threading.pool;
  fields["threads"] = conditions.threading.threads;
  const std::optional<target::Gpu>& gpu = conditions.gpu;
  fields["device_target"] = target::target_name(gpu ? std::optional(gpu->api) : std::nullopt);
  fields["device"] = gpu ? gpu->index : 0;
  return fields.dump();
}

search::Failure failure_for(const toolchain::ProcessResult& ended) {
  using Cause = toolchain::ProcessResult::Cause;
  if (ended.cause == Cause::Deadline) return search::Failure::Timeout;
  return ended.cause == Cause::Memory ? search::Failure::OutOfMemory : search::Failure::Crash;
}

}  // namespace

Runner::Runner(toolchain::Command worker, RunConditions conditions,
               std::optional<std::int64_t> most_bytes)
    : command_(std::move(worker)), conditions_(std::move(conditions)), most_bytes_(most_bytes) {
  // Page faults would be a third of the references' time. The kernels' buffers are not from malloc.
  command_.variables.try_emplace("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
}

std::int64_t Runner::scratch_bytes() const {
  const std::int64_t ample =
      conditions_.gpu ? conditions_.gpu->memory_bytes / 4
                      : (128 + 8 * conditions_.threading.threads) * kMiB + 4 * selected_bytes_;
  return most_bytes_ ? std::min(ample, *most_bytes_ - selected_bytes_) : ample;
}

/// An OpenCL driver may compile a kernel as it loads it, and again at its first launch.
double Runner::loading_s() const {
  if (!conditions_.gpu) return 0;
  return conditions_.gpu->api == target::GpuApi::OpenCl ? 30 : 3;
}

double Runner::call_limit_s(double best_s) const {
  const double checking_s = static_cast<double>(selected_bytes_) / 20e6;
  return loading_s() + checking_s + (best_s > 0 ? 1 + 30 * best_s : 10 + selected_flops_ / 1e8);
}

void Runner::prefetch(const graph::Subgraph& subgraph, const Deadline& deadline) {
  largest_bytes_ = std::max(largest_bytes_, graph::buffer_bytes(subgraph));
  if (std::exchange(selecting_, false)) receive(60 + 10 * call_limit_s(0), deadline);
  selection_.clear();
  prefetching_ = true;
  send(request("prefetch", conditions_, {{"subgraph", graph::to_json(subgraph)}}), deadline);
}

void Runner::select(const graph::Subgraph& subgraph, Problem::Purpose purpose,
                    const Deadline& deadline) {
  const std::string selection = request("select", conditions_,
                                        {{"subgraph", graph::to_json(subgraph)},
                                         {"reference", purpose == Problem::Purpose::Trials},
                                         {"step_bytes", conditions_.step_bytes},
                                         {"parameter_bytes", conditions_.parameter_bytes}});
  if (worker_ && selection == selection_) return;
  if (selecting_) receive(60 + 10 * call_limit_s(0), deadline);
  selection_ = selection;
  selected_bytes_ = graph::buffer_bytes(subgraph);
  selected_flops_ = graph::flops(subgraph);
  largest_bytes_ = std::max(largest_bytes_, selected_bytes_);
  send_selection(deadline);
}

void Runner::send(const std::string& line, const Deadline& deadline) {
  if (!worker_) worker_.emplace(command_);
  // A device's driver keeps a compiler or a context in the worker's memory.
  const std::int64_t driver_bytes = conditions_.gpu ? 3072 * kMiB : 0;
  worker_->limit_memory(kKeptReferenceBytes + driver_bytes +
                        (1024 + 8 * conditions_.threading.threads) * kMiB + 16 * largest_bytes_);
  worker_->write_line(line, deadline);
}

void Runner::send_selection(const Deadline& deadline) {
  send(selection_, deadline);
  selecting_ = true;
}

Measurement Runner::ready(const Deadline& deadline) {
  if (deadline.passed()) return {.cancelled = true};
  if (!worker_) send_selection(deadline);
  if (!std::exchange(selecting_, false)) return {};
  Measurement selected = receive(60 + 10 * call_limit_s(0), deadline);
  if (!selected.ok()) worker_.reset();
  // Another subgraph's reference may have ended the worker, so try this one alone.
  return std::exchange(prefetching_, false) && selected.failure ? ready(deadline) : selected;
}

Measurement Runner::ask(const std::string& request, double limit_s, const Deadline& deadline) {
  if (Measurement selected = ready(deadline); !selected.ok()) return selected;
  worker_->write_line(request, deadline);
  return receive(limit_s, deadline);
}

Measurement Runner::receive(double limit_s, const Deadline& deadline) {
  const std::optional<std::string> line = worker_->read_line(deadline.within(limit_s));
  const json reply = json::parse(line.value_or(""), nullptr, false);
  Measurement result;
  if (!reply.is_object()) {
    const toolchain::ProcessResult ended = worker_->finish(deadline.within(0));
    worker_.reset();
    result.cancelled = deadline.passed();
    if (!result.cancelled) result.failure = failure_for(ended);
    result.error = "the worker " + ended.describe();
    return result;
  }
  if (reply.contains("failure")) result.failure = reply["failure"].get<search::Failure>();
  // After a kernel's fault, CUDA fails every further call of that process.
  if (result.failure == search::Failure::Crash) worker_.reset();
  result.error = reply.value("error", "");
  result.seconds = reply.value("seconds", 0.0);
  result.rounds = reply.value("rounds", result.rounds);
  result.contention = reply.value("contention", 0.0);
  return result;
}

Measurement Runner::trial(const Path& library, double best_s, const Deadline& deadline,
                          double tolerance) {
  const json fields{{"tolerance", tolerance},
                    {"library", library.string()},
                    {"best_s", best_s},
                    {"scratch_bytes", scratch_bytes()}};
  return ask(request("trial", conditions_, fields), call_limit_s(best_s), deadline);
}

Measurement Runner::compare(const std::vector<Path>& libraries, const Rounds& rounds,
                            const Deadline& deadline) {
  const json fields{{"libraries", std::vector<std::string>(libraries.begin(), libraries.end())},
                    {"call_s", rounds.call_s},
                    {"rounds", rounds.count},
                    {"seconds", rounds.seconds}};
  const double calls = static_cast<double>(libraries.size()) * (rounds.count + 1);
  return ask(request("compare", conditions_, fields),
             rounds.seconds + calls * call_limit_s(rounds.call_s), deadline);
}

Measurement Runner::time_memory(const Deadline& deadline) {
  return ask(request("memory", conditions_, json::object()), call_limit_s(0), deadline);
}

Measurement Runner::time_peak(const Path& library, const Deadline& deadline) {
  return ask(request("peak", conditions_, {{"library", library.string()}}), 10 + loading_s(),
             deadline);
}

}  // namespace aoe::tuner
