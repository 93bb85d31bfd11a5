#include "tuner/bench.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "graph/analysis/cost.h"
#include "graph/serialize.h"

namespace aoe::tuner {
namespace {

using nlohmann::json;

constexpr std::int64_t kMiB = 1 << 20;

std::string request(const char* verb, const Surroundings& surroundings, json fields) {
  fields["do"] = verb;
  fields["pool"] = surroundings.threading.pool;
  fields["threads"] = surroundings.threading.threads;
  const std::optional<target::Gpu>& gpu = surroundings.gpu;
  fields["device_target"] = target::target_name(gpu ? std::optional(gpu->api) : std::nullopt);
  fields["device"] = gpu ? gpu->index : 0;
  return fields.dump();
}

search::Failure failure_for(const toolchain::ProcessResult& ending) {
  using Cause = toolchain::ProcessResult::Cause;
  if (ending.cause == Cause::Deadline) return search::Failure::Timeout;
  return ending.cause == Cause::Memory ? search::Failure::OutOfMemory : search::Failure::Crash;
}

}  // namespace

Bench::Bench(toolchain::Command worker, Surroundings surroundings,
             std::optional<std::int64_t> most_bytes)
    : command_(std::move(worker)),
      surroundings_(std::move(surroundings)),
      most_bytes_(most_bytes) {}

std::int64_t Bench::scratch_bytes() const {
  const std::int64_t ample =
      surroundings_.gpu ? surroundings_.gpu->memory_bytes / 4
                        : (128 + 8 * surroundings_.threading.threads) * kMiB + 4 * subject_bytes_;
  return most_bytes_ ? std::min(ample, *most_bytes_ - subject_bytes_) : ample;
}

/// An OpenCL driver may compile a kernel as it loads it, and again at its first launch.
double Bench::loading_s() const {
  if (!surroundings_.gpu) return 0;
  return surroundings_.gpu->api == target::GpuApi::OpenCl ? 30 : 3;
}

double Bench::call_limit_s(double best_s) const {
  const double checking_s = static_cast<double>(subject_bytes_) / 20e6;
  return loading_s() + checking_s + (best_s > 0 ? 1 + 30 * best_s : 10 + subject_flops_ / 1e8);
}

void Bench::select(const graph::Subgraph& subgraph, Purpose purpose, const Deadline& deadline) {
  const std::string selection = request("select", surroundings_,
                                        {{"subgraph", graph::to_json(subgraph)},
                                         {"reference", purpose == Purpose::Trials},
                                         {"step_bytes", surroundings_.step_bytes},
                                         {"parameter_bytes", surroundings_.parameter_bytes}});
  if (worker_ && selection == selection_) return;
  if (selecting_) receive(60 + 10 * call_limit_s(0), deadline);
  selection_ = selection;
  subject_bytes_ = graph::buffer_bytes(subgraph);
  subject_flops_ = graph::flops(subgraph);
  largest_bytes_ = std::max(largest_bytes_, subject_bytes_);
  send_selection(deadline);
}

void Bench::send_selection(const Deadline& deadline) {
  if (!worker_) worker_.emplace(command_);
  // A driver has a compiler, or a context, in the worker.
  const std::int64_t driver_bytes = surroundings_.gpu ? 3072 * kMiB : 0;
  worker_->limit_memory(kKeptReferenceBytes + driver_bytes +
                        (1024 + 8 * surroundings_.threading.threads) * kMiB + 16 * largest_bytes_);
  worker_->write_line(selection_, deadline);
  selecting_ = true;
}

Measurement Bench::ready(const Deadline& deadline) {
  if (deadline.passed()) return {.cancelled = true};
  if (!worker_) send_selection(deadline);
  if (!std::exchange(selecting_, false)) return {};
  Measurement selected = receive(60 + 10 * call_limit_s(0), deadline);
  if (!selected.ok()) worker_.reset();
  return selected;
}

Measurement Bench::ask(const std::string& request, double limit_s, const Deadline& deadline) {
  if (Measurement selected = ready(deadline); !selected.ok()) return selected;
  worker_->write_line(request, deadline);
  return receive(limit_s, deadline);
}

Measurement Bench::receive(double limit_s, const Deadline& deadline) {
  const std::optional<std::string> line = worker_->read_line(deadline.within(limit_s));
  const json reply = json::parse(line.value_or(""), nullptr, false);
  Measurement result;
  if (!reply.is_object()) {
    const toolchain::ProcessResult ending = worker_->finish(deadline.within(0));
    worker_.reset();
    result.cancelled = deadline.passed();
    if (!result.cancelled) result.failure = failure_for(ending);
    result.error = "the worker " + ending.describe();
    return result;
  }
  if (reply.contains("failure")) result.failure = reply["failure"].get<search::Failure>();
  // After a kernel's fault, CUDA refuses everything that its process asks.
  if (result.failure == search::Failure::Crash) worker_.reset();
  result.error = reply.value("error", "");
  result.seconds = reply.value("seconds", 0.0);
  result.rounds = reply.value("rounds", result.rounds);
  result.contention = reply.value("contention", 0.0);
  return result;
}

Measurement Bench::trial(const Path& library, double best_s, const Deadline& deadline,
                         double tolerance) {
  const json fields{{"tolerance", tolerance},
                    {"library", library.string()},
                    {"best_s", best_s},
                    {"scratch_bytes", scratch_bytes()}};
  return ask(request("trial", surroundings_, fields), call_limit_s(best_s), deadline);
}

Measurement Bench::compare(const std::vector<Path>& libraries, double best_s, int rounds,
                           double seconds, const Deadline& deadline) {
  const json fields{{"libraries", std::vector<std::string>(libraries.begin(), libraries.end())},
                    {"best_s", best_s},
                    {"rounds", rounds},
                    {"seconds", seconds}};
  const double calls = static_cast<double>(libraries.size()) * (rounds + 1);
  return ask(request("compare", surroundings_, fields), seconds + calls * call_limit_s(best_s),
             deadline);
}

Measurement Bench::stream(const Deadline& deadline) {
  return ask(request("stream", surroundings_, json::object()), call_limit_s(0), deadline);
}

Measurement Bench::peak(const Path& library, const Deadline& deadline) {
  return ask(request("peak", surroundings_, {{"library", library.string()}}), 10 + loading_s(),
             deadline);
}

}  // namespace aoe::tuner
