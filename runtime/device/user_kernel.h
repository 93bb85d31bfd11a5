// A kernel that a user wrote, with any arguments and any grid. For generated ones, see launch.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/device/device.h"

namespace aoe::runtime {

/// What `Device::load` takes. An OpenCL driver compiles it as it loads.
struct UserCode {
  std::string code;                  ///< OpenCL's source, or a cubin from `compile_cuda`.
  std::string name;                  ///< The kernel's, as the code spells it.
  std::vector<std::string> options;  ///< For OpenCL's compiler.
};

struct CompiledCuda {
  std::string cubin;
  std::map<std::string, std::string> mangled;  ///< For each of the names that were asked for.
};

/// `names` are C++ expressions, such as "gemm<float>" or "&table". Throws like `compile_image`.
CompiledCuda compile_cuda(const std::string& source, int compute_capability,
                          std::vector<std::string> options, const std::vector<std::string>& names);

struct Grid {
  std::array<std::int64_t, 3> blocks{1, 1, 1};
  std::array<std::int64_t, 3> threads{1, 1, 1};  ///< Of one block.
};

/// An argument in OpenCL. In CUDA it is none, and adds to a block's dynamic shared memory.
struct LocalBytes {
  std::int64_t count = 0;
};
/// A whole allocation, a scalar's bytes, or local memory.
using KernelArgument = std::variant<DeviceMemory, std::string, LocalBytes>;

class UserKernel {
 public:
  UserKernel() = default;
  UserKernel(const UserKernel&) = delete;
  UserKernel& operator=(const UserKernel&) = delete;
  virtual ~UserKernel() = default;

  /// Fills the start of a `__constant__` or `__device__` variable. OpenCL has none.
  virtual void set_variable(const std::string& name, std::string_view bytes) = 0;
  /// Launches it, waits, and returns the device's own time.
  virtual double run_us(const Grid& grid, std::span<const KernelArgument> arguments) = 0;
};

}  // namespace aoe::runtime
