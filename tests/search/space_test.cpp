#include "search/space.h"

#include "search/moves.h"
#include "tests/catch.h"
#include "tests/search/objectives.h"

using namespace aoe::search;

namespace {

Space example() {
  Space space;
  space.knobs = {{"algorithm", {0, 2}, {"direct", "winograd", "gather"}},
                 {"rows", {1, 2, 4, 8, 16}},
                 {"columns", {1, 2, 4}}};
  space.starts = {{0, 2, 2}};
  space.valid = [](const Tiling& t) { return t[1] * t[2] <= 16; };
  space.canonical = [](Tiling t) {
    if (t[0] == 2) t[2] = 1;
    return t;
  };
  return space;
}

}  // namespace

TEST_CASE("a space contains only its knobs' values within its constraints") {
  const Space space = example();
  CHECK(space.contains({0, 4, 4}));
  CHECK_FALSE(space.contains({0, 8, 4}));
  CHECK_FALSE(space.contains({0, 3, 1}));
  CHECK_FALSE(space.contains({0, 4}));
  CHECK(space.normalize({2, 8, 4}) == Tiling{2, 8, 1});
}

TEST_CASE("a tiling's text survives new and dropped knobs") {
  const Space space = example();
  CHECK(format_tiling(space, {2, 8, 1}) == "algorithm=gather rows=8 columns=1");
  CHECK(parse_tiling(space, "rows=4 retired=7") == Tiling{0, 4, 2});
  CHECK(parse_tiling(space, "algorithm=gather") == Tiling{2, 2, 1});
  for (const char* text : {"rows=3", "rows=4x", "rows=", "rows", "rows=16", "algorithm=winograd",
                           "algorithm=0", "rows=99999999999999999999"}) {
    INFO(text);
    CHECK_FALSE(parse_tiling(space, text));
  }
}

TEST_CASE("refitting keeps what it can") {
  const Space space = example();
  CHECK(refit_tiling(space, "rows=7 columns=1") == Tiling{0, 8, 1});
  CHECK(refit_tiling(space, "algorithm=winograd rows=4") == Tiling{0, 4, 2});
  CHECK(refit_tiling(space, "rows=8 columns=4") == Tiling{0, 8, 2});
  CHECK(refit_tiling(space, "=?? rows=many") == space.default_tiling());
}

TEST_CASE("text round-trips, and refitting and repair always end in the space") {
  const Space space = kernel_like_objective(0).space;
  Random random{1};
  int repaired = 0;
  for (Tiling tiling : draw_many(space, 300, random)) {
    REQUIRE(parse_tiling(space, format_tiling(space, tiling)) == tiling);
    REQUIRE(refit_tiling(space, format_tiling(space, tiling)) == tiling);

    tiling[2] = 6;
    const Tiling fitted = refit_tiling(space, format_tiling(space, tiling));
    REQUIRE(space.normalize(fitted) == fitted);
    if (const auto valid = repair(space, tiling, 2, random)) {
      REQUIRE(space.contains(*valid));
      REQUIRE(valid->at(2) == 6);
      repaired += space.contains(tiling) ? 0 : 1;
    }
  }
  CHECK(repaired > 0);
}

TEST_CASE("the generator gives SplitMix64's published sequence") {
  Random random{1234567};
  CHECK(random.bits() == 6457827717110365317U);
  CHECK(random.bits() == 3203168211198807973U);
}
