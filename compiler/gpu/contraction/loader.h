// Copies one operand's tiles from global to shared memory, one step of the depth at a time.
#pragma once

#include <functional>
#include <vector>

#include "compiler/gpu/contraction/schedule.h"

namespace aoe::compiler::gpu {

class Loader {
 public:
  /// `first` is where the block's tile starts along the operand's side.
  Loader(DeviceBuilder& code, const Gemm& gemm, const GemmSchedule& schedule, std::size_t side,
         Array source, const Expr& batch, Expr first, Expr thread);

  /// Starts loading the tile at that depth, into registers or directly into the pipeline's `stage`.
  void begin(const Expr& depth, const Expr& stage) const;
  /// Stores to shared memory what `begin` loaded into registers.
  void finish(const Expr& stage) const;
  [[nodiscard]] Array tile(const Expr& stage) const { return tiles_ + stage * staging_.elements; }

  /// A depth beyond which all of this block's tiles are out of bounds. It may be too high.
  [[nodiscard]] Expr live_depth() const;

 private:
  using Visit = std::function<void(const Expr& index, const Expr& across, const Expr& deep)>;
  /// Visits each vector of the tile that this thread moves.
  void each_vector(const Visit& visit) const;
  [[nodiscard]] Array place(const Expr& stage, const Expr& across, const Expr& deep) const;

  DeviceBuilder& code_;
  const Gemm& gemm_;
  const GemmSchedule& schedule_;
  const GemmTensor& operand_;
  const Staging& staging_;
  std::int64_t extent_;
  std::int64_t tile_;
  Array source_;
  Expr first_;
  Expr thread_;
  Array tiles_;
  Array held_;
  std::vector<Expr> origin_;  ///< The slots' values at the start of the block's batch.
};

}  // namespace aoe::compiler::gpu
