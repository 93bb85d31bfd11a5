// The kernels that one subgraph's search has proposed, and what became of them.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/kernels.h"
#include "search/strategy.h"

namespace aoe::tuner {

/// One distinct source.
struct Candidate {
  std::vector<search::Tiling> tilings;  ///< All that generate it. The first is its name.
  std::string accuracy_class;
  std::string source;             ///< Until it is compiled.
  std::filesystem::path library;  ///< While it may still win.
  std::string compiler_output;
  double tolerance = 0;  ///< Its source's.
  std::optional<search::Outcome> outcome;
  std::vector<double> readings;  ///< Its times at different moments. `outcome` has their median.
  bool refereed = false;         ///< It has been in a final.

  [[nodiscard]] const search::Tiling& tiling() const { return tilings.front(); }
  [[nodiscard]] bool ok() const { return outcome && outcome->ok(); }
  [[nodiscard]] double seconds() const { return outcome.value().seconds; }
};

/// Stands between a strategy and the bench, so that no source is measured twice. Candidates keep
/// their addresses.
class Candidates {
 public:
  Candidates(const graph::Subgraph& subgraph, kernels::Target target, const search::Space& space,
             std::unique_ptr<search::Strategy> strategy);

  /// The tiling's candidate. A new one waits to be measured.
  Candidate& enter(const search::Tiling& tiling);
  /// Asks the strategy until `count` are waiting. False if it has nothing new to offer.
  bool fill(std::size_t count);
  /// In order of entry.
  [[nodiscard]] const std::vector<Candidate*>& waiting() const { return waiting_; }
  /// In place of any earlier outcome.
  void record(Candidate& candidate, const search::Outcome& outcome);
  /// Beside its earlier times.
  void add_reading(Candidate& candidate, double seconds);

  /// Those that passed their trial, fastest first.
  [[nodiscard]] std::vector<Candidate*> ranking();

 private:
  void tell(const Candidate& candidate);

  const graph::Subgraph* subgraph_;
  kernels::Target target_;
  const search::Space* space_;
  std::unique_ptr<search::Strategy> strategy_;
  std::map<std::string, Candidate> by_digest_;
  std::vector<Candidate*> waiting_;
};

}  // namespace aoe::tuner
