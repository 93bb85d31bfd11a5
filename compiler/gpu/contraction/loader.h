// Brings one operand's tiles from global to shared memory, a step of the depth at a time.
#pragma once

#include <functional>
#include <vector>

#include "compiler/gpu/contraction/schedule.h"

namespace aoe::kernels::gpu {

class Loader {
 public:
  /// `first` is where the block's tile starts along the operand's side.
  Loader(Code& code, const Problem& problem, const Schedule& schedule, std::size_t side,
         Array source, const Expr& batch, Expr first, Expr thread);

  /// Starts to load the tile at that depth: into registers, or straight into the stage.
  void begin(const Expr& depth, const Expr& stage) const;
  /// Stores what `begin` left in registers.
  void finish(const Expr& stage) const;
  [[nodiscard]] Array tile(const Expr& stage) const { return tiles_ + stage * staging_.elements; }

  /// The depth from which on all of this block's tiles are out of bounds, as far as that is plain.
  [[nodiscard]] Expr live_depth() const;

 private:
  using Visit = std::function<void(const Expr& index, const Expr& across, const Expr& deep)>;
  /// Visits each vector of the tile that this thread moves.
  void each_vector(const Visit& visit) const;
  [[nodiscard]] Array place(const Expr& stage, const Expr& across, const Expr& deep) const;

  Code& code_;
  const Problem& problem_;
  const Schedule& schedule_;
  const View& operand_;
  const Staging& staging_;
  std::int64_t extent_;
  std::int64_t tile_;
  Array source_;
  Expr first_;
  Expr thread_;
  Array tiles_;
  Array held_;
  std::vector<Expr> origin_;  ///< The slots at the start of the block's batch.
};

}  // namespace aoe::kernels::gpu
