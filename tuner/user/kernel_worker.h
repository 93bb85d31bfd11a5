// The process in which a user's C, OpenCL or CUDA kernels run, and in which drivers compile them,
// so that a crash or a hang costs one candidate.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include "compiler/toolchain/process.h"
#include "frontend/t1/problem_file.h"
#include "target/gpu.h"
#include "tuner/measure/measurement.h"

namespace aoe::tuner {

/// The argument that makes the `aoe` program such a worker.
inline constexpr const char* kKernelWorkerArgument = "--kernel-worker";

/// Answers each line of a `KernelWorker`'s requests on standard input, until they end.
void serve_kernels();

enum class KernelRequest : std::uint8_t {
  Build,
  Launch,  ///< Runs one block, as the last step of a build.
  Check,
  Time,
};

/// The tuner's side. The process starts when first needed, and again after it has been lost.
class KernelWorker {
 public:
  /// `arrays` is the folder that `write_kernel_arrays` has filled.
  KernelWorker(toolchain::Command command, const t1::ProblemFile& file,
               const std::optional<target::Gpu>& gpu, const std::filesystem::path& arrays);

  /// A process ends with the thread that started it. So call this on the thread that made the
  /// worker, before another thread asks.
  void start();
  /// Throws `std::runtime_error` if the problem file has changed since the run began.
  Measurement ask(KernelRequest request, const search::Tiling& tiling,
                  const std::filesystem::path& folder, const support::Deadline& deadline);
  /// Whether the process has run a candidate, which may have damaged its memory.
  [[nodiscard]] bool has_run() const { return runs_ > 0; }

 private:
  void stop();

  toolchain::Command command_;
  std::string setup_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::optional<toolchain::Process> process_;
  int runs_ = 0;
};

}  // namespace aoe::tuner
