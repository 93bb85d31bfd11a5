#include "tuner/user/kernel_problem.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <future>
#include <iterator>
#include <sstream>
#include <utility>

#include "target/affinity.h"
#include "target/memory.h"
#include "tuner/user/kernel_arrays.h"
#include "tuner/user/kernel_worker.h"
#include "tuner/user/run_command.h"

namespace aoe::tuner {
namespace {

/// A worker also keeps the arrays' first contents, and what is expected.
std::int64_t room_for_arrays() { return target::usable_memory() / 4; }

class KernelProblem final : public UserProblem {
 public:
  explicit KernelProblem(const UserSetting& setting)
      : UserProblem(setting),
        kernel_(setting.file.kernel.value()),
        gpu_(setting.options.chip.gpu),
        compiler_(setting.environment, setting.options.chip) {
    for (const t1::Argument& argument : kernel_.arguments) mutable_info().bytes += argument.bytes;
    mutable_info().unmeasurable = why_too_large();
    require([this](const search::Tiling& tiling) { return can_launch(tiling); });
  }

  void prepare() override {
    (void)compiler_.identity();
    write_kernel_arrays(file(), scratch());
    toolchain::Command command{{setting().options.worker.arguments.at(0), kKernelWorkerArgument},
                               variables()};
    // The workers share PoCL's cache. In its usual place, every candidate would stay for ever.
    if (support::read_variable("POCL_CACHE_DIR").empty()) {
      command.variables["POCL_CACHE_DIR"] = scratch() / "pocl";
    }
    // Unpinned, PoCL's threads often wake on one core, and a short kernel then takes twice as long.
    // It pins them to the machine's first cores, so all of those must be ours.
    toolchain::Command measuring = command;
    if (!setting().options.threads && support::read_variable("POCL_AFFINITY").empty() &&
        target::job_cores().count() == ::sysconf(_SC_NPROCESSORS_ONLN)) {
      measuring.variables["POCL_AFFINITY"] = "1";
    }
    workers_.emplace_back(measuring, file(), gpu_, scratch());
    while (gpu_ && std::ssize(workers_) < most_workers(*gpu_))
      workers_.emplace_back(command, file(), gpu_, scratch());
  }

  [[nodiscard]] std::string compiler() const override { return compiler_.identity(); }

 private:
  [[nodiscard]] std::string why_too_large() const {
    const std::int64_t bytes = info().bytes;
    const double megabytes = static_cast<double>(bytes) / (1 << 20);
    if (bytes > setting().options.max_device_bytes.value_or(bytes)) {
      return fmt::format("it needs {:.3f} MB, which is more than --max_device_memory", megabytes);
    }
    if (bytes <= room_for_arrays()) return "";
    return fmt::format("this machine has too little memory to check its {:.0f} MB", megabytes);
  }

  /// An OpenCL worker has its own copy of the arrays, even if it only builds.
  [[nodiscard]] std::int64_t most_workers(const target::Gpu& gpu) const {
    if (gpu.api == target::GpuApi::Cuda) return jobs();
    const std::int64_t room =
        std::min({room_for_arrays(), gpu.memory_bytes / 2,
                  setting().options.max_device_bytes.value_or(gpu.memory_bytes)});
    return std::clamp<std::int64_t>(room / std::max<std::int64_t>(info().bytes, 1), 1, jobs());
  }

  [[nodiscard]] bool can_launch(const search::Tiling& tiling) const {
    try {
      const auto [x, y, z] = t1::grid_of(file(), tiling).threads;
      // A CPU's OpenCL driver takes larger blocks than `Gpu` describes.
      return !gpu_ || gpu_->is_cpu ||
             (x * y <= gpu_->threads_per_block && x * y * z <= gpu_->threads_per_block);
    } catch (const t1::ArithmeticError&) {
      return false;
    }
  }

  [[nodiscard]] std::string source_of(const search::Tiling& tiling) const override {
    return instantiate(file(), tiling).source;
  }

  std::size_t start_builders(std::size_t wanted) override {
    if (!gpu_) return wanted;
    const std::size_t builders = std::min(wanted, workers_.size());
    for (std::size_t i = 0; i < builders; ++i) workers_[i].start();
    return builders;
  }

  /// The first candidate is built alone, and a driver's first build takes several times as long as
  /// a later one. So the idle workers build it too.
  std::vector<std::future<Measurement>> warm_up_others(Built candidate, const Deadline& deadline) {
    std::vector<std::future<Measurement>> builds;
    if (std::exchange(warm_, true) || kernel_.language != t1::Language::OpenCl ||
        !setting().options.tuning) {
      return builds;
    }
    for (std::size_t i = 1; i < workers_.size(); ++i) {
      workers_[i].start();
      builds.push_back(std::async(std::launch::async, [this, i, candidate, deadline] {
        return ask(workers_[i], KernelRequest::Build, candidate, deadline);
      }));
    }
    return builds;
  }

  Measurement build_one(Built candidate, std::size_t builder, const Deadline& deadline,
                        std::string& output) override {
    if (!gpu_) return build_c(candidate, deadline, output);
    // A driver takes long to start, so each builder keeps a worker. The first is also the one that
    // runs the candidates, and it finds what the others have built in the driver's cache.
    KernelWorker& worker = workers_[builder];
    std::vector<std::future<Measurement>> warming;
    if (builder == 0) warming = warm_up_others(candidate, deadline);
    const double start_s = support::now_s();
    Measurement built = ask(worker, KernelRequest::Build, candidate, deadline);
    if (built.ok() && gpu_->is_cpu) {
      // PoCL does most of its compiling at the first launch. If that fails, the trial will too.
      const double limit_s = 5 + 20 * (support::now_s() - start_s);
      worker.ask(KernelRequest::Launch, candidate.tiling, candidate.folder,
                 deadline.within(limit_s));
    }
    return built;
  }

  Measurement build_c(Built candidate, const Deadline& deadline, std::string& output) const {
    const support::Environment& environment = setting().environment;
    // A path with a space in it is one word; "ccache gcc" is two.
    toolchain::Command command{{}, {{"TMPDIR", candidate.folder}}};
    if (const auto whole = toolchain::find_program(environment.compiler, environment.search_path)) {
      command.arguments = {*whole};
    } else {
      std::istringstream words(environment.compiler);
      command.arguments.assign(std::istream_iterator<std::string>(words), {});
    }
    std::ranges::move(
        prepare_c_build(kernel_, instantiate(file(), candidate.tiling), candidate.folder),
        std::back_inserter(command.arguments));
    CommandResult result =
        run_command(command, file().path.parent_path(), environment.search_path, deadline);
    output = std::move(result.output);
    if (result.ending.succeeded()) return {};
    return {.failure = search::Failure::CompileError,
            .error = "the compiler " + result.ending.describe()};
  }

  /// A crash counts only in a worker that no other candidate can have damaged.
  static Measurement ask(KernelWorker& worker, KernelRequest request, Built candidate,
                         const Deadline& deadline) {
    const bool had_run = worker.has_run();
    Measurement result = worker.ask(request, candidate.tiling, candidate.folder, deadline);
    const bool lost_worker = result.failure == search::Failure::Crash && !worker.has_run();
    if (!had_run || !lost_worker) return result;
    return worker.ask(request, candidate.tiling, candidate.folder, deadline);
  }

  Measurement check(Built candidate, double best_s, const Deadline& deadline,
                    std::string& output) override {
    Measurement first = ask(workers_.front(), KernelRequest::Check, candidate, deadline);
    // A first run is cold, but not by enough to matter if it is long, or far from the best.
    constexpr double kColdS = 1e-3;
    const bool hopeless = best_s > 0 && first.seconds > 1.5 * best_s + kColdS;
    if (!first.ok() || hopeless || first.seconds > 100 * kColdS) return first;
    Measurement second = time(candidate, deadline, output);
    second.seconds = std::min(first.seconds, second.seconds);
    return second;
  }

  Measurement time(Built candidate, const Deadline& deadline, std::string& /*output*/) override {
    return ask(workers_.front(), KernelRequest::Time, candidate, deadline);
  }

  const t1::Kernel& kernel_;
  std::optional<target::Gpu> gpu_;
  toolchain::Compiler compiler_;
  std::deque<KernelWorker> workers_;
  bool warm_ = false;
};

}  // namespace

std::unique_ptr<UserProblem> make_kernel_problem(const UserSetting& setting) {
  return std::make_unique<KernelProblem>(setting);
}

}  // namespace aoe::tuner
