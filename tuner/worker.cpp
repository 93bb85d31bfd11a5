#include "tuner/worker.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "compiler/toolchain/deadline.h"
#include "graph/serialize.h"
#include "search/outcome.h"
#include "tuner/bench.h"
#include "tuner/comparison.h"
#include "tuner/device_rig.h"
#include "tuner/host_rig.h"
#include "tuner/neighbours.h"

namespace aoe::tuner {
namespace {

using nlohmann::json;
using toolchain::now_s;

constexpr std::uint64_t kInputSeed = 1;
/// A sample is as many calls as take this long: well above the clock's grain, and well below a
/// scheduler's time slice, so that some samples escape a busy neighbour.
constexpr double kSampleS = 200e-6;
/// Beyond this, waking the threads and fetching the code add nothing to a call.
constexpr double kLongCallS = 2e-3;

int calls_per_sample(double call_s) {
  return static_cast<int>(std::clamp(std::ceil(kSampleS / call_s), 1.0, 2000.0));
}

json failure(search::Failure kind, const std::string& error) {
  return {{"failure", static_cast<int>(kind)}, {"error", error}};
}

/// A subgraph's inputs, and the reference for them.
struct Fixture {
  graph::Inputs inputs;
  std::vector<graph::Expected> expected;
  double cost_s = 0;

  [[nodiscard]] std::int64_t bytes() const {
    std::size_t total = 1;
    for (const auto& buffer : inputs.buffers) total += buffer.size();
    for (const auto& output : expected) total += output.values.size() * sizeof(double);
    return static_cast<std::int64_t>(total);
  }
};

class Worker {
 public:
  json answer(const json& request) {
    const auto verb = request.at("do").get<std::string>();
    if (verb == "select") return select(request);
    if (!rig_) throw std::logic_error("no subgraph is selected");
    const CorePins pins(threading_of(request));
    if (verb == "peak") return peak(request);
    if (verb == "stream") return {{"seconds", stream_s()}};
    return verb == "trial" ? trial(request) : compare(request);
  }

 private:
  static runtime::Threading threading_of(const json& request) {
    return {request.at("pool").get<runtime::Pool>(), request.at("threads").get<int>()};
  }

  json select(const json& request) {
    const auto text = request.at("subgraph").get<std::string>();
    subgraph_ = graph::from_json(text);
    if (text != selected_) rig_.reset();
    selected_ = text;
    make_room();

    const double start = now_s();
    const auto [entry, is_new] = fixtures_.try_emplace(text);
    Fixture& fixture = entry->second;
    if (is_new) fixture.inputs = graph::sample_inputs(subgraph_, kInputSeed);
    if (request.at("reference").get<bool>() && fixture.expected.empty()) {
      fixture.expected = graph::reference(subgraph_, fixture.inputs);
    }
    fixture.cost_s += now_s() - start;
    if (!rig_) rig_ = make_rig(request, fixture.inputs);
    return json::object();
  }

  std::unique_ptr<Rig> make_rig(const json& request, const graph::Inputs& inputs) {
    if (const auto api = target::api_named(request.at("device_target").get<std::string>())) {
      if (!device_) device_.emplace(runtime::open_device(*api, request.at("device").get<int>()));
      return make_device_rig(*device_, subgraph_, inputs);
    }
    return make_host_rig(subgraph_, inputs,
                         {threading_of(request), request.at("step_bytes").get<std::int64_t>(),
                          request.at("parameter_bytes").get<std::int64_t>()});
  }

  /// Forgets first the fixtures that are quickest to make again, for their size.
  void make_room() {
    for (;;) {
      std::int64_t total = 0;
      auto cheapest = fixtures_.end();
      double least_worth = std::numeric_limits<double>::infinity();
      for (auto it = fixtures_.begin(); it != fixtures_.end(); ++it) {
        if (it->first == selected_) continue;
        total += it->second.bytes();
        const double worth = it->second.cost_s / static_cast<double>(it->second.bytes());
        if (worth < least_worth) std::tie(least_worth, cheapest) = std::pair(worth, it);
      }
      if (total <= kKeptReferenceBytes) return;
      fixtures_.erase(cheapest);
    }
  }

  [[nodiscard]] double contention(const ContentionMeter& meter) const {
    return rig_->shares_cores() ? meter.contention() : 0;
  }

  json peak(const json& request) {
    return {{"seconds", rig_->peak_s(request.at("library").get<std::string>())}};
  }

  double stream_s() {
    // A gather reads only the rows that it is asked for, so its buffers' size bounds nothing.
    const graph::Node* heavy = graph::heavy_node(subgraph_);
    const bool gathers = heavy != nullptr && (graph::kind_of(*heavy) == graph::OpKind::Embedding ||
                                              heavy->op == graph::Opcode::Take);
    return gathers ? 0 : rig_->stream_s();
  }

  /// `slack` is allowed on top of the reference's own tolerance.
  [[nodiscard]] std::optional<std::string> fault_of(const Rig::Checked& checked,
                                                    double slack) const {
    if (checked.fault) return checked.fault;
    const std::vector<graph::Expected>& expected = fixtures_.at(selected_).expected;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double error = graph::relative_error(subgraph_.type(subgraph_.outputs[i]),
                                                 checked.outputs[i], expected[i]);
      const double allowed = expected[i].tolerance + slack;
      if (!(error <= allowed)) {
        return fmt::format("output {} is off by {:.2g}, and {:.2g} is allowed", i, error, allowed);
      }
    }
    return std::nullopt;
  }

  json trial(const json& request) {
    const auto library = request.at("library").get<std::string>();
    const std::int64_t scratch = rig_->scratch_bytes(library);
    if (scratch > request.at("scratch_bytes").get<std::int64_t>()) {
      return failure(search::Failure::OutOfMemory,
                     fmt::format("it asks for {} bytes of scratch", scratch));
    }
    const std::unique_ptr<Rig::Mounted> mounted = rig_->mount(library);
    const ContentionMeter meter;
    const Rig::Checked checked = mounted->check();
    if (const auto fault = fault_of(checked, request.at("tolerance").get<double>())) {
      return failure(search::Failure::WrongResult, *fault);
    }
    const auto best_s = request.at("best_s").get<double>();
    double seconds = time_trial(*mounted, checked.seconds, best_s);
    // One that lost while kept from its cores gets a second chance.
    if (seconds > best_s && contention(meter) > kBusyContention) {
      seconds = std::min(seconds, time_trial(*mounted, mounted->time_s(1), best_s));
    }
    return {{"seconds", seconds}};
  }

  /// `best_s` is 0 for a kernel that others are measured against. Any other needs only a rough
  /// time, as a contender goes on to a comparison.
  static double time_trial(Rig::Mounted& mounted, double first_s, double best_s) {
    const bool rough = best_s > 0;
    if (rough && first_s > kLongCallS && best_s > kLongCallS / 2) return first_s;
    if (first_s < kLongCallS) mounted.time_s(1);
    std::vector<double> samples{mounted.time_s(1)};
    if (samples.front() > kLongCallS) return std::min(first_s, samples.front());
    const int calls = calls_per_sample(samples.front());
    const double end = now_s() + (rough ? 1e-3 : 4e-3);
    while (samples.size() < 3 || now_s() < end) samples.push_back(mounted.time_s(calls));
    return undisturbed(samples);
  }

  json compare(const json& request) {
    std::vector<std::unique_ptr<Rig::Mounted>> kernels;
    for (const json& library : request.at("libraries")) {
      kernels.push_back(rig_->mount(library.get<std::string>()));
    }
    const auto best_s = request.at("best_s").get<double>();
    const int calls = calls_per_sample(best_s);
    for (const auto& kernel : kernels) {
      if (best_s < kLongCallS) kernel->time_s(calls);
    }

    std::vector<std::vector<double>> rounds(kernels.size());
    const auto least_rounds = request.at("rounds").get<std::size_t>();
    const auto seconds = request.at("seconds").get<double>();
    const ContentionMeter meter;
    const double start = now_s();
    for (std::size_t round = 0; round < least_rounds || now_s() - start < seconds; ++round) {
      // The order turns round, so that neither a drift nor a predecessor favours anyone.
      for (std::size_t i = 0; i < kernels.size(); ++i) {
        const std::size_t k =
            (round / 2 + (round % 2 == 0 ? i : kernels.size() - 1 - i)) % kernels.size();
        rounds[k].push_back(kernels[k]->time_s(calls));
      }
    }

    return {{"rounds", rounds}, {"contention", contention(meter)}};
  }

  std::map<std::string, Fixture> fixtures_;
  std::string selected_;
  graph::Subgraph subgraph_;
  std::optional<RigDevice> device_;
  std::unique_ptr<Rig> rig_;
};

}  // namespace

void serve_measurements(std::istream& requests, std::ostream& replies) {
#ifdef __GLIBC__
  // Left to adapt, malloc keeps freed references in its heap, and the memory bound would not hold.
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
  Worker worker;
  for (std::string line; std::getline(requests, line);) {
    json reply;
    try {
      reply = worker.answer(json::parse(line));
    } catch (const std::bad_alloc&) {
      reply = failure(search::Failure::OutOfMemory, "there is not enough memory");
    } catch (const std::exception& error) {
      reply = failure(search::Failure::Crash, error.what());
    }
    replies << reply.dump(-1, ' ', false, json::error_handler_t::replace) << '\n' << std::flush;
  }
}

}  // namespace aoe::tuner
