#include "tuner/device_rig.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <new>
#include <stdexcept>
#include <utility>

#include "compiler/toolchain/deadline.h"
#include "support/read_file.h"

namespace aoe::tuner {
namespace {

using runtime::DevicePointer;

/// Memory on a device, between two zones that hold `filler`.
class Fenced {
 public:
  Fenced(runtime::Device& device, std::int64_t bytes, std::byte filler)
      : device_(&device), bytes_(bytes), filler_(filler) {
    try {
      memory_ = device.allocate(bytes + 2 * kPatternBytes);
    } catch (const std::runtime_error&) {
      device.wait({});  // Throws if the device is broken, and not just full.
      throw std::bad_alloc();
    }
    poison();
  }

  [[nodiscard]] DevicePointer pointer() const { return memory_.pointer() + kPatternBytes; }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  void poison() const {
    device_->fill(memory_.pointer(), filler_, memory_.bytes, {});
    if (bytes_ > 0) device_->fill(pointer(), kPoison, bytes_, {});
  }
  void download(std::vector<std::byte>& into) const {
    into.resize(static_cast<std::size_t>(bytes_));
    device_->download(into.data(), pointer(), bytes_, {});
  }
  [[nodiscard]] bool fences_intact() const {
    return std::ranges::all_of(std::array{-kPatternBytes, bytes_}, [&](std::int64_t offset) {
      std::array<std::byte, kPatternBytes> fence{};
      device_->download(fence.data(), pointer() + offset, kPatternBytes, {});
      return std::ranges::count(fence, filler_) == kPatternBytes;
    });
  }

 private:
  runtime::Device* device_;
  std::int64_t bytes_;
  std::byte filler_;
  runtime::DeviceMemory memory_;
};

class DeviceRig final : public Rig {
 public:
  DeviceRig(RigDevice& device, const graph::Subgraph& subgraph, const graph::Inputs& inputs)
      : kernels_(device), device_(*device.get()), inputs_(inputs), flag_(device.get()) {
    for (const graph::ValueId id : graph::buffer_values(subgraph)) {
      const graph::TensorType& type = subgraph.type(id);
      const std::int64_t width = graph::element_bytes(type.dtype);
      const bool input = buffers_.size() < inputs.buffers.size();
      buffers_.emplace_back(device_, type.span() * width, input ? kPoison : kPattern);
      pointers_.push_back(buffers_.back().pointer());
      moved_bytes_ += std::min(type.span(), type.elements()) * width;
    }
    fetched_.resize(buffers_.size());
    upload_inputs();
  }

  [[nodiscard]] std::int64_t scratch_bytes(const Path& library) const override {
    const runtime::Launch launch = runtime::read_image(support::read_file(library)).launch;
    return launch.shared_bytes + launch.prepared_bytes;
  }

  [[nodiscard]] std::unique_ptr<Mounted> mount(const Path& library) override {
    return std::make_unique<OnDevice>(*this, kernels_.load(library));
  }

  double stream_s() override {
    // A copy reads and writes, so one of half the bytes moves as many.
    const Fenced from(device_, moved_bytes_ / 2 + 1, kPattern);
    const Fenced to(device_, from.bytes(), kPattern);
    return least_s([&] { device_.copy(to.pointer(), from.pointer(), from.bytes(), {}); });
  }

  double peak_s(const Path& library) override {
    const runtime::DeviceKernel kernel = kernels_.load(library);
    const Fenced sink(device_, sizeof(float), kPattern);
    const std::array buffers{sink.pointer()};
    return least_s([&] { kernel.enqueue({.buffers = buffers, .fault = flag_.pointer()}); });
  }

  [[nodiscard]] bool shares_cores() const override {
    return device_.chip().gpu.value_or(target::Gpu{}).is_cpu;
  }

 private:
  class OnDevice final : public Mounted {
   public:
    OnDevice(DeviceRig& rig, runtime::DeviceKernel kernel)
        : rig_(rig),
          kernel_(std::move(kernel)),
          prepared_(rig.device_, kernel_.launch().prepared_bytes, kPattern),
          call_{.buffers = rig.pointers_,
                .scalars = rig.inputs_.scalars,
                .fault = rig.flag_.pointer(),
                .prepared = prepared_.pointer()},
          scratch_(rig.device_, kernel_.scratch_bytes(call_), kPattern) {
      call_.scratch = scratch_.pointer();
      kernel_.prepare(call_);
    }

    Checked check() override {
      const std::size_t first_output = rig_.inputs_.buffers.size();
      scratch_.poison();
      for (const Fenced& output : std::span(rig_.buffers_).subspan(first_output)) output.poison();
      warm_up();
      Checked checked{.fault = rig_.fetch_and_inspect()};
      if (!scratch_.fences_intact() || !prepared_.fences_intact()) {
        checked.fault = "it wrote outside its scratch";
      }
      if (checked.fault) {
        rig_.upload_inputs();
        return checked;
      }
      for (const auto& output : std::span(rig_.fetched_).subspan(first_output)) {
        checked.outputs.push_back(output.data());
      }
      checked.seconds = time_s(1);
      return checked;
    }

    double time_s(int calls) override {
      // A flush can take far longer than a short kernel.
      constexpr double kEnoughS = 2e-3;
      if (!warm_) warm_up();
      const double end_s = toolchain::now_s() + kEnoughS;
      double total_s = 0;
      int done = 0;
      for (; done == 0 || (done < calls && toolchain::now_s() < end_s); ++done) {
        total_s += rig_.cold_s([&] { kernel_.enqueue(call_); });
      }
      return total_s / done;
    }

   private:
    /// A driver may finish compiling or loading at the first launch.
    void warm_up() {
      kernel_.enqueue(call_);
      rig_.device_.wait({});
      warm_ = true;
    }

    DeviceRig& rig_;
    runtime::DeviceKernel kernel_;
    Fenced prepared_;
    runtime::DeviceCall call_;
    Fenced scratch_;
    bool warm_ = false;
  };

  void upload_inputs() {
    for (std::size_t i = 0; i < inputs_.buffers.size(); ++i) {
      buffers_[i].poison();
      device_.upload(pointers_[i], inputs_.buffers[i].data(), buffers_[i].bytes(), {});
    }
  }

  /// A device cannot protect inputs, so they are read back too.
  std::optional<std::string> fetch_and_inspect() {
    if (flag_.take()) return "it reported an index out of range";
    const std::size_t first_output = inputs_.buffers.size();
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      buffers_[i].download(fetched_[i]);
      const bool intact = buffers_[i].fences_intact();
      if (i < first_output && (!intact || fetched_[i] != inputs_.buffers[i])) {
        return fmt::format("it wrote to input {}", i);
      }
      if (!intact) return fmt::format("it wrote outside output {}", i - first_output);
    }
    return std::nullopt;
  }

  double cold_s(const std::function<void()>& enqueue) {
    device_.flush_l2({});
    return 1e-6 * device_.time_us(enqueue, {});
  }

  double least_s(const std::function<void()>& enqueue) {
    // Enough for a GPU that was idle to raise its clock.
    constexpr int kMostRuns = 20;
    constexpr double kEnoughS = 0.1;
    double least = cold_s(enqueue);
    const double end_s = toolchain::now_s() + kEnoughS;
    for (int run = 1; run < kMostRuns && toolchain::now_s() < end_s; ++run) {
      least = std::min(least, cold_s(enqueue));
    }
    return least;
  }

  RigDevice& kernels_;
  runtime::Device& device_;
  const graph::Inputs& inputs_;
  runtime::FaultFlag flag_;
  std::vector<Fenced> buffers_;  ///< Inputs, then outputs.
  std::vector<DevicePointer> pointers_;
  std::vector<std::vector<std::byte>> fetched_;
  std::int64_t moved_bytes_ = 0;
};

}  // namespace

runtime::DeviceKernel RigDevice::load(const std::filesystem::path& image) {
  constexpr std::size_t kMostLoaded = 128;
  if (const auto found = loaded_.find(image); found != loaded_.end()) return found->second;
  // The tuner deletes the file of a candidate that can no longer win.
  std::erase_if(loaded_, [](const auto& entry) { return !std::filesystem::exists(entry.first); });
  if (loaded_.size() >= kMostLoaded) loaded_.clear();
  return loaded_.try_emplace(image, device_, support::read_file(image)).first->second;
}

std::unique_ptr<Rig> make_device_rig(RigDevice& device, const graph::Subgraph& subgraph,
                                     const graph::Inputs& inputs) {
  return std::make_unique<DeviceRig>(device, subgraph, inputs);
}

}  // namespace aoe::tuner
