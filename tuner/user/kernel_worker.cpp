#include "tuner/user/kernel_worker.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "support/descriptor.h"
#include "tuner/measure/statistics.h"
#include "tuner/user/kernel_arrays.h"

namespace aoe::tuner {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using search::Failure;

/// All that a worker's reading of the problem must share with the tuner's.
std::string digests_of(const t1::ProblemFile& file) { return file.digest + file.space.digest(); }

// A path need not be UTF-8, which JSON's strings must be.
json path_to_json(const fs::path& path) {
  return std::vector<char>(path.native().begin(), path.native().end());
}
fs::path path_from_json(const json& bytes) {
  const auto characters = bytes.get<std::vector<char>>();
  return std::string(characters.begin(), characters.end());
}

json failed(Failure kind, const std::string& error) {
  return {{"failure", kind}, {"error", error}};
}

class KernelServer {
 public:
  explicit KernelServer(const json& setup)
      : setup_(setup),
        file_(t1::read_problem_file(path_from_json(setup.at("problem")),
                                    setup.at("sizes").get<t1::Sizes>())) {
    if (digests_of(file_) != setup.at("digests").get<std::string>())
      throw std::invalid_argument("it was edited");
    fs::current_path(file_.path.parent_path());
  }

  json answer(const json& request) {
    const auto kind = request.at("do").get<KernelRequest>();
    const auto tiling = request.at("tiling").get<search::Tiling>();
    const fs::path folder = path_from_json(request.at("folder"));
    if (kind == KernelRequest::Build && kernel().language == t1::Language::Cuda) {
      build_cuda(file_, instantiate(file_, tiling), setup_.at("compute_capability").get<int>(),
                 folder);
      return json::object();
    }
    KernelHost::Loaded& loaded = load(tiling, folder);
    if (kind == KernelRequest::Launch) loaded.run_one_block();
    if (kind == KernelRequest::Check) return check(loaded);
    return {{"seconds", kind == KernelRequest::Time ? time_s(loaded) : 0}};
  }

 private:
  [[nodiscard]] const t1::Kernel& kernel() const { return file_.kernel.value(); }

  KernelHost::Loaded& load(const search::Tiling& tiling, const fs::path& folder) {
    if (const auto found = loaded_.find(folder); found != loaded_.end()) return *found->second;
    if (!host_) {
      arrays_ = std::make_unique<KernelArrays>(kernel(), path_from_json(setup_.at("arrays")));
      host_ = kernel().language == t1::Language::C
                  ? make_c_host(kernel(), arrays_->contents())
                  : make_device_host(file_, setup_.at("device").get<int>(), arrays_->contents());
      arrays_->fill_all(*host_);
    }
    // The loop deletes the folder of a candidate that can no longer win.
    std::erase_if(loaded_, [](const auto& entry) { return !fs::exists(entry.first); });
    return *loaded_.emplace(folder, host_->load(instantiate(file_, tiling), folder)).first->second;
  }

  json check(KernelHost::Loaded& loaded) {
    arrays_->fill_outputs(*host_);
    double seconds = loaded.run_s();
    std::optional<std::string> fault = arrays_->check(*host_);
    // An earlier candidate may have overwritten an input.
    if (fault && arrays_->inputs_changed(*host_)) {
      arrays_->fill_all(*host_);
      seconds = loaded.run_s();
      fault = arrays_->check(*host_);
    }
    return fault ? failed(Failure::WrongResult, *fault) : json{{"seconds", seconds}};
  }

  /// A short kernel runs several times, as its first run finds the caches and threads cold.
  double time_s(KernelHost::Loaded& loaded) {
    const double end_s = support::now_s() + 2e-3;
    std::vector<double> samples;
    do {
      arrays_->fill_changed(*host_);
      samples.push_back(loaded.run_s());
    } while (support::now_s() < end_s);
    return lower_quartile(samples);
  }

  json setup_;
  t1::ProblemFile file_;
  std::unique_ptr<KernelArrays> arrays_;
  std::unique_ptr<KernelHost> host_;
  std::map<fs::path, std::unique_ptr<KernelHost::Loaded>> loaded_;
};

}  // namespace

void serve_kernels() {
  // What a kernel prints must not mix with the replies.
  const support::Descriptor replies(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  ::dup2(support::Descriptor(::open("/dev/null", O_WRONLY)).number(), STDOUT_FILENO);
  std::string setup;
  std::getline(std::cin, setup);
  std::optional<KernelServer> server;
  for (std::string line; std::getline(std::cin, line);) {
    json reply;
    try {
      if (!server) server.emplace(json::parse(setup));
      reply = server->answer(json::parse(line));
    } catch (const std::bad_alloc&) {
      reply = failed(Failure::OutOfMemory, "there is not enough memory");
    } catch (const std::exception& error) {
      reply = server ? failed(Failure::Crash, error.what()) : json{{"edited", true}};
    }
    if (!replies.write(reply.dump(-1, ' ', false, json::error_handler_t::replace) + '\n')) return;
  }
}

KernelWorker::KernelWorker(toolchain::Command command, const t1::ProblemFile& file,
                           const std::optional<target::Gpu>& gpu, const fs::path& arrays)
    : command_(std::move(command)),
      setup_(json{{"problem", path_to_json(file.path)},
                  {"sizes", file.space.sizes()},
                  {"digests", digests_of(file)},
                  {"arrays", path_to_json(arrays)},
                  {"device", gpu ? gpu->index : 0},
                  {"compute_capability", gpu ? gpu->compute_capability : 0}}
                 .dump()) {}

void KernelWorker::start() {
  if (process_) return;
  process_.emplace(command_);
  process_->write_line(setup_, {});
}

void KernelWorker::stop() {
  process_.reset();
  runs_ = 0;
}

Measurement KernelWorker::ask(KernelRequest request, const search::Tiling& tiling,
                              const fs::path& folder, const support::Deadline& deadline) {
  // A process unloads no library, so after many it makes way for a new one.
  constexpr int kMostChecks = 2000;
  if (request == KernelRequest::Check && runs_ >= kMostChecks) stop();
  const bool ends_with_thread = !process_ && std::this_thread::get_id() != owner_;
  start();
  toolchain::Process& process = process_.value();
  process.write_line(
      json{{"do", request}, {"tiling", tiling}, {"folder", path_to_json(folder)}}.dump(), deadline);
  const json reply = json::parse(process.read_line(deadline).value_or(""), nullptr, false);
  runs_ += static_cast<int>(request == KernelRequest::Check || request == KernelRequest::Launch);
  if (!reply.is_object()) {
    const toolchain::ProcessResult ended = process.finish(deadline.within(0));
    stop();
    return {.failure = ended.cause == toolchain::ProcessResult::Cause::Deadline ? Failure::Timeout
                                                                                : Failure::Crash,
            .error = fmt::format("{} {}",
                                 request == KernelRequest::Build ? "the compiler" : "the kernel",
                                 ended.describe())};
  }
  if (reply.contains("edited")) {
    throw std::runtime_error(
        "the problem was edited during the run. Run it again: it starts from what was found.");
  }
  // A clock may be too coarse for a kernel that does nothing.
  constexpr double kShortestS = 1e-9;
  Measurement result{.seconds = std::max(reply.value("seconds", 0.0), kShortestS),
                     .error = reply.value("error", "")};
  if (reply.contains("failure")) result.failure = reply["failure"].get<Failure>();
  // After a kernel's fault, CUDA fails every further call of that process.
  const bool faulted =
      result.failure && result.failure != Failure::WrongResult && request != KernelRequest::Build;
  if (faulted || ends_with_thread) stop();
  return result;
}

}  // namespace aoe::tuner
