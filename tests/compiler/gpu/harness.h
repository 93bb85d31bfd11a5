// Runs kernels for GPUs, on OpenCL or on the mock CUDA driver, and compares them with the
// reference.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/device/device_kernel.h"
#include "tests/compiler/harness.h"

namespace aoe::test {

struct GpuHarness {
  std::shared_ptr<runtime::Device> device;
  compiler::Target target;

  /// The first OpenCL device, which is PoCL where there is no GPU.
  static GpuHarness opencl();
  /// The mock driver, which runs CUDA source unchanged, including tensor-core code. If
  /// AOE_TEST_CUDA is set, the machine's first GPU instead.
  static GpuHarness cuda();
  /// Mostly CUDA. Only one seed in `period` gets OpenCL, which compiles several times more slowly.
  static GpuHarness for_seed(int seed, int period);

  [[nodiscard]] runtime::DeviceKernel load(const std::string& source) const;

  struct Outcome {
    std::vector<std::vector<std::byte>> outputs;
    bool fault = false;
  };
  /// Runs the kernel, and fails the test if an input or any memory around a buffer changes. Outputs
  /// and scratch start as NaN. Each buffer is misaligned by `skew` elements.
  [[nodiscard]] Outcome run(const graph::Subgraph& subgraph, const compiler::Source& source,
                            const graph::Inputs& inputs, std::int64_t skew = 0) const;
  /// Like `run`, and also checks that each output is within tolerance and that its gaps are
  /// untouched.
  void check(const graph::Subgraph& subgraph, const search::Tiling& tiling,
             const graph::Inputs& inputs, std::int64_t skew = 0) const;
  /// `check` with random inputs and `draw_tiling(fixed)`. If `fixed` is empty, it sometimes uses
  /// the default.
  void check_drawn(const graph::Subgraph& subgraph, Draw& draw,
                   const std::string& fixed = "") const;
};

/// Compiles CUDA source into an image for the mock driver.
std::string mock_image(const std::string& source);
}  // namespace aoe::test
