// How a contraction is tiled over blocks, warps and threads, and what follows from that.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/gpu/contraction/problem.h"
#include "target/gpu.h"

namespace aoe::kernels::gpu {

/// `Mma` multiplies float16 or bfloat16 on tensor cores, and `Tf32` float32.
enum class Algorithm : std::uint8_t { Fma, Mma, Tf32 };

/// How tiles reach shared memory. `Async` leaves to registers an operand that must be transposed on
/// the way, and `AsyncAll` copies that one element at a time.
enum class Copy : std::uint8_t { Registers, Async, AsyncAll };

/// How a block's threads cover the rows or the columns of its tile. A thread's results lie in
/// groups of adjacent ones, and the lanes of a warp take turns by group.
struct Side {
  std::int64_t warps = 1;
  std::int64_t lanes = 1;
  std::int64_t each = 1;  ///< Results of one thread.
  std::int64_t group = 1;

  [[nodiscard]] std::int64_t warp_tile() const { return lanes * each; }
  [[nodiscard]] std::int64_t tile() const { return warps * warp_tile(); }
};

/// One operand's tile on its way to shared memory, and there.
struct Staging {
  bool along_depth = false;  ///< Whether adjacent threads read along the depth.
  bool transposed = false;   ///< It is read along the depth, and stored across.
  bool async = false;
  std::int64_t width = 1;                      ///< Elements in one load.
  std::int64_t vectors = 1;                    ///< Loads of one thread.
  graph::DType dtype = graph::DType::Float32;  ///< In shared memory.
  std::int64_t pitch = 0;                      ///< The padded length of a line there.
  std::int64_t elements = 0;

  /// Whether a line in shared memory runs along the depth.
  [[nodiscard]] bool depth_lines() const { return along_depth && !transposed; }
};

struct Schedule {
  Algorithm algorithm = Algorithm::Fma;
  std::array<Side, 2> sides;
  std::int64_t depth = 8;   ///< Of one step.
  std::int64_t stages = 2;  ///< The steps that shared memory holds.
  Copy copy = Copy::Registers;
  std::int64_t split = 1;  ///< The blocks that share a tile's depth.
  std::int64_t band = 1;   ///< Blocks go down this many tiles before they go across.
  std::int64_t resident_blocks = 1;
  /// Lanes swap the pairs that tensor cores leave them, to store 8 adjacent results each.
  bool regroup = false;
  std::array<Staging, 2> staging;

  /// Completes the sides' groups and the staging.
  void derive(const Problem& problem);

  [[nodiscard]] std::int64_t threads() const { return sides[0].warps * sides[1].warps * kWarp; }
  [[nodiscard]] std::int64_t sums() const { return sides[0].each * sides[1].each; }
  /// The depth of one instruction.
  [[nodiscard]] std::int64_t unit_depth() const;
  [[nodiscard]] std::int64_t tiles(const Problem& problem, std::size_t side) const {
    return ir::ceil_div(problem.sides.at(side), sides.at(side).tile());
  }
  [[nodiscard]] std::int64_t blocks(const Problem& problem) const {
    return problem.batch * tiles(problem, 0) * tiles(problem, 1) * split;
  }
  /// Of one block.
  [[nodiscard]] std::int64_t steps(const Problem& problem) const {
    return ir::ceil_div(problem.depth, depth * split);
  }
  [[nodiscard]] std::int64_t shared_bytes() const;
  /// A guess at what one thread needs.
  [[nodiscard]] std::int64_t registers(const Problem& problem) const;
  /// Whether it is within the limits of the device and of its instructions.
  [[nodiscard]] bool fits(const Problem& problem, const target::Gpu& gpu) const;
};

/// The cycles of one multiprocessor, in all and by what may bound them.
struct Estimate {
  double total = 0;
  double math = 0;
  double shared = 0;
  double loads = 0;
  double issue = 0;
  double resident_warps = 0;
};
Estimate estimate(const Problem& problem, const Schedule& schedule, const target::Gpu& gpu);
/// Of a stage of its own that reads and writes that much in all.
double streaming_cycles(double bytes, const target::Gpu& gpu);

}  // namespace aoe::kernels::gpu
