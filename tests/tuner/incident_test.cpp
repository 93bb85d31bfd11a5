#include "tuner/incident.h"

#include <string>

#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::tuner {

TEST_CASE("only the newest failed candidates are kept") {
  const TempFolder temp;
  Incident incident{.tiling = "unroll=2", .failure = "crash"};
  incident.subgraph.output(
      incident.subgraph.add(graph::Opcode::Tanh, {incident.subgraph.input(graph::contiguous({9}))}),
      {1});
  for (std::size_t n = 0; n < kMostIncidents + 5; ++n) {
    incident.source = std::to_string(n);
    keep_incident(temp.path(), incident);
  }
  const auto kept = list_incidents(temp.path());
  REQUIRE(kept.size() == kMostIncidents);
  CHECK(read_incident(kept.front()).source == incident.source);
  CHECK(read_incident(kept.back()).source == "5");
  CHECK(keep_incident("/dev/null/failed", incident).empty());
}

}  // namespace aoe::tuner
