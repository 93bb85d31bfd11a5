// One subgraph's buffers in the measuring worker, laid out to catch faults and to time honestly.
// host_rig.h does that on the CPU, and device_rig.h on a device.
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

/// What surrounds a kernel when its model runs it.
struct Surroundings {
  runtime::Threading threading;
  std::int64_t step_bytes = 0;       ///< All that one step reads and writes.
  std::int64_t parameter_bytes = 0;  ///< The model's weights.
  std::optional<target::Gpu> gpu;    ///< The device that it runs on, if not the CPU.
};

/// Fills outputs and scratch before a check, and lies around inputs. As floats it is NaNs, so what
/// is read from there spoils the result.
inline constexpr std::byte kPoison{0xff};
/// Lies around outputs.
inline constexpr std::byte kPattern{0xa5};
inline constexpr std::int64_t kPatternBytes = 1024;

class Rig {
 public:
  using Path = std::filesystem::path;

  Rig() = default;
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  virtual ~Rig() = default;

  struct Checked {
    double seconds = 0;
    std::optional<std::string> fault;
    std::vector<const void*> outputs;  ///< In host memory, until the rig is next used.
  };

  /// A kernel, with its constants prepared. It must not outlive its rig.
  class Mounted {
   public:
    Mounted() = default;
    Mounted(const Mounted&) = delete;
    Mounted& operator=(const Mounted&) = delete;
    virtual ~Mounted() = default;

    /// Runs it once on poisoned outputs and scratch, and looks for writes outside them.
    virtual Checked check() = 0;
    /// The mean of about `calls` calls.
    virtual double time_s(int calls) = 0;
  };

  /// What `mount` would take for the kernel in that file.
  [[nodiscard]] virtual std::int64_t scratch_bytes(const Path& library) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Mounted> mount(const Path& library) = 0;
  /// The least time in which the inputs can be read and the outputs written.
  virtual double stream_s() = 0;
  /// The least time of `kernels::peak_kernel`.
  virtual double peak_s(const Path& library) = 0;
  /// Whether other programs on the host's cores disturb its times.
  [[nodiscard]] virtual bool shares_cores() const = 0;
};

}  // namespace aoe::tuner
