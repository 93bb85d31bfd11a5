#include "tuner/problems/failed_candidate.h"

#include <string>

#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::tuner {

TEST_CASE("only the newest failed candidates are kept") {
  const TempFolder temp;
  FailedCandidate failed{.tiling = "unroll=2", .failure = "crash"};
  failed.subgraph.output(
      failed.subgraph.add(graph::Opcode::Tanh, {failed.subgraph.input(graph::contiguous({9}))}),
      {1});
  for (std::size_t n = 0; n < kMostFailedCandidates + 5; ++n) {
    failed.source = std::to_string(n);
    save_failed_candidate(temp.path(), failed);
  }
  const auto kept = list_failed_candidates(temp.path());
  REQUIRE(kept.size() == kMostFailedCandidates);
  CHECK(read_failed_candidate(kept.front()).source == failed.source);
  CHECK(read_failed_candidate(kept.back()).source == "5");
  CHECK(save_failed_candidate("/dev/null/failed", failed).empty());
}

}  // namespace aoe::tuner
