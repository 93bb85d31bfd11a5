#include "python/bindings/eager/gpu_launcher.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "compiler/toolchain/kernel_cache.h"
#include "python/bindings/tensors.h"
#include "support/digest.h"

namespace aoe::python {

namespace nb = nanobind;

runtime::DeviceKernel resident_kernel(const target::Chip& chip, const std::string& image) {
  struct Residents {
    std::shared_ptr<runtime::Device> device;
    std::map<std::string, runtime::DeviceKernel> kernels;
  };
  static auto* const by_device = new std::map<int, Residents>;
  Residents& residents = (*by_device)[chip.gpu.value().index];
  if (!residents.device) residents.device = runtime::open_device(chip);
  return residents.kernels.try_emplace(support::digest(image), residents.device, image)
      .first->second;
}

GpuLauncher::GpuLauncher(nb::handle hooks)
    : device_of_(hooks.attr("device_of")),
      stream_of_(hooks.attr("stream_of")),
      is_capturing_(hooks.attr("is_capturing")),
      tf32_(hooks.attr("tf32")),
      scratch_(hooks.attr("scratch")) {}

int GpuLauncher::device_of(nb::handle tensor) const { return nb::cast<int>(device_of_(tensor)); }

bool GpuLauncher::tf32() const { return !tf32_.is_none() && nb::cast<bool>(tf32_()); }

bool GpuLauncher::is_capturing() const { return nb::cast<bool>(is_capturing_()); }

void GpuLauncher::enqueue(const runtime::DeviceKernel& kernel, std::span<void* const> buffers,
                          std::span<const float> scalars, bool may_fault, int device) const {
  std::vector<runtime::DevicePointer> pointers(buffers.size());
  std::ranges::transform(buffers, pointers.begin(),
                         [](void* address) { return runtime::DevicePointer{address}; });
  runtime::DeviceCall call{.buffers = pointers,
                           .scalars = scalars,
                           .stream = {PyLong_AsVoidPtr(stream_of_(device).ptr())}};
  const std::int64_t flag_bytes = may_fault ? runtime::kDeviceAlignment : 0;
  // It is safe to free this on return: the allocator reuses it only for later work on this stream.
  nb::object memory;
  if (const std::int64_t bytes = flag_bytes + kernel.scratch_bytes(call); bytes > 0) {
    memory = scratch_(bytes, device);
    call.fault = {address_of(memory)};
    call.scratch = call.fault + flag_bytes;
  }
  // A launch blocks while the stream's queue is full.
  const nb::gil_scoped_release released;
  kernel.enqueue(call);
}

}  // namespace aoe::python
