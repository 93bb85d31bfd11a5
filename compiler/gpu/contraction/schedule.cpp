#include "compiler/gpu/contraction/schedule.h"
#include "compiler/knobs.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace aoe::compiler::gpu {
namespace {

// Rates for one multiprocessor, from the published figures of the A100 and H100. They only rank
// tilings, and were not fitted to measurements.
constexpr double kSharedBytesPerCycle = 128;
constexpr double kL2BytesPerCycle = 32;
constexpr double kMemoryBytesPerCycle = 14;
constexpr double kSchedulers = 4;
constexpr double kLoadCycles = 700;
constexpr double kLaunchCycles = 4000;

/// The multiply-adds that one multiprocessor does in a cycle.
double math_rate(GemmAlgorithm algorithm, const target::Gpu& gpu) {
  const int capability = gpu.compute_capability;
  if (algorithm == GemmAlgorithm::Fma) return capability > 0 && capability <= 80 ? 64 : 128;
  const double halves =
      capability == 80 || capability / 10 == 9 || capability / 10 == 10 ? 1024 : 256;
  return algorithm == GemmAlgorithm::Mma ? halves : halves / 2;
}

/// A measure that is small if adjacent indices fall in the same memory sectors.
double sparseness(const Axes& axes, Slot slot) {
  const GemmAxis& last = axes.back();
  if (last.extent == 1) return std::numeric_limits<double>::infinity();
  return to_double(std::abs(last.strides[slot])) / to_double(std::min(last.extent, kWarp));
}

Staging stage_operand(const GemmTensor& operand, const GemmSchedule& schedule, std::int64_t tile) {
  const std::int64_t bytes = graph::element_bytes(operand.dtype);
  const std::int64_t most = kVectorBytes / bytes;
  const std::int64_t deep = operand.vector_width(operand.inner, operand.slot, most);
  const std::int64_t wide = operand.vector_width(operand.across, operand.slot, most);
  const bool fma = schedule.algorithm == GemmAlgorithm::Fma;
  Staging staging;
  staging.along_depth = deep != wide ? deep > wide
                                     : sparseness(operand.inner, operand.slot) <
                                           sparseness(operand.across, operand.slot);
  staging.transposed = fma && staging.along_depth;
  staging.dtype = fma ? graph::DType::Float32 : operand.dtype;
  staging.width = staging.along_depth ? std::min(deep, schedule.depth) : std::min(wide, tile);
  if (schedule.copy != Copy::Registers && staging.dtype == operand.dtype) {
    if (staging.transposed && schedule.copy == Copy::AsyncAll) staging.width = 1;
    staging.async = staging.width * bytes >= 4 && (!staging.transposed || staging.width == 1);
  }
  staging.vectors = ir::ceil_div(tile * schedule.depth / staging.width, schedule.threads());

  // Pad each line by 16 bytes, so that the 8 lines that `ldmatrix` reads, or that a transposing
  // warp writes, are in different banks. TF32 fragments that are read across the depth take 8
  // floats from each of 4 lines, and so need 8 floats of padding.
  std::int64_t padding = kVectorBytes / graph::element_bytes(staging.dtype);
  if (fma && !staging.transposed) padding = 0;
  if (schedule.algorithm == GemmAlgorithm::Tf32 && !staging.along_depth) padding = 8;
  staging.pitch = (staging.depth_lines() ? schedule.depth : tile) + padding;
  staging.elements = staging.pitch * (staging.depth_lines() ? tile : schedule.depth);
  return staging;
}

/// The instructions needed to compute one load's address and check its bounds.
double address_cost(const GemmTensor& operand, const Staging& staging, std::int64_t depth) {
  const bool divides = operand.inner.size() > 1 && operand.inner.back().extent % depth != 0;
  return 2 + 2 * to_double(std::ssize(operand.bounds)) + (divides && !staging.along_depth ? 10 : 0);
}

}  // namespace

void GemmSchedule::derive(const Gemm& gemm) {
  for (const std::size_t i : {0, 1}) {
    ThreadLayout& side = sides.at(i);
    side.group = algorithm == GemmAlgorithm::Fma ? std::min<std::int64_t>(side.each, 4)
                                                 : 1 + (i == 1 ? 1 : 0);
    staging.at(i) = stage_operand(gemm.operands.at(i), *this, side.tile());
  }
}

std::int64_t GemmSchedule::unit_depth() const {
  if (algorithm == GemmAlgorithm::Fma) return 1;
  return algorithm == GemmAlgorithm::Mma ? 16 : 8;
}

std::int64_t GemmSchedule::shared_bytes() const {
  std::int64_t bytes = 0;
  for (const Staging& each : staging) {
    bytes += ir::round_up(stages * each.elements * graph::element_bytes(each.dtype), kVectorBytes);
  }
  return bytes;
}

std::int64_t GemmSchedule::registers(const Gemm& gemm) const {
  constexpr std::int64_t kBookkeeping = 20;
  // Fragments are loaded one instruction ahead.
  std::int64_t count = kBookkeeping + sums() + 2 * (sides[0].each + sides[1].each);
  if (algorithm != GemmAlgorithm::Fma) count += sides[0].each;
  for (const std::size_t i : {0, 1}) {
    const GemmTensor& operand = gemm.operands.at(i);
    const Staging& own = staging.at(i);
    const std::int64_t held =
        own.async ? 0 : ir::ceil_div(own.width * graph::element_bytes(operand.dtype), 4);
    count += own.vectors * (held + 2 + std::ssize(operand.bounds));
  }
  return count;
}

bool GemmSchedule::fits(const Gemm& gemm, const target::Gpu& gpu) const {
  constexpr std::int64_t kMaxUnrolled = 2048;
  constexpr std::int64_t kMaxPartialSums = std::int64_t{1} << 27;
  const bool shapes =
      algorithm == GemmAlgorithm::Fma
          ? sums() * depth <= kMaxUnrolled
          : sides[0].warp_tile() >= 16 && sides[1].warp_tile() >= 16 && depth >= unit_depth();
  const bool async = staging[0].async || staging[1].async;
  const std::int64_t budget = std::min(
      gpu.registers_per_thread, gpu.registers_per_multiprocessor / (threads() * resident_blocks));
  return shapes && (async ? stages >= 2 : stages <= 2) && threads() <= gpu.threads_per_block &&
         threads() * resident_blocks <= gpu.threads_per_multiprocessor &&
         registers(gemm) <= budget && shared_bytes() <= gpu.shared_bytes_per_block &&
         shared_bytes() * resident_blocks <= gpu.shared_bytes_per_multiprocessor &&
         blocks(gemm) <= std::numeric_limits<int>::max() &&
         (split == 1 || blocks(gemm) * threads() * sums() <= kMaxPartialSums);
}

double streaming_cycles(double bytes, const target::Gpu& gpu) {
  return kLaunchCycles + bytes / (kMemoryBytesPerCycle * to_double(gpu.multiprocessors));
}

GemmEstimate estimate(const Gemm& gemm, const GemmSchedule& schedule, const target::Gpu& gpu) {
  const auto& [rows, columns] = schedule.sides;
  const bool fma = schedule.algorithm == GemmAlgorithm::Fma;
  const double warps = to_double(schedule.threads() / kWarp);
  const double depth = to_double(schedule.depth);
  const double products = to_double(rows.tile() * columns.tile()) * depth;

  // Start with the cost of one step of one block.
  GemmEstimate cycles;
  cycles.math = products / math_rate(schedule.algorithm, gpu);
  double instructions = products / (fma ? kWarp : 128 * to_double(schedule.unit_depth()));
  double bytes = 0;
  for (const std::size_t i : {0, 1}) {
    const GemmTensor& operand = gemm.operands.at(i);
    const ThreadLayout& side = schedule.sides.at(i);
    const Staging& staging = schedule.staging.at(i);
    const double size = to_double(graph::element_bytes(staging.dtype));
    const double tile = to_double(side.tile()) * depth;
    // Lanes that read the same floats get a broadcast, which halves the cost of a vector.
    const double fragments =
        warps * depth *
        (fma ? to_double(side.each / side.group) : to_double(side.warp_tile()) * size / 512);
    cycles.shared += fragments * (fma ? std::max(to_double(side.group) / 2, 1.0) : 4);
    cycles.shared += tile * std::max(size, 4 / to_double(staging.width)) / kSharedBytesPerCycle;
    const double spread =
        std::min(sparseness(operand.inner, operand.slot), sparseness(operand.across, operand.slot));
    const double own = to_double(graph::element_bytes(operand.dtype));
    cycles.loads += tile * std::clamp(spread * 8 * own, own, 32.0) / kL2BytesPerCycle;
    const double stores =
        staging.transposed || staging.dtype != operand.dtype ? to_double(staging.width) : 1;
    instructions +=
        fragments * (schedule.algorithm == GemmAlgorithm::Tf32 ? 5 : 1) +
        warps * to_double(staging.vectors) *
            (1 + address_cost(operand, staging, schedule.depth) + (staging.async ? 0 : stores));
    bytes += own * to_double(gemm.batch * gemm.sides.at(i)) * to_double(gemm.depth) /
             (operand.bounds.empty() ? 1 : 4);
  }
  constexpr double kLoopInstructions = 16;
  cycles.issue = (instructions + warps * kLoopInstructions) / kSchedulers;

  const std::int64_t blocks_each = ir::ceil_div(schedule.blocks(gemm), gpu.multiprocessors);
  const std::int64_t resident =
      std::min({blocks_each,
                gpu.registers_per_multiprocessor / (schedule.threads() * schedule.registers(gemm)),
                gpu.shared_bytes_per_multiprocessor / schedule.shared_bytes(),
                gpu.threads_per_multiprocessor / schedule.threads()});
  cycles.resident_warps = to_double(resident) * warps;
  const double bound = std::max({cycles.math, cycles.shared, cycles.loads, cycles.issue});
  const double others = cycles.math + cycles.shared + cycles.loads + cycles.issue - bound;
  // With few warps a scheduler idles. With only one resident block, every barrier stalls all warps.
  const double stalls = std::max(kSchedulers / cycles.resident_warps, 1.0) *
                        (1 + 0.6 / cycles.resident_warps + 0.05 / to_double(resident));
  const bool async = schedule.staging[0].async && schedule.staging[1].async;
  const double ahead = to_double(resident) *
                       (async ? to_double(schedule.stages - 1) : to_double(schedule.stages) / 2);
  const double step = std::hypot((bound + 0.1 * others) * stalls, 0.7 * kLoadCycles / ahead);
  const double results = to_double(rows.tile() * columns.tile());
  const double ends = 2 * kLoadCycles / to_double(resident) + results * 4 / kL2BytesPerCycle;
  const double steps = to_double(schedule.steps(gemm));
  for (double* part : {&cycles.math, &cycles.shared, &cycles.loads, &cycles.issue}) {
    *part *= steps * to_double(blocks_each);
  }

  const double outputs = to_double(gemm.batch * gemm.sides[0]) * to_double(gemm.sides[1]);
  bytes += outputs * to_double(graph::element_bytes(gemm.result.dtype));
  const double busy = to_double(blocks_each) * (steps * step + ends);
  cycles.total = std::max(kLaunchCycles + busy, streaming_cycles(bytes, gpu)) + 0.1 * busy;
  if (schedule.split > 1)
    cycles.total += streaming_cycles(outputs * 4 * to_double(schedule.split), gpu);
  return cycles;
}

}  // namespace aoe::compiler::gpu
