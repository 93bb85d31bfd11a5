#include <fstream>

#include "target/chip.h"
#include "target/cores.h"
#include "target/extensions.h"
#include "target/microarchitecture.h"
#include "target/topology.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::target {
namespace {

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path) << text;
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

TEST_CASE("cache sizes come from the topology, and a level that it lacks keeps its size") {
  const Chip typical = generic_chip(Isa::Avx2);
  const Chip server = with_cache_sizes(typical,
                                       "pack:2 l3:2(size=3145728) l2:4(size=1310720) "
                                       "l1d:1(size=49152) l1i:1(size=4096) core:1 pu:2");
  CHECK(server.l1_bytes == 49152);
  CHECK(server.l2_bytes == 1310720);
  CHECK(server.l3_bytes == 3145728);
  const Chip small = with_cache_sizes(typical, "l2:1(size=2097152) core:4 pu:1");
  CHECK(small.l1_bytes == typical.l1_bytes);
  CHECK(small.l2_bytes == 2097152);
  CHECK(small.l3_bytes == typical.l3_bytes);
}

TEST_CASE("the host's cache sizes are those that Linux reports for CPU 0") {
  Chip expected = host_chip_without_caches();
  for (const char* index : {"0", "1", "2", "3"}) {
    const std::string folder = std::string("/sys/devices/system/cpu/cpu0/cache/index") + index;
    int level = 0;
    std::string type;
    std::int64_t kib = 0;
    std::ifstream(folder + "/level") >> level;
    std::ifstream(folder + "/type") >> type;
    std::ifstream(folder + "/size") >> kib;
    if (type == "Instruction" || kib == 0) continue;
    if (level == 1) expected.l1_bytes = kib << 10;
    if (level == 2) expected.l2_bytes = kib << 10;
    if (level == 3) expected.l3_bytes = kib << 10;
  }
  CHECK(host_chip().l1_bytes == expected.l1_bytes);
  CHECK(host_chip().l2_bytes == expected.l2_bytes);
  CHECK(host_chip().l3_bytes == expected.l3_bytes);
}

TEST_CASE("the host's soc_version is usable as a folder's name") {
  const Chip& chip = host_chip();
  CHECK(chip.soc_version.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") ==
        std::string::npos);
  CHECK(host_runs(chip.isa()));
}

TEST_CASE("every feature has a name") {
  for (int i = 0; i <= static_cast<int>(Feature::NeonDot); ++i) {
    const auto feature = static_cast<Feature>(i);
    REQUIRE(feature_names({feature}).size() == 1);
    CHECK(feature_named(feature_names({feature})[0]) == feature);
  }
}

TEST_CASE("AMX is detected where Linux lists and grants it, and never where it is not listed") {
  std::ifstream cpuinfo("/proc/cpuinfo");
  bool listed = false;
  for (std::string word; !listed && cpuinfo >> word;) listed = word == "amx_int8";
  // A sandbox may list the host's features, and yet refuse this one.
  if (listed && request_amx()) return;
  CHECK(host_extensions().has(Feature::AmxInt8) == listed);
}

TEST_CASE("a chip's baseline and vector registers follow from its features") {
  const auto [isa, lanes, registers] = GENERATE(
      table<Isa, int, int>({{Isa::Avx2, 8, 16}, {Isa::Avx512, 16, 32}, {Isa::Neon, 4, 32}}));
  Chip chip = generic_chip(isa);
  const Features extended{Feature::FastBFloat16Dot, Feature::AmxBFloat16};
  chip.features.add({Feature::FastBFloat16Dot});
  CHECK(chip.has(Feature::FastBFloat16Dot));
  CHECK_FALSE(chip.features.includes(extended));
  CHECK(chip.has(Feature::Avx2) == (isa != Isa::Neon));
  CHECK(chip.isa() == isa);
  CHECK(chip.lanes() == lanes);
  CHECK(chip.vector_registers() == registers);
}

}  // namespace
}  // namespace aoe::target
