#include "tuner/measure/device_harness.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <new>
#include <stdexcept>
#include <utility>

#include "support/deadline.h"
#include "support/read_file.h"

namespace aoe::tuner {
namespace {

using runtime::DevicePointer;

/// Memory on a device, between two guard zones that hold `filler`.
class GuardedDeviceBuffer {
 public:
  GuardedDeviceBuffer(runtime::Device& device, std::int64_t bytes, std::byte filler)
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
  [[nodiscard]] bool guards_intact() const {
    return std::ranges::all_of(std::array{-kPatternBytes, bytes_}, [&](std::int64_t offset) {
      std::array<std::byte, kPatternBytes> guard{};
      device_->download(guard.data(), pointer() + offset, kPatternBytes, {});
      return std::ranges::count(guard, filler_) == kPatternBytes;
    });
  }

 private:
  runtime::Device* device_;
  std::int64_t bytes_;
  std::byte filler_;
  runtime::DeviceMemory memory_;
};

class DeviceHarness final : public Harness {
 public:
  DeviceHarness(DeviceKernelCache& cache, const graph::Subgraph& subgraph,
                const graph::Inputs& inputs)
      : kernels_(cache), device_(*cache.device()), inputs_(inputs), flag_(cache.device()) {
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

  [[nodiscard]] std::unique_ptr<Kernel> load(const Path& library) override {
    return std::make_unique<LoadedKernel>(*this, kernels_.load(library));
  }

  double memory_s() override {
    // A copy both reads and writes, so copying half of the bytes moves all of them.
    const GuardedDeviceBuffer from(device_, moved_bytes_ / 2 + 1, kPattern);
    const GuardedDeviceBuffer to(device_, from.bytes(), kPattern);
    return least_s([&] { device_.copy(to.pointer(), from.pointer(), from.bytes(), {}); });
  }

  double peak_s(const Path& library) override {
    const runtime::DeviceKernel kernel = kernels_.load(library);
    const GuardedDeviceBuffer sink(device_, sizeof(float), kPattern);
    const std::array buffers{sink.pointer()};
    return least_s([&] { kernel.enqueue({.buffers = buffers, .fault = flag_.pointer()}); });
  }

  [[nodiscard]] bool shares_cores() const override {
    return device_.chip().gpu.value_or(target::Gpu{}).is_cpu;
  }

 private:
  class LoadedKernel final : public Kernel {
   public:
    LoadedKernel(DeviceHarness& harness, runtime::DeviceKernel kernel)
        : harness_(harness),
          kernel_(std::move(kernel)),
          prepared_(harness.device_, kernel_.launch().prepared_bytes, kPattern),
          call_{.buffers = harness.pointers_,
                .scalars = harness.inputs_.scalars,
                .fault = harness.flag_.pointer(),
                .prepared = prepared_.pointer()},
          scratch_(harness.device_, kernel_.scratch_bytes(call_), kPattern) {
      call_.scratch = scratch_.pointer();
      kernel_.prepare(call_);
    }

    Checked check() override {
      const std::size_t first_output = harness_.inputs_.buffers.size();
      scratch_.poison();
      for (const GuardedDeviceBuffer& output : std::span(harness_.buffers_).subspan(first_output))
        output.poison();
      warm_up();
      Checked checked{.fault = harness_.fetch_and_inspect()};
      if (!scratch_.guards_intact() || !prepared_.guards_intact()) {
        checked.fault = "it wrote outside its scratch";
      }
      if (checked.fault) {
        harness_.upload_inputs();
        return checked;
      }
      for (const auto& output : std::span(harness_.fetched_).subspan(first_output)) {
        checked.outputs.push_back(output.data());
      }
      checked.seconds = time_s(1);
      return checked;
    }

    double time_s(int calls) override {
      // Limit the wall time too, as the L2 flush can take far longer than a short kernel.
      constexpr double kEnoughS = 2e-3;
      if (!warm_) warm_up();
      const double end_s = support::now_s() + kEnoughS;
      double total_s = 0;
      int done = 0;
      for (; done == 0 || (done < calls && support::now_s() < end_s); ++done) {
        total_s += harness_.cold_s([&] { kernel_.enqueue(call_); });
      }
      return total_s / done;
    }

   private:
    /// A driver may finish compiling or loading at the first launch.
    void warm_up() {
      kernel_.enqueue(call_);
      harness_.device_.wait({});
      warm_ = true;
    }

    DeviceHarness& harness_;
    runtime::DeviceKernel kernel_;
    GuardedDeviceBuffer prepared_;
    runtime::DeviceCall call_;
    GuardedDeviceBuffer scratch_;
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
      const bool intact = buffers_[i].guards_intact();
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
    const double end_s = support::now_s() + kEnoughS;
    for (int run = 1; run < kMostRuns && support::now_s() < end_s; ++run) {
      least = std::min(least, cold_s(enqueue));
    }
    return least;
  }

  DeviceKernelCache& kernels_;
  runtime::Device& device_;
  const graph::Inputs& inputs_;
  runtime::FaultFlag flag_;
  std::vector<GuardedDeviceBuffer> buffers_;  ///< Inputs, then outputs.
  std::vector<DevicePointer> pointers_;
  std::vector<std::vector<std::byte>> fetched_;
  std::int64_t moved_bytes_ = 0;
};

}  // namespace

runtime::DeviceKernel DeviceKernelCache::load(const std::filesystem::path& image) {
  constexpr std::size_t kMostLoaded = 128;
  if (const auto found = loaded_.find(image); found != loaded_.end()) return found->second;
  // The tuner deletes the file of a candidate that can no longer win.
  std::erase_if(loaded_, [](const auto& entry) { return !std::filesystem::exists(entry.first); });
  if (loaded_.size() >= kMostLoaded) loaded_.clear();
  return loaded_.try_emplace(image, device_, support::read_file(image)).first->second;
}

std::unique_ptr<Harness> make_device_harness(DeviceKernelCache& device,
                                             const graph::Subgraph& subgraph,
                                             const graph::Inputs& inputs) {
  return std::make_unique<DeviceHarness>(device, subgraph, inputs);
}

}  // namespace aoe::tuner
