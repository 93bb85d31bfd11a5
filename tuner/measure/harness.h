// One subgraph's buffers in the measuring worker, laid out to catch a kernel's faults and to give
// it the cache state that it has in a model. There is a harness for the CPU, and one for devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/threads.h"
#include "target/gpu.h"

namespace aoe::tuner {

/// The conditions under which a kernel runs in its model.
struct RunConditions {
  runtime::Threading threading;
  std::int64_t step_bytes = 0;       ///< All that one step reads and writes.
  std::int64_t parameter_bytes = 0;  ///< The model's weights.
  std::optional<target::Gpu> gpu;    ///< The device that it runs on, if not the CPU.
};

/// Fills outputs and scratch before a check, and surrounds inputs. Read as floats it gives
/// NaN, so a read from there shows in the result.
inline constexpr std::byte kPoison{0xff};
/// Surrounds outputs. A change to it shows a write out of bounds.
inline constexpr std::byte kPattern{0xa5};
inline constexpr std::int64_t kPatternBytes = 1024;

class Harness {
 public:
  using Path = std::filesystem::path;

  Harness() = default;
  Harness(const Harness&) = delete;
  Harness& operator=(const Harness&) = delete;
  virtual ~Harness() = default;

  struct Checked {
    double seconds = 0;
    std::optional<std::string> fault;
    std::vector<const void*> outputs;  ///< In host memory, until the harness is next used.
  };

  /// A kernel, with its constants prepared. It must not outlive its harness.
  class Kernel {
   public:
    Kernel() = default;
    Kernel(const Kernel&) = delete;
    Kernel& operator=(const Kernel&) = delete;
    virtual ~Kernel() = default;

    /// Runs it once on poisoned outputs and scratch, and looks for writes outside them.
    virtual Checked check() = 0;
    /// The mean time of about `calls` calls.
    virtual double time_s(int calls) = 0;
  };

  /// The scratch and packed constants that `load` would allocate for the kernel in that file.
  [[nodiscard]] virtual std::int64_t scratch_bytes(const Path& library) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Kernel> load(const Path& library) = 0;
  /// The least time in which the inputs can be read and the outputs written.
  virtual double memory_s() = 0;
  /// The least time of `compiler::peak_kernel`.
  virtual double peak_s(const Path& library) = 0;
  /// Whether other programs on the host's cores disturb its times.
  [[nodiscard]] virtual bool shares_cores() const = 0;
};

}  // namespace aoe::tuner
