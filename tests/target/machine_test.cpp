#include <fstream>
#include <map>

#include "support/environment.h"
#include "target/chip.h"
#include "target/cores.h"
#include "target/microarchitecture.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::target {
namespace {

support::Environment environment_of(std::map<std::string, std::string> variables) {
  return support::read_environment([&](const char* name) { return variables[name]; });
}

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

TEST_CASE("empty variables count as unset") {
  const support::Environment environment = environment_of({});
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
  const support::Environment many = environment_of({{"TE_PARALLEL_COMPILER", "32"}});
  CHECK(support::compile_jobs(many, 1) == 1);
  CHECK(support::compile_jobs(many, 2) == 2);
  CHECK(support::compile_jobs(many, 4) == 3);
  CHECK(support::compile_jobs(many, 64) == 32);
  CHECK(support::compile_jobs(many, 64, 8) == 6);
  CHECK(support::compile_jobs(many, 2, 8) == 1);
  CHECK(support::compile_jobs(environment_of({}), 64) == 8);
}

TEST_CASE("the tightest cgroup quota counts") {
  const TempFolder root;
  const auto mount = root.path() / "sys/fs/cgroup";
  SECTION("v2") {
    write_file(root.path() / "proc/self/cgroup", "0::/job/step\n");
    write_file(mount / "job/step/cpu.max", "max 100000\n");
    CHECK_FALSE(cgroup_quota(root.path()));
    write_file(mount / "job/cpu.max", "250000 100000\n");
    write_file(mount / "cpu.max", "800000 100000\n");
    CHECK(cgroup_quota(root.path()) == 2.5);
  }
  SECTION("v1, in a container that sees its group as the root") {
    write_file(root.path() / "proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
    write_file(mount / "cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_file(mount / "cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CHECK_FALSE(cgroup_quota(root.path()));
    write_file(mount / "cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    CHECK(cgroup_quota(root.path()) == 0.5);
  }
}

TEST_CASE("chips are named by design, or else by their numbers") {
  CHECK(x86_design("AuthenticAMD", 0x19, 0x01) == "amd-zen3");
  CHECK(x86_design("AuthenticAMD", 0x19, 0x11) == "amd-zen4");
  CHECK(x86_design("GenuineIntel", 6, 106) == "intel-icelake-server");
  CHECK(x86_design("GenuineIntel", 99, 1) == "intel-family99-model1");
  CHECK(x86_design("../ odd", 7, 2) == "x86-family7-model2");
  CHECK(arm_design(0x411fd401) == "arm-neoverse-v1");
  CHECK(arm_design(0x510f8000) == "aarch64-51-800");
}

TEST_CASE("this chip can be a folder's name") {
  const Chip& chip = host_chip();
  CHECK(chip.soc_version.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") ==
        std::string::npos);
  CHECK(host_runs(chip.isa));
  CHECK(chip.l1_bytes < chip.l2_bytes);
}

}  // namespace
}  // namespace aoe::target
