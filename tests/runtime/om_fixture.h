// The .om files of version 1, which every later version must open and run. Both were converted from
// version_1/model.onnx, for x86-64-v3: y = relu((x + table[ids]) @ weight + bias).
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <vector>

/// The tag of a test that runs the fixtures' x86 code. Elsewhere it is hidden, and so not counted
/// as passed.
#if defined(__x86_64__)
inline constexpr const char* kRunsFixture = "";
#else
inline constexpr const char* kRunsFixture = "[.]";
#endif

/// "packed.om" takes a batch of 24. "batched.om" takes 1 or 24, and packs its weights when it runs.
inline std::filesystem::path om_fixture(const char* name) {
  return std::filesystem::path(AOE_SOURCE_DIR) / "tests/runtime/version_1" / name;
}

/// Whole numbers throughout, so that the results are exact.
struct FixtureRun {
  static constexpr std::int64_t kRows = 7;
  static constexpr std::int64_t kIn = 8;
  static constexpr std::int64_t kOut = 20;

  explicit FixtureRun(std::int64_t batch) : y(batch * kOut, -1) {
    for (std::int64_t n = 0; n < batch; ++n) {
      ids.push_back((3 * n + 2) % kRows);
      for (std::int64_t i = 0; i < kIn; ++i) x.push_back(static_cast<float>((n + 2 * i) % 9));
      for (std::int64_t j = 0; j < kOut; ++j) {
        std::int64_t sum = j - 8;
        for (std::int64_t i = 0; i < kIn; ++i) {
          sum += ((n + 2 * i) % 9 + ids.back() - i) * ((i * kOut + j) % 7 - 3);
        }
        expected.push_back(static_cast<float>(std::max<std::int64_t>(sum, 0)));
      }
    }
  }

  std::vector<float> x;
  std::vector<std::int64_t> ids;
  std::vector<float> y;
  std::vector<float> expected;
};
