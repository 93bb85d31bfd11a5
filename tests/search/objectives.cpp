#include "tests/search/objectives.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>

#include "search/random.h"

using aoe::search::Failure;
using aoe::search::Outcome;
using aoe::search::Random;
using aoe::search::Space;
using aoe::search::Strategy;
using aoe::search::Tiling;

namespace {

enum : std::uint8_t {
  Algorithm,
  Rows,
  Vectors,
  BlockM,
  BlockN,
  BlockK,
  Order,
  Pack,
  Unroll,
  Prefetch,
  Split,
  Tile,
};

Space kernel_like_space() {
  Space space;
  space.knobs = {{"algorithm", {0, 1, 2}, {"direct", "gather", "transform"}},
                 {"rows", {1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14}},
                 {"vectors", {1, 2, 3, 4, 6}},
                 {"block_m", {1, 2, 3, 4, 6, 8, 12, 16, 32}},
                 {"block_n", {1, 2, 3, 4, 6, 8, 12, 16, 32}},
                 {"block_k", {16, 32, 64, 96, 128, 192, 256, 512}},
                 {"order", {0, 1, 2, 3, 4, 5}, {"mnk", "mkn", "nmk", "nkm", "kmn", "knm"}},
                 {"pack", {0, 1}, {"no", "yes"}},
                 {"unroll", {1, 2, 4, 8}},
                 {"prefetch", {0, 2, 4, 8, 16}},
                 {"split", {1, 2, 4, 8, 16}},
                 {"tile", {2, 4, 6}}};
  space.starts = {{0, 6, 2, 8, 4, 128, 0, 1, 2, 0, 4, 2}, {2, 4, 3, 8, 4, 128, 0, 1, 2, 0, 4, 4}};
  space.valid = [](const Tiling& t) { return t[Rows] * t[Vectors] <= 30; };
  space.canonical = [](Tiling t) {
    if (t[Algorithm] != 2) t[Tile] = 2;
    if (t[Algorithm] == 2) t[Pack] = 1;
    return t;
  };
  space.features = [](const Tiling& t) {
    return std::vector<double>{static_cast<double>(t[Rows] * t[Vectors]),
                               static_cast<double>(t[BlockK] * t[Vectors] * 64),
                               static_cast<double>(t[BlockM] * t[Rows] * t[BlockK] * 4)};
  };
  return space;
}

}  // namespace

Objective kernel_like_objective(std::uint64_t shape) {
  Random random{shape};
  std::array<double, 24> luck{};
  for (double& value : luck) value = random.unit();
  const auto measure = [luck](const Tiling& tiling) {
    const std::vector<double> t(tiling.begin(), tiling.end());
    if (t[Unroll] * t[Rows] * t[Vectors] > 160) return Outcome::failed(Failure::Crash);
    // A factor that grows as `value` moves, in octaves, from a best that lies in [low, low + 3).
    const auto away = [&](double value, double low, std::size_t i, double cost) {
      return 1 + cost * std::pow(std::abs(std::log2(value) - low - 3 * luck.at(i)), 1.5);
    };
    const auto padding = [](double size, double step) {
      return std::ceil(size / step) * step / size;
    };
    const double registers = t[Rows] * t[Vectors];
    double time = 1 + 0.6 * (t[Rows] + 2 * t[Vectors]) / registers;
    time *= registers + t[Vectors] > 30 ? 1.6 : 1;
    time *= padding(std::floor(14 + 50 * luck[0]), t[Rows]);
    time *= padding(std::floor(4 + 12 * luck[1]), t[Vectors]);
    time *= away(t[BlockK] * t[Vectors], 7, 2, 0.06);
    time *= away(t[BlockM] * t[Rows] * t[BlockK], 11, 3, 0.04);
    time *= away(t[BlockN] * t[Vectors], 2, 4, t[Pack] == 1 ? 0.03 : 0.1);
    time *= away(t[Unroll], 0, 5, 0.02) * away(1 + t[Prefetch], 0, 6, 0.01);
    time *= away(t[Split] * t[BlockM], 3, 7, 0.05);
    time *= 1 + 0.3 * luck.at(8 + tiling[Order]);
    time *= 1 + 0.15 * luck.at(14 + tiling[Pack]);
    time *= 1 + 0.6 * luck.at(16 + tiling[Algorithm] + tiling[Tile] / 2);
    return Outcome::timed(time);
  };
  return {kernel_like_space(), measure};
}

Objective bowl_objective(std::size_t knobs, std::int64_t values) {
  Objective objective;
  std::vector<std::int64_t> range(values);
  std::iota(range.begin(), range.end(), 1);
  for (std::size_t k = 0; k < knobs; ++k) {
    objective.space.knobs.push_back({"k" + std::to_string(k), range});
  }
  objective.space.starts = {Tiling(knobs, 1)};
  objective.measure = [middle = (values + 1) / 2](const Tiling& tiling) {
    std::int64_t distance = 0;
    for (const std::int64_t value : tiling) distance += std::abs(value - middle);
    return Outcome::timed(1 + 0.2 * static_cast<double>(distance));
  };
  return objective;
}

std::vector<Tiling> run(Strategy& strategy, const Objective& objective, std::size_t trials,
                        std::size_t batch) {
  std::vector<Tiling> asked;
  while (asked.size() < trials) {
    const std::vector<Tiling> tilings = strategy.ask(std::min(batch, trials - asked.size()));
    if (tilings.empty()) break;
    for (const Tiling& tiling : tilings) strategy.tell(tiling, objective.measure(tiling));
    asked.insert(asked.end(), tilings.begin(), tilings.end());
  }
  return asked;
}

double best_seconds(const Objective& objective, const std::vector<Tiling>& tilings) {
  double best = std::numeric_limits<double>::infinity();
  for (const Tiling& tiling : tilings) {
    const Outcome outcome = objective.measure(tiling);
    if (outcome.ok()) best = std::min(best, outcome.seconds);
  }
  return best;
}
