// Runs kernels for GPUs, on OpenCL or on the mock CUDA driver, and compares them with the
// reference.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/device/device_kernel.h"
#include "tests/compiler/cpu/harness.h"

namespace aoe::test {

struct GpuBench {
  std::shared_ptr<runtime::Device> device;
  kernels::Target target;

  /// The first OpenCL device, which is PoCL where there is no GPU.
  static GpuBench opencl();
  /// The mock driver, on which the CUDA source runs as it is, tensor cores included. With
  /// AOE_TEST_CUDA set, the machine's first GPU instead.
  static GpuBench cuda();
  /// OpenCL for one seed in `period`, as it compiles several times more slowly, and otherwise CUDA.
  static GpuBench for_seed(int seed, int period);

  [[nodiscard]] runtime::DeviceKernel load(const std::string& source) const;

  struct Outcome {
    std::vector<std::vector<std::byte>> outputs;
    bool fault = false;
  };
  /// Fails the test if an input or anything around a buffer changes. Outputs and scratch start as
  /// NaN. `skew` elements put each buffer off its alignment.
  [[nodiscard]] Outcome run(const graph::Subgraph& subgraph, const kernels::Source& source,
                            const graph::Inputs& inputs, std::int64_t skew = 0) const;
  /// Also fails it unless each output is within tolerance, and its gaps are untouched.
  void check(const graph::Subgraph& subgraph, const search::Tiling& tiling,
             const graph::Inputs& inputs, std::int64_t skew = 0) const;
  /// On random inputs. `fixed` is as in `draw_tiling`; without it, now and then the default.
  void check_drawn(const graph::Subgraph& subgraph, Draw& draw,
                   const std::string& fixed = "") const;
};

/// The image for the mock driver of a CUDA source.
std::string mock_image(const std::string& source);
/// Runs a program, and fails the test with its messages unless it succeeds.
void run_program(std::vector<std::string> arguments);

}  // namespace aoe::test
