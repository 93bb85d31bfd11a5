#include "support/environment.h"

#include <map>

#include "tests/catch.h"

namespace aoe::support {
namespace {

Environment environment_of(std::map<std::string, std::string> variables) {
  return read_environment([&](const char* name) { return variables[name]; });
}

TEST_CASE("empty variables count as unset") {
  const Environment environment = environment_of({});
  CHECK(environment.compiler == "cc");
  CHECK_FALSE(environment.repeat_tune);
  CHECK(environment.winograd);
  CHECK(environment.cache_home.empty());
}

TEST_CASE("flags take any letter case, and 1 or 0") {
  for (const char* yes : {"True", "TRUE", "true", "1"}) {
    CHECK(environment_of({{"REPEAT_TUNE", yes}}).repeat_tune);
  }
  for (const char* no : {"False", "fAlSe", "0"}) {
    CHECK_FALSE(environment_of({{"AOE_WINOGRAD", no}}).winograd);
  }
}

TEST_CASE("a bad value names its variable and what it accepts") {
  CHECK_THROWS_WITH(environment_of({{"REPEAT_TUNE", "yes"}}),
                    mentions("REPEAT_TUNE=yes") && mentions("True or False"));
  for (const char* bad : {"0", "33", "-1", "2.5", "4x", "99999999999999"}) {
    CHECK_THROWS_WITH(environment_of({{"TE_PARALLEL_COMPILER", bad}}), mentions("1 to 32"));
  }
  CHECK_THROWS_AS(environment_of({{"ASCEND_DEVICE_ID", "-1"}}), std::invalid_argument);
}

TEST_CASE("the cache is under XDG_CACHE_HOME only if that is absolute") {
  CHECK(environment_of({{"HOME", "/h"}, {"XDG_CACHE_HOME", "/c"}}).cache_home == "/c");
  CHECK(environment_of({{"HOME", "/h"}, {"XDG_CACHE_HOME", "c"}}).cache_home == "/h/.cache");
}

TEST_CASE("compile jobs are capped at four fifths of the cores") {
  const Environment many = environment_of({{"TE_PARALLEL_COMPILER", "32"}});
  CHECK(compile_jobs(many, 1) == 1);
  CHECK(compile_jobs(many, 2) == 2);
  CHECK(compile_jobs(many, 4) == 3);
  CHECK(compile_jobs(many, 64) == 32);
  CHECK(compile_jobs(many, 64, 8) == 6);
  CHECK(compile_jobs(many, 2, 8) == 1);
  CHECK(compile_jobs(environment_of({}), 16) == 13);
  CHECK(compile_jobs(environment_of({}), 192) == 32);
  CHECK(compile_jobs(environment_of({{"TE_PARALLEL_COMPILER", "8"}}), 64) == 8);
}

}  // namespace
}  // namespace aoe::support
