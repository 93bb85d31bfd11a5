#include "tuner/budget.h"

#include "tests/catch.h"

namespace aoe::tuner {

TEST_CASE("trials go where the step has most to gain") {
  const SearchProgress base{.calls = 1, .best_s = 10, .roofline_s = 5, .heavy = true};
  const auto with = [&](auto change) {
    SearchProgress progress = base;
    change(progress);
    return priority(progress) / priority(base);
  };
  CHECK(with([](SearchProgress& s) { s.calls = 3; }) == Approx(3));
  CHECK(with([](SearchProgress& s) { s.roofline_s = 9; }) < 0.3);
  CHECK(with([](SearchProgress& s) { s.roofline_s = 1; }) < 1.2);
  CHECK(with([](SearchProgress& s) { s.trials_since_gain = 20; }) < 0.5);
  CHECK(with([](SearchProgress& s) { s.trial_cost_s *= 2; }) == Approx(0.5));
  CHECK(with([](SearchProgress& s) { s.framework_s = 20; }) == Approx(1));
  CHECK(with([](SearchProgress& s) { s.framework_s = 6; }) < 0.2);
  CHECK(with([](SearchProgress& s) { s.likely_speedup = 4; }) > 5);
  CHECK(with([](SearchProgress& s) { s.likely_speedup = 0.5; }) < 0.5);
}

TEST_CASE("a search stops at its roofline, on a stall, or at its count of trials") {
  SearchProgress progress{.calls = 1, .best_s = 10, .roofline_s = 5, .heavy = true, .trials = 200};
  CHECK_FALSE(reason_to_stop(progress, 10, {}));
  CHECK(reason_to_stop(progress, 10, 200) == Stop::MaxTrials);
  progress.trials_since_gain = 30;
  CHECK_FALSE(reason_to_stop(progress, 10, {}));
  CHECK(reason_to_stop(progress, 1e6, {}) == Stop::Stalled);
  CHECK_FALSE(reason_to_stop(progress, 1e6, 300));
  progress.roofline_s = 9.9;
  CHECK(reason_to_stop(progress, 200, {}) == Stop::Roofline);
  CHECK(reason_to_stop(progress, 200, 300) == Stop::Roofline);
  CHECK_FALSE(reason_to_stop(progress, 10, {}));
  progress.trials_since_gain = 64;
  CHECK(reason_to_stop(progress, 10, {}) == Stop::Roofline);
  progress.trials_since_gain = 0;
  progress.roofline_s = 500;
  CHECK_FALSE(reason_to_stop(progress, 200, {}));
}

}  // namespace aoe::tuner
