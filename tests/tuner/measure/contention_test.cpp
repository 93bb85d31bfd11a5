#include "tuner/measure/contention.h"

#include "tests/catch.h"

namespace aoe::tuner {
namespace {

TEST_CASE("the noise of many cores is not contention, but one thread without a core is") {
  ThreadWaits before;
  ThreadWaits after;
  for (int thread = 0; thread < 96; ++thread) {
    before[std::to_string(thread)] = thread;
    after[std::to_string(thread)] = thread + 1.0 / 256;
  }
  CHECK(longest_waits_s(before, after) == 2.0 / 256);
  after["new"] = 0.5;
  CHECK(longest_waits_s(before, after) == 0.5 + 1.0 / 256);
}

}  // namespace
}  // namespace aoe::tuner
