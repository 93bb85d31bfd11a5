#include "tuner/measure/worker.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <iostream>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <semaphore>
#include <set>
#include <utility>

#include "graph/serialize.h"
#include "search/outcome.h"
#include "support/deadline.h"
#include "target/cores.h"
#include "tuner/measure/contention.h"
#include "tuner/measure/cpu_harness.h"
#include "tuner/measure/device_harness.h"
#include "tuner/measure/fixture.h"
#include "tuner/measure/runner.h"
#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

using nlohmann::json;
using support::now_s;

/// A reference needs several times the memory of its subgraph while it is computed.
constexpr int kMostReferencesAtOnce = 4;
/// A sample repeats a call for this long. That is well above the clock's resolution, and well below
/// the scheduler's time slice, so that some samples are undisturbed even on a busy machine.
constexpr double kSampleS = 200e-6;
/// A longer call needs no warm-up, as waking the threads and fetching the code hardly add to it.
constexpr double kLongCallS = 2e-3;

int calls_per_sample(double call_s) {
  return static_cast<int>(std::clamp(std::ceil(kSampleS / call_s), 1.0, 2000.0));
}

json failure(search::Failure kind, const std::string& error) {
  return {{"failure", static_cast<int>(kind)}, {"error", error}};
}

class Worker {
 public:
  /// Null for a request that gets no reply.
  json answer(const json& request) {
    const auto verb = request.at("do").get<std::string>();
    if (verb == "prefetch") {
      prefetch(request.at("subgraph").get<std::string>());
      return nullptr;
    }
    if (verb == "select") return select(request);
    if (!harness_) throw std::logic_error("no subgraph is selected");
    const ThreadPinning pins(threading_of(request));
    if (verb == "peak") return peak(request);
    if (verb == "memory") return {{"seconds", memory_s()}};
    return verb == "trial" ? trial(request) : compare(request);
  }

 private:
  static runtime::Threading threading_of(const json& request) {
    return {request.at("pool").get<runtime::Pool>(), request.at("threads").get<int>()};
  }

  /// Computes the fixture on another thread.
  void prefetch(const std::string& text) {
    const auto make = [this, text] {
      free_threads_.acquire();
      std::optional<Fixture> fixture;
      try {
        fixture.emplace(graph::from_json(text)).compute_reference();
      } catch (const std::exception&) {
        fixture.reset();  // `select` tries again, and reports the error.
      }
      free_threads_.release();
      return fixture;
    };
    if (fixtures_.contains(text) || prefetched_.contains(text)) return;
    prefetched_.emplace(text, std::async(std::launch::async | std::launch::deferred, make));
  }

  json select(const json& request) {
    const auto text = request.at("subgraph").get<std::string>();
    if (text != selected_) harness_.reset();
    selected_ = text;
    // Nothing may be timed while references are computed, so wait for all of them.
    for (auto& [its_text, future] : std::exchange(prefetched_, {})) {
      if (std::optional<Fixture> made = future.get()) {
        fixtures_.emplace(its_text, std::move(*made));
        unused_.insert(its_text);
      }
    }
    unused_.erase(text);
    make_room();

    if (!fixtures_.contains(text)) fixtures_.emplace(text, graph::from_json(text));
    if (request.at("reference").get<bool>()) fixtures_.at(text).compute_reference();
    if (!harness_) harness_ = make_harness(request, fixture().inputs());
    return json::object();
  }

  [[nodiscard]] const Fixture& fixture() const { return fixtures_.at(selected_); }

  std::unique_ptr<Harness> make_harness(const json& request, const graph::Inputs& inputs) {
    if (const auto api = target::api_named(request.at("device_target").get<std::string>())) {
      if (!device_) device_.emplace(runtime::open_device(*api, request.at("device").get<int>()));
      return make_device_harness(*device_, fixture().subgraph(), inputs);
    }
    return make_cpu_harness(fixture().subgraph(), inputs,
                            {threading_of(request), request.at("step_bytes").get<std::int64_t>(),
                             request.at("parameter_bytes").get<std::int64_t>()});
  }

  /// Drops fixtures until they fit, starting with those that are quickest to make again per byte.
  void make_room() {
    for (;;) {
      std::int64_t total = 0;
      auto cheapest = fixtures_.end();
      double least_worth = std::numeric_limits<double>::infinity();
      for (auto it = fixtures_.begin(); it != fixtures_.end(); ++it) {
        if (it->first == selected_) continue;
        total += it->second.bytes();
        // One that was prefetched is about to be needed, so it goes last.
        const double worth = it->second.cost_s() / static_cast<double>(it->second.bytes()) +
                             (unused_.contains(it->first) ? 1 : 0);
        if (worth < least_worth) std::tie(least_worth, cheapest) = std::pair(worth, it);
      }
      if (total <= kKeptReferenceBytes) return;
      fixtures_.erase(cheapest);
    }
  }

  [[nodiscard]] double contention(const ContentionMeter& meter) const {
    return harness_->shares_cores() ? meter.contention() : 0;
  }

  json peak(const json& request) {
    return {{"seconds", harness_->peak_s(request.at("library").get<std::string>())}};
  }

  double memory_s() {
    // A gather reads only the rows that it is asked for, so its buffers' size gives no lower bound.
    const graph::Node* heavy = graph::heavy_node(fixture().subgraph());
    const bool gathers = heavy != nullptr && (graph::kind_of(*heavy) == graph::OpKind::Embedding ||
                                              heavy->op == graph::Opcode::Take);
    return gathers ? 0 : harness_->memory_s();
  }

  json trial(const json& request) {
    const auto library = request.at("library").get<std::string>();
    const std::int64_t scratch = harness_->scratch_bytes(library);
    if (scratch > request.at("scratch_bytes").get<std::int64_t>()) {
      return failure(search::Failure::OutOfMemory,
                     fmt::format("it asks for {} bytes of scratch", scratch));
    }
    const std::unique_ptr<Harness::Kernel> loaded = harness_->load(library);
    const ContentionMeter meter;
    const Harness::Checked checked = loaded->check();
    const auto slack = request.at("tolerance").get<double>();
    const auto fault = checked.fault ? checked.fault : fixture().fault_in(checked.outputs, slack);
    if (fault) return failure(search::Failure::WrongResult, *fault);
    const auto best_s = request.at("best_s").get<double>();
    double seconds = time_trial(*loaded, checked.seconds, best_s);
    // A kernel that lost while other programs had its cores is timed once more.
    if (seconds > best_s && contention(meter) > kBusyContention) {
      seconds = std::min(seconds, time_trial(*loaded, loaded->time_s(1), best_s));
    }
    return {{"seconds", seconds}};
  }

  /// `best_s` is 0 for a kernel that others are measured against. Any other needs only a rough
  /// time, because it is timed again in a comparison if it is fast.
  static double time_trial(Harness::Kernel& loaded, double first_s, double best_s) {
    const bool rough = best_s > 0;
    if (rough && first_s > kLongCallS && best_s > kLongCallS / 2) return first_s;
    if (rough && best_s > kLongCallS / 4) return std::min(first_s, loaded.time_s(1));
    if (first_s < kLongCallS) loaded.time_s(1);
    std::vector<double> samples{loaded.time_s(1)};
    if (samples.front() > kLongCallS) return std::min(first_s, samples.front());
    const int calls = calls_per_sample(samples.front());
    const double end = now_s() + (rough ? 1e-3 : 4e-3);
    while (samples.size() < 3 || now_s() < end) samples.push_back(loaded.time_s(calls));
    return lower_quartile(samples);
  }

  json compare(const json& request) {
    std::vector<std::unique_ptr<Harness::Kernel>> kernels;
    for (const json& library : request.at("libraries")) {
      kernels.push_back(harness_->load(library.get<std::string>()));
    }
    const auto call_s = request.at("call_s").get<double>();
    const int calls = calls_per_sample(call_s);
    for (const auto& kernel : kernels) {
      if (call_s < kLongCallS) kernel->time_s(calls);
    }

    std::vector<std::vector<double>> rounds(kernels.size());
    const auto least_rounds = request.at("rounds").get<std::size_t>();
    const auto seconds = request.at("seconds").get<double>();
    const ContentionMeter meter;
    const double start = now_s();
    for (std::size_t round = 0; round < least_rounds || now_s() - start < seconds; ++round) {
      // The order rotates and reverses, so that no kernel gains from drift or from its predecessor.
      for (std::size_t i = 0; i < kernels.size(); ++i) {
        const std::size_t k =
            (round / 2 + (round % 2 == 0 ? i : kernels.size() - 1 - i)) % kernels.size();
        rounds[k].push_back(kernels[k]->time_s(calls));
      }
    }

    return {{"rounds", rounds}, {"contention", contention(meter)}};
  }

  std::map<std::string, Fixture> fixtures_;
  std::counting_semaphore<> free_threads_{std::min(target::usable_cores(), kMostReferencesAtOnce)};
  std::map<std::string, std::future<std::optional<Fixture>>> prefetched_;
  std::set<std::string> unused_;  ///< Prefetched, and not yet selected.
  std::string selected_;
  std::optional<DeviceKernelCache> device_;
  std::unique_ptr<Harness> harness_;
};

}  // namespace

void serve_measurements(std::istream& requests, std::ostream& replies) {
#ifdef __GLIBC__
  // With adaptive thresholds, malloc would keep freed references and exceed the memory limit.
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
    if (reply.is_null()) continue;
    replies << reply.dump(-1, ' ', false, json::error_handler_t::replace) << '\n' << std::flush;
  }
}

}  // namespace aoe::tuner
