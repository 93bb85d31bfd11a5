#include "tuner/race/pytorch_racer.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "compiler/toolchain/process.h"
#include "subgraph_dump/format.h"
#include "target/cores.h"
#include "tuner/measure/contention.h"
#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

using nlohmann::json;

constexpr int kProtocol = 2;

RaceTimes parse_times(const json& reply, std::size_t kernels) {
  RaceTimes times{.error = reply.value("error", "")};
  if (!times.error.empty()) return times;
  const auto rounds_in = [](const json& list) {
    static_cast<void>(list.at(0));  // Throws if there are none.
    return list.get<std::vector<double>>();
  };
  times.release = reply.at("framework").get<std::string>();
  times.framework_us = rounds_in(reply.at("framework_us"));
  for (std::size_t i = 0; i < kernels; ++i) {
    const json& entry = reply.at("kernels").at(i);
    RaceTimes::Kernel& kernel = times.kernels.emplace_back();
    kernel.error = entry.value("error", "");
    if (kernel.error.empty()) kernel.rounds_us = rounds_in(entry.at("us"));
  }
  return times;
}

/// The last line of a traceback says what went wrong.
std::string describe_briefly(toolchain::ProcessResult result) {
  result.errors.erase(0, result.errors.rfind('\n') + 1);
  return result.describe();
}

class PyTorchRacer final : public Racer {
 public:
  PyTorchRacer(std::filesystem::path python, const target::Chip& chip, int threads)
      : python_(std::move(python)), threads_(threads) {
    if (chip.gpu) gpu_ = chip.gpu->index;
    start();
  }

  bool ready(const support::Deadline& deadline) override;
  [[nodiscard]] std::string unusable() const override { return unusable_; }
  RaceTimes race(const ProblemInfo& problem, std::span<const std::filesystem::path> kernels,
                 double seconds, const support::Deadline& deadline) override;
  json time_step(const json& request, const support::Deadline& deadline) override;

 private:
  void start();
  /// What PyTorch needs before it has any tensor. cuDNN and cuBLAS have gigabytes of code.
  [[nodiscard]] std::int64_t pytorch_bytes() const { return std::int64_t{gpu_ ? 12 : 4} << 30U; }

  std::filesystem::path python_;
  std::optional<int> gpu_;
  int threads_;
  std::optional<toolchain::Process> worker_;
  bool loaded_ = false;
  std::int64_t largest_bytes_ = 0;
  std::string unusable_;
};

void PyTorchRacer::start() {
  loaded_ = false;
  if (python_.empty()) {
    unusable_ = "there is no Python beside aoe";
    return;
  }
  try {
    // PYTHONSAFEPATH keeps a `torch.py` in the working directory from being imported. AOE_LAUNCH is
    // cleared because, under `aoe exec`, PyTorch's side of the race would use our kernels.
    toolchain::Command command{{python_.string(), "-m", "aoe._race"},
                               {{"PYTHONSAFEPATH", "1"}, {"AOE_LAUNCH", ""}}};
    // See `ThreadPinning`. Without it, a busy machine can make PyTorch look hundreds of times
    // slower.
    if (!gpu_ && threads_ == target::usable_cores()) {
      command.variables["OMP_PROC_BIND"] = "true";
    } else if (!gpu_ && threads_ == target::one_per_physical_core(target::job_cores()).count()) {
      command.variables.insert({{"OMP_PROC_BIND", "true"}, {"OMP_PLACES", "cores"}});
    }
    if (gpu_) command.arguments.push_back(std::to_string(*gpu_));
    worker_.emplace(command);
    worker_->limit_memory(pytorch_bytes());
  } catch (const std::system_error& error) {
    unusable_ = error.what();
  }
}

bool PyTorchRacer::ready(const support::Deadline& deadline) {
  while (!loaded_ && unusable_.empty()) {
    const std::optional<std::string> line = worker_->read_line(deadline);
    if (!line && !worker_->ended()) return false;
    if (!line) {
      unusable_ = fmt::format("{} -m aoe._race {}", python_.string(),
                              describe_briefly(worker_->finish(deadline)));
      break;
    }
    // A start-up script may have printed something first.
    const json greeting = json::parse(*line, nullptr, false);
    if (!greeting.is_object() || !greeting.contains("protocol")) continue;
    if (greeting["protocol"] != kProtocol) {
      unusable_ = fmt::format("{} has another release of aoe", python_.string());
    } else if (greeting.contains("error")) {
      unusable_ = fmt::format("{}: {}", python_.string(), greeting.value("error", ""));
    } else {
      loaded_ = true;
    }
  }
  if (!unusable_.empty()) worker_.reset();
  return loaded_;
}

RaceTimes PyTorchRacer::race(const ProblemInfo& problem,
                             std::span<const std::filesystem::path> kernels, double seconds,
                             const support::Deadline& deadline) {
  const aten::Origin& framework = problem.origin.value();
  const json request{{"call", dump::to_json(framework.call)},
                     {"part", framework.part},
                     {"threads", threads_},
                     {"seconds", seconds},
                     {"kernels", std::vector<std::string>(kernels.begin(), kernels.end())}};
  largest_bytes_ = std::max(largest_bytes_, problem.bytes);
  worker_->limit_memory(pytorch_bytes() + 16 * largest_bytes_);
  const support::Deadline limit = deadline.within(20 + seconds + problem.flops / 1e8 +
                                                  static_cast<double>(problem.bytes) / 1e7);
  const ContentionMeter meter(worker_->id());
  worker_->write_line(request.dump(), limit);

  RaceTimes times;
  if (const std::optional<std::string> line = worker_->read_line(limit)) {
    try {
      times = parse_times(json::parse(*line), kernels.size());
      times.busy = meter.contention() > kBusyRaceContention;
      return times;
    } catch (const json::exception& error) {
      times.error = fmt::format("the race worker's reply is garbled: {}", error.what());
    }
  } else {
    times.error = "the race worker " + describe_briefly(worker_->finish(deadline.within(0)));
  }
  start();
  return times;
}

json PyTorchRacer::time_step(const json& request, const support::Deadline& deadline) {
  worker_->write_line(request.dump(-1, ' ', false, json::error_handler_t::replace), deadline);
  json reply = json::parse(worker_->read_line(deadline).value_or(""), nullptr, false);
  if (reply.is_object()) return reply;
  const std::string ending = describe_briefly(worker_->finish(deadline.within(0)));
  start();
  return {{"error", deadline.passed() ? "the time budget is too short for it"
                                      : "the race worker " + ending}};
}

}  // namespace

std::unique_ptr<Racer> make_pytorch_racer(std::filesystem::path python, const target::Chip& chip,
                                          int threads) {
  return std::make_unique<PyTorchRacer>(std::move(python), chip, threads);
}

}  // namespace aoe::tuner
