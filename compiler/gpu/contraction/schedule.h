// How a contraction is tiled over blocks, warps and threads, and what follows from that.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/gpu/contraction/gemm.h"
#include "target/gpu.h"

namespace aoe::compiler::gpu {

/// `Mma` multiplies float16 or bfloat16 on tensor cores, and `Tf32` float32.
enum class GemmAlgorithm : std::uint8_t { Fma, Mma, Tf32 };

/// How tiles are copied to shared memory. With `Async`, an operand that must be transposed still
/// goes through registers. With `AsyncAll`, it is copied asynchronously one element at a time.
enum class Copy : std::uint8_t { Registers, Async, AsyncAll };

/// How a block's threads cover the rows or the columns of its tile. A thread's results form groups
/// of adjacent ones, and consecutive groups belong to consecutive lanes.
struct ThreadLayout {
  std::int64_t warps = 1;
  std::int64_t lanes = 1;
  std::int64_t each = 1;  ///< The results of one thread.
  std::int64_t group = 1;

  [[nodiscard]] std::int64_t warp_tile() const { return lanes * each; }
  [[nodiscard]] std::int64_t tile() const { return warps * warp_tile(); }
};

/// How one operand's tile is loaded, and how it is laid out in shared memory.
struct Staging {
  bool along_depth = false;  ///< Whether adjacent threads read along the depth.
  bool transposed = false;   ///< Whether it is read along the depth and stored across it.
  bool async = false;
  std::int64_t width = 1;                      ///< The elements in one load.
  std::int64_t vectors = 1;                    ///< The loads of one thread.
  graph::DType dtype = graph::DType::Float32;  ///< Its dtype in shared memory.
  std::int64_t pitch = 0;                      ///< The padded length of a line there.
  std::int64_t elements = 0;

  /// Whether a line in shared memory runs along the depth.
  [[nodiscard]] bool depth_lines() const { return along_depth && !transposed; }
};

struct GemmSchedule {
  GemmAlgorithm algorithm = GemmAlgorithm::Fma;
  std::array<ThreadLayout, 2> sides;
  std::int64_t depth = 8;   ///< The depth of one step.
  std::int64_t stages = 2;  ///< The pipeline's length: the steps in shared memory.
  Copy copy = Copy::Registers;
  std::int64_t split = 1;  ///< The blocks that share a tile's depth (split-K).
  std::int64_t band = 1;   ///< Blocks go down this many tiles before they go across.
  std::int64_t resident_blocks = 1;
  /// Whether lanes exchange the pairs of results that tensor cores give them, so that each can
  /// store 8 adjacent ones.
  bool regroup = false;
  std::array<Staging, 2> staging;

  /// Computes the groups in `sides`, and `staging`, from the other fields.
  void derive(const Gemm& gemm);

  [[nodiscard]] std::int64_t threads() const { return sides[0].warps * sides[1].warps * kWarp; }
  [[nodiscard]] std::int64_t sums() const { return sides[0].each * sides[1].each; }
  /// The depth of one instruction.
  [[nodiscard]] std::int64_t unit_depth() const;
  [[nodiscard]] std::int64_t tiles(const Gemm& gemm, std::size_t side) const {
    return ir::ceil_div(gemm.sides.at(side), sides.at(side).tile());
  }
  [[nodiscard]] std::int64_t blocks(const Gemm& gemm) const {
    return gemm.batch * tiles(gemm, 0) * tiles(gemm, 1) * split;
  }
  /// The steps of one block.
  [[nodiscard]] std::int64_t steps(const Gemm& gemm) const {
    return ir::ceil_div(gemm.depth, depth * split);
  }
  [[nodiscard]] std::int64_t shared_bytes() const;
  /// An estimate of the registers that one thread needs.
  [[nodiscard]] std::int64_t registers(const Gemm& gemm) const;
  /// Whether it is within the limits of the device and of its instructions.
  [[nodiscard]] bool fits(const Gemm& gemm, const target::Gpu& gpu) const;
};

/// The estimated cycles of one multiprocessor: in total, and for each resource that may limit it.
struct GemmEstimate {
  double total = 0;
  double math = 0;
  double shared = 0;
  double loads = 0;
  double issue = 0;
  double resident_warps = 0;
};
GemmEstimate estimate(const Gemm& gemm, const GemmSchedule& schedule, const target::Gpu& gpu);
/// The cycles of a separate stage that reads and writes that many bytes in total.
double streaming_cycles(double bytes, const target::Gpu& gpu);

}  // namespace aoe::compiler::gpu
