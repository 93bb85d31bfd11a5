#include "tuner/measure/cpu_harness.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <limits>
#include <new>
#include <utility>

#include "graph/analysis/cost.h"
#include "runtime/kernel.h"
#include "support/deadline.h"
#include "target/chip.h"

namespace aoe::tuner {
namespace {

using support::now_s;

constexpr std::int64_t kLine = 64;
/// A multiple of every page size in use.
constexpr std::int64_t kGuard = 64 << 10;
constexpr char kPoisonChar = static_cast<char>(kPoison);
constexpr char kPatternChar = static_cast<char>(kPattern);
constexpr std::int64_t kMostCopies = 256;
constexpr std::int64_t kMostRotatedBytes = 128 << 20;

std::int64_t copies_to_cover(std::int64_t footprint, std::int64_t bytes) {
  return std::clamp<std::int64_t>((footprint + bytes - 1) / std::max<std::int64_t>(bytes, 1), 1,
                                  kMostCopies);
}

bool is_weight(const graph::Subgraph& subgraph, graph::ValueId id) {
  const graph::Node* heavy = graph::heavy_node(subgraph);
  if (heavy == nullptr || heavy->inputs.size() < 2 || heavy->inputs[1] != id) return false;
  if (heavy->op == graph::Opcode::Matmul) return subgraph.type(id).rank() == 2;
  return heavy->op == graph::Opcode::Conv || heavy->op == graph::Opcode::ConvInputGrad;
}

void evict_lines(const char* line, const char* end) {
#if defined(__x86_64__)
  // The prefix makes it clflushopt, which is many times faster. Older chips ignore it.
  for (; line < end; line += kLine) asm volatile(".byte 0x66; clflush %0" : : "m"(*line));
  asm volatile("mfence" : : : "memory");
#elif defined(__aarch64__)
  for (; line < end; line += kLine) asm volatile("dc civac, %0" : : "r"(line) : "memory");
  asm volatile("dsb ish" : : : "memory");
#endif
}

/// Flushes packed weights from the caches. Rotating through copies would need new ones for every
/// candidate. All threads take part, so that none of them goes to sleep before the next call.
void evict(const runtime::Memory& memory, runtime::Threading threading) {
  struct Work {
    const runtime::Memory& memory;
    std::atomic<std::int64_t> done{0};
  } work{memory};
  const auto member = [](void* shared, int) {
    constexpr std::int64_t kPiece = 64 << 10;
    auto& [all, done] = *static_cast<Work*>(shared);
    for (std::int64_t at = done.fetch_add(kPiece); at < all.bytes(); at = done.fetch_add(kPiece)) {
      evict_lines(all.data() + at, all.data() + std::min(at + kPiece, all.bytes()));
    }
  };
  runtime::run_team(threading, member, &work);
}

/// Copies of one buffer, between guard pages. The bytes around them hold a known pattern.
class GuardedBuffer {
 public:
  GuardedBuffer(std::int64_t bytes, std::int64_t copies);

  /// Copy 0 lies last, right before the guard page.
  [[nodiscard]] char* copy(std::int64_t turn) const;
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  /// Fills every copy, and makes writing to them a fault.
  void fill_read_only(const std::byte* content);
  /// Fills copy 0 with NaNs, and lays the pattern around it.
  void poison() const;
  [[nodiscard]] bool pattern_intact() const;

 private:
  std::int64_t bytes_;
  std::int64_t copies_;
  std::int64_t stride_;
  std::int64_t usable_bytes_;
  std::shared_ptr<char> mapping_;
};

GuardedBuffer::GuardedBuffer(std::int64_t bytes, std::int64_t copies)
    : bytes_(bytes),
      copies_(copies),
      stride_(runtime::round_up(bytes, kLine)),
      usable_bytes_(runtime::round_up(stride_ * copies + kPatternBytes, kGuard)) {
  const auto size = static_cast<std::size_t>(usable_bytes_ + 2 * kGuard);
  void* block = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (block == MAP_FAILED) throw std::bad_alloc();
  mapping_.reset(static_cast<char*>(block), [size](char* start) { ::munmap(start, size); });
  ::mprotect(mapping_.get(), kGuard, PROT_NONE);
  ::mprotect(mapping_.get() + kGuard + usable_bytes_, kGuard, PROT_NONE);
}

char* GuardedBuffer::copy(std::int64_t turn) const {
  return mapping_.get() + kGuard + usable_bytes_ - (turn % copies_ + 1) * stride_;
}

void GuardedBuffer::fill_read_only(const std::byte* content) {
  std::fill(mapping_.get() + kGuard, copy(copies_ - 1), kPoisonChar);
  for (std::int64_t turn = 0; turn < copies_; ++turn) {
    std::copy_n(reinterpret_cast<const char*>(content), bytes_, copy(turn));
    std::fill(copy(turn) + bytes_, copy(turn) + stride_, kPoisonChar);
  }
  ::mprotect(mapping_.get() + kGuard, static_cast<std::size_t>(usable_bytes_), PROT_READ);
}

void GuardedBuffer::poison() const {
  std::fill_n(copy(0) - kPatternBytes, kPatternBytes, kPatternChar);
  std::fill_n(copy(0), bytes_, kPoisonChar);
  std::fill(copy(0) + bytes_, copy(0) + stride_, kPatternChar);
}

bool GuardedBuffer::pattern_intact() const {
  const auto intact = [](char byte) { return byte == kPatternChar; };
  return std::all_of(copy(0) - kPatternBytes, copy(0), intact) &&
         std::all_of(copy(0) + bytes_, copy(0) + stride_, intact);
}

class CpuHarness final : public Harness {
 public:
  CpuHarness(const graph::Subgraph& subgraph, const graph::Inputs& inputs,
             const RunConditions& conditions);

  [[nodiscard]] std::int64_t scratch_bytes(const Path& library) const override {
    const runtime::Kernel kernel(library);
    return kernel.scratch_bytes(threading_.threads) + kernel.header().prepared_bytes;
  }
  [[nodiscard]] std::unique_ptr<Kernel> load(const Path& library) override;
  double memory_s() override;
  double peak_s(const Path& library) override;
  [[nodiscard]] bool shares_cores() const override { return true; }

 private:
  struct CpuKernel final : Kernel {
    CpuKernel(CpuHarness& owner, runtime::Kernel loaded)
        : harness(owner),
          kernel(std::move(loaded)),
          prepared(kernel.prepare(harness.next_buffers(), harness.threading_)) {}
    Checked check() override { return harness.check(*this); }
    double time_s(int calls) override { return harness.time_s(*this, calls); }

    CpuHarness& harness;
    runtime::Kernel kernel;
    runtime::Memory prepared;
  };

  Checked check(const CpuKernel& loaded);
  double time_s(const CpuKernel& loaded, int calls);
  void* const* next_buffers();
  void stream(int share, int shares) const;

  runtime::Threading threading_;
  std::vector<float> scalars_;
  std::vector<GuardedBuffer> buffers_;
  std::vector<std::int64_t> lines_;  ///< The cache lines that each buffer needs at least.
  std::size_t first_output_;
  bool cold_weights_ = false;
  std::vector<void*> pointers_;
  std::int64_t turn_ = 0;
};

CpuHarness::CpuHarness(const graph::Subgraph& subgraph, const graph::Inputs& inputs,
                       const RunConditions& conditions)
    : threading_(conditions.threading),
      scalars_(inputs.scalars),
      first_output_(inputs.buffers.size()) {
  const std::vector<graph::ValueId> values = graph::buffer_values(subgraph);
  pointers_.resize(values.size());
  const target::Chip& chip = target::host_chip();
  const std::int64_t footprint =
      std::min({conditions.step_bytes, 2 * chip.l2_bytes * threading_.threads, kMostRotatedBytes});
  cold_weights_ = conditions.parameter_bytes > chip.l3_bytes / 2;
  const std::int64_t weights =
      cold_weights_ ? std::min(conditions.parameter_bytes, kMostRotatedBytes) : 0;
  const std::int64_t copies = copies_to_cover(footprint, graph::buffer_bytes(subgraph));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const graph::TensorType& type = subgraph.type(values[i]);
    const std::int64_t bytes = type.span_bytes();
    lines_.push_back(std::min(bytes, type.elements() * graph::element_bytes(type.dtype)) / kLine);
    const bool cold = is_weight(subgraph, values[i]);
    buffers_.emplace_back(bytes, std::max(copies, cold ? copies_to_cover(weights, bytes) : 1));
    if (i < first_output_) buffers_.back().fill_read_only(inputs.buffers[i].data());
  }
}

void* const* CpuHarness::next_buffers() {
  for (std::size_t i = 0; i < buffers_.size(); ++i) pointers_[i] = buffers_[i].copy(turn_);
  ++turn_;
  return pointers_.data();
}

std::unique_ptr<Harness::Kernel> CpuHarness::load(const Path& library) {
  runtime::Kernel kernel(library);
  // Poison the scratch, or a kernel that reads it uninitialised could pass its check.
  const std::int64_t bytes = kernel.scratch_bytes(threading_.threads);
  std::fill_n(runtime::scratch_arena(bytes), bytes, kPoisonChar);
  return std::make_unique<CpuKernel>(*this, std::move(kernel));
}

Harness::Checked CpuHarness::check(const CpuKernel& loaded) {
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (i >= first_output_) buffers_[i].poison();
    pointers_[i] = buffers_[i].copy(0);
  }
  const double start = now_s();
  const bool in_range =
      loaded.kernel.run(pointers_.data(), scalars_.data(), threading_, &loaded.prepared);
  const double seconds = now_s() - start;
  if (!in_range) return {seconds, "it reported an index out of range"};
  for (std::size_t i = first_output_; i < buffers_.size(); ++i) {
    if (!buffers_[i].pattern_intact()) {
      return {seconds, fmt::format("it wrote outside output {}", i - first_output_)};
    }
  }
  return {seconds,
          std::nullopt,
          {pointers_.begin() + static_cast<std::ptrdiff_t>(first_output_), pointers_.end()}};
}

double CpuHarness::time_s(const CpuKernel& loaded, int calls) {
  double start = now_s();
  for (int call = 0; call < calls; ++call) {
    if (cold_weights_ && loaded.prepared.bytes() > 0) {
      const double paused = now_s();
      evict(loaded.prepared, threading_);
      start += now_s() - paused;
    }
    loaded.kernel.run(next_buffers(), scalars_.data(), threading_, &loaded.prepared);
  }
  return (now_s() - start) / calls;
}

void CpuHarness::stream(int share, int shares) const {
  // Touching one byte moves a whole cache line. The buffers advance together, as a kernel's would.
  constexpr std::int64_t kLinesAtOnce = 32;
  const std::int64_t steps = std::ranges::max(lines_) / kLinesAtOnce + 1;
  for (std::int64_t step = steps * share / shares; step < steps * (share + 1) / shares; ++step) {
    for (std::size_t i = 0; i < lines_.size(); ++i) {
      volatile char* data = static_cast<char*>(pointers_[i]);
      const std::int64_t end = lines_[i] * (step + 1) / steps;
      for (std::int64_t line = lines_[i] * step / steps; line < end; ++line) {
        if (i < first_output_) {
          [[maybe_unused]] const char read = data[line * kLine];
        } else {
          data[line * kLine] = 0;
        }
      }
    }
  }
}

double CpuHarness::memory_s() {
  // This is long enough to rotate through all the copies, as the timing of a kernel does.
  const auto least_s = [&](const auto& touch) {
    double least = std::numeric_limits<double>::infinity();
    const double end = now_s() + 2e-3;
    for (int pass = 0; pass < (least < 1e-3 ? 4 : 2) || now_s() < end; ++pass) {
      next_buffers();
      const double start = now_s();
      touch();
      least = std::min(least, now_s() - start);
    }
    return least;
  };
  const auto member = [](void* self, int slot) {
    const auto* harness = static_cast<const CpuHarness*>(self);
    harness->stream(slot, harness->threading_.threads);
  };
  const double together_s = least_s([&] { runtime::run_team(threading_, member, this); });
  constexpr double kWorthThreadsS = 50e-6;
  return together_s > kWorthThreadsS ? together_s
                                     : std::min(together_s, least_s([&] { stream(0, 1); }));
}

double CpuHarness::peak_s(const Path& library) {
  const runtime::Kernel kernel(library);
  std::vector<float> sink(static_cast<std::size_t>(threading_.threads) * 64);
  const std::array<void*, 1> buffers{sink.data()};
  double least = std::numeric_limits<double>::infinity();
  for (int run = 0; run < 10; ++run) {
    const double start = now_s();
    kernel.run(buffers.data(), nullptr, threading_);
    least = std::min(least, now_s() - start);
  }
  return least;
}

}  // namespace

std::unique_ptr<Harness> make_cpu_harness(const graph::Subgraph& subgraph,
                                          const graph::Inputs& inputs,
                                          const RunConditions& conditions) {
  return std::make_unique<CpuHarness>(subgraph, inputs, conditions);
}

}  // namespace aoe::tuner
