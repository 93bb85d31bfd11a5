#include "tuner/racer.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "graph/analysis/cost.h"
#include "tuner/neighbours.h"

namespace aoe::tuner {
namespace {

using nlohmann::json;

constexpr int kProtocol = 1;
/// Looser than the finals' limit: a race's medians shrug off a disturbance of a few rounds.
constexpr double kBusyRaceContention = 0.25;

/// What PyTorch needs before any tensor. cuDNN and cuBLAS have gigabytes of code.
std::int64_t pytorch_bytes(bool on_gpu) { return std::int64_t{on_gpu ? 12 : 4} << 30U; }

RaceResult parse_result(const json& reply, std::size_t entrants) {
  RaceResult result;
  result.error = reply.value("error", "");
  if (!result.error.empty()) return result;
  result.release = reply.at("framework").get<std::string>();
  result.framework_us = reply.at("framework_us").get<double>();
  for (std::size_t i = 0; i < entrants; ++i) {
    const json& entry = reply.at("kernels").at(i);
    result.entrants.push_back(
        {entry.value("us", 0.0), entry.value("wins", false), entry.value("error", "")});
  }
  return result;
}

/// The last line of a traceback says what went wrong.
std::string describe_briefly(toolchain::ProcessResult ending) {
  ending.errors.erase(0, ending.errors.rfind('\n') + 1);
  return ending.describe();
}

}  // namespace

Racer::Racer(std::filesystem::path python, const target::Chip& chip, int threads)
    : python_(std::move(python)), threads_(threads) {
  if (chip.gpu) gpu_ = chip.gpu->index;
  start();
}

void Racer::start() {
  greeted_ = false;
  if (python_.empty()) {
    unusable_ = "there is no Python beside aoe";
    return;
  }
  try {
    // Without PYTHONSAFEPATH, a `torch.py` in the working directory would be imported. Under
    // `aoe exec`, PyTorch's side of the race would run on the bank.
    toolchain::Command command{{python_.string(), "-m", "aoe._race"},
                               {{"PYTHONSAFEPATH", "1"}, {"AOE_LAUNCH", ""}}};
    if (gpu_) command.arguments.push_back(std::to_string(*gpu_));
    worker_.emplace(command);
    worker_->limit_memory(pytorch_bytes(gpu_.has_value()));
  } catch (const std::system_error& error) {
    unusable_ = error.what();
  }
}

bool Racer::ready(const toolchain::Deadline& deadline) {
  while (!greeted_ && unusable_.empty()) {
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
      greeted_ = true;
    }
  }
  if (!unusable_.empty()) worker_.reset();
  return greeted_;
}

RaceResult Racer::race(const dump::Task& task, const std::vector<std::filesystem::path>& libraries,
                       double seconds, const toolchain::Deadline& deadline) {
  const json request{{"call", json::parse(task.origin.value().call)},
                     {"part", task.origin.value().part},
                     {"threads", threads_},
                     {"seconds", seconds},
                     {"kernels", std::vector<std::string>(libraries.begin(), libraries.end())}};
  const std::int64_t bytes = graph::buffer_bytes(task.subgraph);
  largest_bytes_ = std::max(largest_bytes_, bytes);
  worker_->limit_memory(pytorch_bytes(gpu_.has_value()) + 16 * largest_bytes_);
  const toolchain::Deadline limit = deadline.within(
      20 + seconds + graph::flops(task.subgraph) / 1e8 + static_cast<double>(bytes) / 1e7);
  const ContentionMeter meter(worker_->id());
  worker_->write_line(request.dump(), limit);

  RaceResult result;
  if (const std::optional<std::string> line = worker_->read_line(limit)) {
    try {
      result = parse_result(json::parse(*line), libraries.size());
      result.busy = meter.contention() > kBusyRaceContention;
      return result;
    } catch (const json::exception& error) {
      result.error = fmt::format("the race worker's reply is garbled: {}", error.what());
    }
  } else {
    result.error = "the race worker " + describe_briefly(worker_->finish(deadline.within(0)));
  }
  start();
  return result;
}

}  // namespace aoe::tuner
