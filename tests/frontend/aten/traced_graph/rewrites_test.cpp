#include "frontend/aten/traced_graph/rewrites.h"

#include "tests/catch.h"

namespace aoe::aten {
namespace {

using Results = std::map<std::size_t, std::size_t>;

/// Value 0 is copied to 1 and clamped to 2, and the gradient reads the copy.
std::vector<CallFlow> clamp_and_gradient(const std::string& dtype, double bound) {
  return {{"aten.clone.default", 0, 1, dtype},
          {"aten.hardtanh.default", 0, 2, dtype, {0.0, bound}},
          {"aten.hardtanh_backward.default", 1, 3, dtype, {0.0, bound}}};
}

TEST_CASE("the gradient of hardtanh reads the result only of an equal clamp that stays unchanged") {
  std::vector<CallFlow> calls = clamp_and_gradient("float32", 0.9);
  CHECK(find_clamped_results(calls) == Results{{2, 2}});
  SECTION("other bounds") { calls[1].bounds[1] = 6.0; }
  SECTION("a result that the user may overwrite") { calls[1].returned = true; }
  SECTION("an overwritten copy") { calls.insert(calls.begin() + 1, {"aten.neg_.default", 1, 1}); }
  CHECK(find_clamped_results(calls).empty());
}

TEST_CASE("the gradient of a 16-bit hardtanh reads the result only if the bounds are exact") {
  const auto is_rewritten = [](const std::string& dtype, double bound) {
    return !find_clamped_results(clamp_and_gradient(dtype, bound)).empty();
  };
  for (const double bound : {6.0, 2047.0, 65504.0, 0x1p-14}) CHECK(is_rewritten("float16", bound));
  for (const double bound : {0.9, 2049.0, 65536.0, 0x1p-15}) CHECK(!is_rewritten("float16", bound));
  for (const double bound : {255.0, 0x1p127, 0x1p-126}) CHECK(is_rewritten("bfloat16", bound));
  for (const double bound : {257.0, 0x1p128, 0x1p-127}) CHECK(!is_rewritten("bfloat16", bound));
}

TEST_CASE("a dropout's mask has one byte for each element, whatever the dtype of its noise") {
  for (const auto& [dtype, bytes] : {std::pair{"float32", 24}, {"bfloat16", 12}}) {
    const Value tensor{Tensor{dtype, {6}, {1}}};
    const auto unary = [&](const char* op, std::size_t input) {
      return Event{{op, {{"self", tensor}}, {tensor}}, {{input}, {1, 0, true}}};
    };
    const Event multiply{{"aten.mul.Tensor", {{"self", tensor}, {"other", tensor}}, {tensor}},
                         {{0}, {1}, {2, 0, true}}};
    const Step step =
        as_compiled({std::vector<Storage>(3, {bytes}),
                     {unary("aten.empty_like.default", 0), unary("aten.bernoulli_.float", 1),
                      unary("aten.div_.Scalar", 1), multiply}});
    REQUIRE(step.events.size() == 1);
    CHECK(step.events[0].call.op == "aoe.dropout.default");
    CHECK(step.storages[1].bytes == 6);
  }
}

}  // namespace
}  // namespace aoe::aten
