// Chooses a subgraph's tiling from the bank.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "bank/snapshot.h"
#include "compiler/kernels.h"
#include "graph/key.h"
#include "support/environment.h"

namespace aoe::plan {

/// Its name in a verdict.
inline constexpr const char* kFramework = "pytorch";

/// A device's kernels do not depend on the host's threads, so all its keys are for one.
kernels::Target target_for(const target::Chip& chip, int threads,
                           const support::Environment& environment);

/// The lanes of the bank that `target` may use.
bank::Lanes allowed_lanes(const kernels::Target& target);
/// Those of them that serve this key. A bank may hold matmul records in the Winograd lane, for
/// Strassen's algorithm. That mixes the samples of a batch, so they and their races are not used.
bank::Lanes allowed_lanes(const kernels::Target& target, const support::Key& key);
/// The lane in which a tiling is stored.
std::string lane_of(const search::Space& space, const search::Tiling& tiling);

enum class Source : std::uint8_t { Exact, Variant, Nearest, Default };

/// "exact", "variant", "nearest" or "default".
std::string_view name_of(Source source);

struct Selection {
  search::Tiling tiling;
  Source source = Source::Default;
  /// The record that the tiling is from, unless it is the default.
  std::optional<bank::Record> record;
  /// Why there was no exact record to use. Empty if there was.
  std::string miss;
};

/// Exact record → same operator, other variant → nearest shape, refitted → default. A record that
/// no longer fits the space is passed over, and of another subgraph's only so much is carried
/// as looks no slower than the default. The subgraph must be supported.
Selection select_tiling(const bank::Snapshot& snapshot, const graph::Subgraph& subgraph,
                        const kernels::Target& target);

/// The exact record that won its race against PyTorch, or in `miss` why there is none.
Selection select_winner(const bank::Snapshot& snapshot, const graph::Subgraph& subgraph,
                        const kernels::Target& target);

}  // namespace aoe::plan
