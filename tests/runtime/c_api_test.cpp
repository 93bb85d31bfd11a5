#include <array>
#include <string>
#include <thread>
#include <utility>

#include "runtime/aoe.h"
#include "tests/catch.h"
#include "tests/runtime/om_fixture.h"

namespace {

bool invalid_because(aoe_status status, const char* cause) {
  UNSCOPED_INFO(aoe_last_error());
  return status == AOE_INVALID && std::string(aoe_last_error()).find(cause) != std::string::npos;
}

TEST_CASE("the C API refuses a file or an argument with a status and a message") {
  aoe_session* session = nullptr;
  CHECK(invalid_because(aoe_session_open(nullptr, 0, &session), "path is NULL"));
  CHECK(invalid_because(aoe_session_open("m.om", 0, nullptr), "session is NULL"));
  CHECK(invalid_because(aoe_session_open("m.om", -1, &session), "threads"));
  CHECK(invalid_because(aoe_session_run(nullptr, nullptr, 0, nullptr, 0), "session is NULL"));
  session = reinterpret_cast<aoe_session*>(&session);  // A failure must reset it.
  CHECK(invalid_because(aoe_session_open("/no/m.om", 0, &session), "/no/m.om: No such file"));
  REQUIRE(session == nullptr);
  CHECK(aoe_session_input_count(session) == 0);
  aoe_session_close(session);
  std::string elsewhere = "unread";
  std::thread([&] { elsewhere = aoe_last_error(); }).join();
  CHECK(elsewhere.empty());
}

TEST_CASE("the C API runs tensors by name or position, and checks each", kRunsFixture) {
  aoe_session* session = nullptr;
  REQUIRE(aoe_session_open(om_fixture("batched.om").c_str(), 0, &session) == AOE_OK);
  FixtureRun data(24);
  std::array<aoe_tensor, 2> inputs{};
  aoe_tensor output{};
  aoe_tensor& x = inputs[0];
  aoe_tensor& ids = inputs[1];
  REQUIRE(aoe_session_specialisation_count(session) == 2);
  REQUIRE(aoe_session_input(session, 1, 0, &x) == AOE_OK);
  REQUIRE(aoe_session_input(session, 1, 1, &ids) == AOE_OK);
  REQUIRE(aoe_session_output(session, 1, 0, &output) == AOE_OK);
  CHECK((ids.name == std::string("ids") && ids.dtype == AOE_INT64 &&
         ids.bytes == 24 * sizeof(std::int64_t)));
  CHECK(invalid_because(aoe_session_input(session, 2, 0, &x), "no specialisation 2"));
  CHECK(invalid_because(aoe_session_output(session, 0, 1, &x), "no output 1"));
  std::size_t chosen = 0;
  CHECK(aoe_session_select(session, inputs.data(), 2, &chosen) == AOE_OK);
  CHECK(chosen == 1);

  x.data = data.x.data();
  ids.data = data.ids.data();
  output.data = data.y.data();
  const auto run = [&] { return aoe_session_run(session, inputs.data(), 2, &output, 1); };
  const auto run_with = [&](auto& field, auto value) {
    const auto before = std::exchange(field, value);
    const aoe_status status = run();
    field = before;
    return status;
  };
  CHECK(invalid_because(run_with(x.name, "z"), "no input \"z\""));
  CHECK(invalid_because(run_with(x.dtype, AOE_INT32), "is int32, and the model takes float32"));
  CHECK(invalid_because(run_with(x.rank, 1U), "has the shape [24]"));
  CHECK(invalid_because(run_with(x.shape, nullptr), "shape is NULL"));
  CHECK(invalid_because(run_with(x.data, nullptr), "has no data"));
  CHECK(invalid_because(run_with(x.data, static_cast<char*>(x.data) + 1), "not aligned"));
  CHECK(invalid_because(run_with(output.bytes, output.bytes - 1), "needs 1920"));
  CHECK(invalid_because(run_with(x.data, &data.y[4]), "shares memory"));
  CHECK(invalid_because(run_with(data.ids[5], FixtureRun::kRows), "element 5"));
  CHECK(invalid_because(aoe_session_run(session, inputs.data(), 1, &output, 1), "is missing"));
  CHECK(invalid_because(aoe_session_run(session, inputs.data(), 2, nullptr, 0), "1 outputs"));

  CHECK(run_with(x.name, nullptr) == AOE_OK);
  CHECK(data.y == data.expected);
  data.y.assign(data.y.size(), -1);
  std::swap(x, ids);
  CHECK(run() == AOE_OK);
  CHECK(data.y == data.expected);
  aoe_session_close(session);
}

}  // namespace
