// Where a user's kernel runs, within the worker: on the CPU, or on a device.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/t1/instance.h"

namespace aoe::tuner {

/// It has memory for each of the kernel's arguments, which go by their positions. Every method
/// throws `std::runtime_error` on failure.
class KernelHost {
 public:
  /// It must not outlive its host.
  class Loaded {
   public:
    virtual ~Loaded() = default;
    /// Runs it once, and returns its time.
    virtual double run_s() = 0;
    /// Runs one block. A driver that finishes compiling at the first launch then has done so.
    virtual void run_one_block() {}
  };

  virtual ~KernelHost() = default;

  /// Fills all of an array.
  virtual void write(std::size_t array, std::string_view bytes) = 0;
  /// Valid until the next call.
  virtual std::string_view read(std::size_t array) = 0;
  /// `folder` has what the build of that instance left.
  virtual std::unique_ptr<Loaded> load(const t1::Instance& instance,
                                       const std::filesystem::path& folder) = 0;
};

// `contents` has each array's first bytes, and so its size. It must outlive the host.

std::unique_ptr<KernelHost> make_c_host(const t1::Kernel& kernel,
                                        const std::vector<std::string>& contents);
/// Writes the instance's source into `folder`, and returns what to pass to CC to build it there.
std::vector<std::string> prepare_c_build(const t1::Kernel& kernel, const t1::Instance& instance,
                                         const std::filesystem::path& folder);

std::unique_ptr<KernelHost> make_device_host(const t1::ProblemFile& file, int device,
                                             const std::vector<std::string>& contents);
/// Compiles with NVRTC, into `folder`. It needs no device.
void build_cuda(const t1::ProblemFile& file, const t1::Instance& instance, int compute_capability,
                const std::filesystem::path& folder);

}  // namespace aoe::tuner
