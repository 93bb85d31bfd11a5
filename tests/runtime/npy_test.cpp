// tests/python/cli/test_atc.py exchanges files with NumPy itself.
#include "runtime/npy.h"

#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

#include "runtime/port.h"
#include "tests/catch.h"

namespace aoe::runtime {
namespace {

TEST_CASE("an array comes back from its .npy file") {
  for (const Array& array : {Array{"bool", {}, {1}}, Array{"float32", {2, 0, 3}, {}},
                             Array{"int32", {1}, {1, 2, 3, 4}}, Array{"uint8", {2, 1}, {7, 8}}}) {
    CHECK((parse_npy(to_npy(array)) == array));
    CHECK((to_npy(array).size() - array.data.size()) % 64 == 0);
  }
  CHECK((parse_npy(to_npy({"bfloat16", {1}, {1, 2}})) == Array{"float32", {1}, {0, 0, 1, 2}}));
}

TEST_CASE("a changed .npy file is refused, or has as many bytes as its shape says") {
  Array array{"int8", {2, 3, 4}, std::vector<char>(24)};
  std::iota(array.data.begin(), array.data.end(), 0);
  const std::string file = to_npy(array);
  const std::vector<std::string> words{"9999999999999", "-", "0", "1,", "(", ")", "True", "'", ">"};
  std::mt19937_64 random(3);
  int accepted = 0;
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string changed = file;
    const std::string& word = words[random() % words.size()];
    changed.replace(random() % 72, word.size(), word);
    if (round % 4 == 0) changed[random() % changed.size()] = static_cast<char>(random());
    if (round % 16 == 0) changed.resize(random() % changed.size());
    try {
      const Array read = parse_npy(changed);
      const std::int64_t elements = Port{.shape = read.shape}.elements();
      REQUIRE((elements == std::ssize(read.data) || read.dtype != "int8"));
      ++accepted;
    } catch (const std::invalid_argument&) {
      ++refused;
    }
  }
  CHECK(accepted > 100);
  CHECK(refused > 100);
}

}  // namespace
}  // namespace aoe::runtime
