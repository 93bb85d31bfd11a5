// Chooses a subgraph's tiling from the bank.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "bank/snapshot.h"
#include "compiler/generator.h"
#include "graph/key.h"
#include "support/environment.h"

namespace aoe::plan {

/// The name under which race verdicts record PyTorch.
inline constexpr const char* kFramework = "pytorch";

/// A device's kernels do not depend on the host's threads, so its target always has one thread.
compiler::Target target_for(const target::Chip& chip, int threads,
                            const support::Environment& environment);

/// The accuracy classes of the bank that `target` may use.
bank::AccuracyClasses allowed_accuracy_classes(const compiler::Target& target);
/// The accuracy classes that may serve this key. A bank may hold matmul records for Strassen's
/// algorithm in the Winograd class. Strassen mixes the samples of a batch, so those records and
/// their races are ignored.
bank::AccuracyClasses allowed_accuracy_classes(const compiler::Target& target,
                                               const support::Key& key);
/// The name under which the bank stores an accuracy class.
std::string name_of(compiler::AccuracyClass accuracy);

enum class TilingOrigin : std::uint8_t { Exact, Variant, Nearest, Default };

/// "exact", "variant", "nearest" or "default".
std::string_view name_of(TilingOrigin origin);

struct Selection {
  search::Tiling tiling;
  TilingOrigin origin = TilingOrigin::Default;
  /// The record that the tiling is from, unless it is the default.
  std::optional<bank::Record> record;
  /// Why there was no exact record to use. Empty if there was.
  std::string miss;
};

/// Tries in order: the exact record, the same operator in another variant, the nearest shape, and
/// the default. A record that no longer fits the space is skipped. From another subgraph's record,
/// only the knobs that are estimated to be no slower than the default are taken.
Selection select_tiling(const bank::Snapshot& snapshot, const compiler::KernelGenerator& generator);

/// The exact record that won its race against PyTorch. If there is none, `miss` says why.
Selection select_winner(const bank::Snapshot& snapshot, const graph::Subgraph& subgraph,
                        const compiler::Target& target);

}  // namespace aoe::plan
