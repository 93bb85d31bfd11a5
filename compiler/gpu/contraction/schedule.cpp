#include "compiler/gpu/contraction/schedule.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace aoe::kernels::gpu {
namespace {

// Rates for one multiprocessor, from the published figures of the A100 and H100. They only rank
// tilings, and were not fitted to measurements.
constexpr double kSharedBytesPerCycle = 128;
constexpr double kL2BytesPerCycle = 32;
constexpr double kMemoryBytesPerCycle = 14;
constexpr double kSchedulers = 4;
constexpr double kLoadCycles = 700;
constexpr double kLaunchCycles = 4000;

double real(std::int64_t value) { return static_cast<double>(value); }

/// Multiply-adds in a cycle.
double math_rate(Algorithm algorithm, const target::Gpu& gpu) {
  const int capability = gpu.compute_capability;
  if (algorithm == Algorithm::Fma) return capability > 0 && capability <= 80 ? 64 : 128;
  const double halves =
      capability == 80 || capability / 10 == 9 || capability / 10 == 10 ? 1024 : 256;
  return algorithm == Algorithm::Mma ? halves : halves / 2;
}

/// Small where adjacent indices share sectors of memory.
double scatter(const Axes& axes, Slot slot) {
  const Axis& last = axes.back();
  if (last.extent == 1) return std::numeric_limits<double>::infinity();
  return real(std::abs(last.strides[slot])) / real(std::min(last.extent, kWarp));
}

Staging stage_operand(const View& operand, const Schedule& schedule, std::int64_t tile) {
  const std::int64_t bytes = graph::element_bytes(operand.dtype);
  const std::int64_t most = kVectorBytes / bytes;
  const std::int64_t deep = operand.vector_width(operand.inner, operand.slot, most);
  const std::int64_t wide = operand.vector_width(operand.across, operand.slot, most);
  const bool fma = schedule.algorithm == Algorithm::Fma;
  Staging staging;
  staging.along_depth =
      deep != wide ? deep > wide
                   : scatter(operand.inner, operand.slot) < scatter(operand.across, operand.slot);
  staging.transposed = fma && staging.along_depth;
  staging.dtype = fma ? graph::DType::Float32 : operand.dtype;
  staging.width = staging.along_depth ? std::min(deep, schedule.depth) : std::min(wide, tile);
  if (schedule.copy != Copy::Registers && staging.dtype == operand.dtype) {
    if (staging.transposed && schedule.copy == Copy::AsyncAll) staging.width = 1;
    staging.async = staging.width * bytes >= 4 && (!staging.transposed || staging.width == 1);
  }
  staging.vectors = ir::ceil_div(tile * schedule.depth / staging.width, schedule.threads());

  // 16 bytes more put the 8 lines that `ldmatrix` reads, or that a transposing warp writes, in
  // different banks. TF32 fragments that are read across take 8 floats from each of 4 lines.
  std::int64_t padding = kVectorBytes / graph::element_bytes(staging.dtype);
  if (fma && !staging.transposed) padding = 0;
  if (schedule.algorithm == Algorithm::Tf32 && !staging.along_depth) padding = 8;
  staging.pitch = (staging.depth_lines() ? schedule.depth : tile) + padding;
  staging.elements = staging.pitch * (staging.depth_lines() ? tile : schedule.depth);
  return staging;
}

/// The instructions that find one load's address and check its bounds.
double address_cost(const View& operand, const Staging& staging, std::int64_t depth) {
  const bool divides = operand.inner.size() > 1 && operand.inner.back().extent % depth != 0;
  return 2 + 2 * real(std::ssize(operand.bounds)) + (divides && !staging.along_depth ? 10 : 0);
}

}  // namespace

void Schedule::derive(const Problem& problem) {
  for (const std::size_t i : {0, 1}) {
    Side& side = sides.at(i);
    side.group =
        algorithm == Algorithm::Fma ? std::min<std::int64_t>(side.each, 4) : 1 + (i == 1 ? 1 : 0);
    staging.at(i) = stage_operand(problem.operands.at(i), *this, side.tile());
  }
}

std::int64_t Schedule::unit_depth() const {
  if (algorithm == Algorithm::Fma) return 1;
  return algorithm == Algorithm::Mma ? 16 : 8;
}

std::int64_t Schedule::shared_bytes() const {
  std::int64_t bytes = 0;
  for (const Staging& each : staging) {
    bytes += ir::round_up(stages * each.elements * graph::element_bytes(each.dtype), kVectorBytes);
  }
  return bytes;
}

std::int64_t Schedule::registers(const Problem& problem) const {
  constexpr std::int64_t kBookkeeping = 20;
  // Fragments are loaded one instruction ahead.
  std::int64_t count = kBookkeeping + sums() + 2 * (sides[0].each + sides[1].each);
  if (algorithm != Algorithm::Fma) count += sides[0].each;
  for (const std::size_t i : {0, 1}) {
    const View& operand = problem.operands.at(i);
    const Staging& own = staging.at(i);
    const std::int64_t held =
        own.async ? 0 : ir::ceil_div(own.width * graph::element_bytes(operand.dtype), 4);
    count += own.vectors * (held + 2 + std::ssize(operand.bounds));
  }
  return count;
}

bool Schedule::fits(const Problem& problem, const target::Gpu& gpu) const {
  constexpr std::int64_t kMostUnrolled = 2048;
  constexpr std::int64_t kMostPartialSums = std::int64_t{1} << 27;
  const bool shapes =
      algorithm == Algorithm::Fma
          ? sums() * depth <= kMostUnrolled
          : sides[0].warp_tile() >= 16 && sides[1].warp_tile() >= 16 && depth >= unit_depth();
  const bool async = staging[0].async || staging[1].async;
  const std::int64_t budget = std::min(
      gpu.registers_per_thread, gpu.registers_per_multiprocessor / (threads() * resident_blocks));
  return shapes && (async ? stages >= 2 : stages <= 2) && threads() <= gpu.threads_per_block &&
         threads() * resident_blocks <= gpu.threads_per_multiprocessor &&
         registers(problem) <= budget && shared_bytes() <= gpu.shared_bytes_per_block &&
         shared_bytes() * resident_blocks <= gpu.shared_bytes_per_multiprocessor &&
         blocks(problem) <= std::numeric_limits<int>::max() &&
         (split == 1 || blocks(problem) * threads() * sums() <= kMostPartialSums);
}

double streaming_cycles(double bytes, const target::Gpu& gpu) {
  return kLaunchCycles + bytes / (kMemoryBytesPerCycle * real(gpu.multiprocessors));
}

Estimate estimate(const Problem& problem, const Schedule& schedule, const target::Gpu& gpu) {
  const auto& [rows, columns] = schedule.sides;
  const bool fma = schedule.algorithm == Algorithm::Fma;
  const double warps = real(schedule.threads() / kWarp);
  const double depth = real(schedule.depth);
  const double products = real(rows.tile() * columns.tile()) * depth;

  // First for one step of one block.
  Estimate cycles;
  cycles.math = products / math_rate(schedule.algorithm, gpu);
  double instructions = products / (fma ? kWarp : 128 * real(schedule.unit_depth()));
  double bytes = 0;
  for (const std::size_t i : {0, 1}) {
    const View& operand = problem.operands.at(i);
    const Side& side = schedule.sides.at(i);
    const Staging& staging = schedule.staging.at(i);
    const double size = real(graph::element_bytes(staging.dtype));
    const double tile = real(side.tile()) * depth;
    // Lanes that read the same floats are served together, which halves the cost of a vector.
    const double fragments =
        warps * depth * (fma ? real(side.each / side.group) : real(side.warp_tile()) * size / 512);
    cycles.shared += fragments * (fma ? std::max(real(side.group) / 2, 1.0) : 4);
    cycles.shared += tile * std::max(size, 4 / real(staging.width)) / kSharedBytesPerCycle;
    const double spread =
        std::min(scatter(operand.inner, operand.slot), scatter(operand.across, operand.slot));
    const double own = real(graph::element_bytes(operand.dtype));
    cycles.loads += tile * std::clamp(spread * 8 * own, own, 32.0) / kL2BytesPerCycle;
    const double stores =
        staging.transposed || staging.dtype != operand.dtype ? real(staging.width) : 1;
    instructions +=
        fragments * (schedule.algorithm == Algorithm::Tf32 ? 5 : 1) +
        warps * real(staging.vectors) *
            (1 + address_cost(operand, staging, schedule.depth) + (staging.async ? 0 : stores));
    bytes += own * real(problem.batch * problem.sides.at(i)) * real(problem.depth) /
             (operand.bounds.empty() ? 1 : 4);
  }
  constexpr double kLoopInstructions = 16;
  cycles.issue = (instructions + warps * kLoopInstructions) / kSchedulers;

  const std::int64_t dealt = ir::ceil_div(schedule.blocks(problem), gpu.multiprocessors);
  const std::int64_t resident = std::min(
      {dealt, gpu.registers_per_multiprocessor / (schedule.threads() * schedule.registers(problem)),
       gpu.shared_bytes_per_multiprocessor / schedule.shared_bytes(),
       gpu.threads_per_multiprocessor / schedule.threads()});
  cycles.resident_warps = real(resident) * warps;
  const double bound = std::max({cycles.math, cycles.shared, cycles.loads, cycles.issue});
  const double others = cycles.math + cycles.shared + cycles.loads + cycles.issue - bound;
  // With few warps a scheduler idles, and with one block every barrier stalls them all.
  const double stalls = std::max(kSchedulers / cycles.resident_warps, 1.0) *
                        (1 + 0.6 / cycles.resident_warps + 0.05 / real(resident));
  const bool async = schedule.staging[0].async && schedule.staging[1].async;
  const double ahead =
      real(resident) * (async ? real(schedule.stages - 1) : real(schedule.stages) / 2);
  const double step = std::hypot((bound + 0.1 * others) * stalls, 0.7 * kLoadCycles / ahead);
  const double results = real(rows.tile() * columns.tile());
  const double ends = 2 * kLoadCycles / real(resident) + results * 4 / kL2BytesPerCycle;
  const double steps = real(schedule.steps(problem));
  for (double* part : {&cycles.math, &cycles.shared, &cycles.loads, &cycles.issue}) {
    *part *= steps * real(dealt);
  }

  const double outputs = real(problem.batch * problem.sides[0]) * real(problem.sides[1]);
  bytes += outputs * real(graph::element_bytes(problem.result.dtype));
  const double busy = real(dealt) * (steps * step + ends);
  cycles.total = std::max(kLaunchCycles + busy, streaming_cycles(bytes, gpu)) + 0.1 * busy;
  if (schedule.split > 1) cycles.total += streaming_cycles(outputs * 4 * real(schedule.split), gpu);
  return cycles;
}

}  // namespace aoe::kernels::gpu
