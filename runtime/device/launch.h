// The contract between a kernel for a GPU and the host that launches it.
//
// A kernel is an ordered list of stages. Each is one function, launched on a one-dimensional grid
// of one-dimensional blocks, and all take the same arguments:
//
//   each buffer; prepared scratch; shared scratch; the fault flag; each scalar, as a float
//
// In CUDA a pointer is one argument. In OpenCL it is two: a memory object, and an offset in bytes
// as a long. Scratch holds garbage. A thread that meets an index out of range skips it, and stores
// 1 in the fault flag, which is an int64. An output of a map-reduce kernel may be an input of the
// same layout.
//
// A kernel's source opens with its `Launch`, as comment lines. Its image is those same lines, and
// then the code that the driver loads: a cubin for CUDA, and for OpenCL the rest of the source.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "target/gpu.h"

namespace aoe::runtime {

inline constexpr int kLaunchVersion = 1;
/// The alignment of scratch, which is also the largest that any buffer needs.
inline constexpr std::int64_t kDeviceAlignment = 16;

struct Launch {
  struct Buffer {
    std::int64_t bytes = 0;
    /// More than the element's size if the kernel uses vector accesses.
    std::int64_t alignment = 1;
    bool written = false;
    bool operator==(const Buffer&) const = default;
  };
  struct Stage {
    std::string name;
    std::int64_t blocks = 1;
    std::int64_t threads = 1;
    std::int64_t block_bytes = 0;  ///< The shared memory of one block.
    /// It reads only constant inputs and fills the prepared scratch, so it need run only once.
    bool preparing = false;
    bool operator==(const Stage&) const = default;
  };

  target::GpuApi api = target::GpuApi::Cuda;
  int compute_capability = 0;
  std::int64_t prepared_bytes = 0;
  std::int64_t shared_bytes = 0;  ///< The scratch that all blocks and stages see.
  std::int64_t scalars = 0;
  std::vector<Buffer> buffers;  ///< Inputs, then outputs.
  std::vector<Stage> stages;    ///< Preparing stages first.
  bool operator==(const Launch&) const = default;
};

/// The comment lines that a kernel's source and image start with.
std::string launch_text(const Launch& launch);

struct Image {
  Launch launch;
  std::string_view code;  ///< All that follows the launch's lines.
};
/// Reads an image or a source, past any comment lines in front. Throws `std::runtime_error` if it
/// is neither.
Image read_image(std::string_view bytes);

}  // namespace aoe::runtime
