#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "target/cgroup.h"
#include "target/chip.h"
#include "target/cores.h"
#include "target/extensions.h"
#include "target/gpu_names.h"
#include "target/memory.h"
#include "target/microarchitecture.h"
#include "target/numa.h"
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

TEST_CASE("the usable memory is the least of the machine's, the cgroup's and the nodes'") {
  constexpr std::int64_t kGiB = 1 << 30;
  const TempFolder root;
  const auto mount = root.path() / "sys/fs/cgroup";
  const auto usable = [&] { return usable_memory(512 * kGiB, root.path()); };
  CHECK(usable() == 512 * kGiB);
  SECTION("v2") {
    write_file(root.path() / "proc/self/cgroup", "0::/job/step\n");
    write_file(mount / "job/step/memory.max", "max\n");
    CHECK(usable() == 512 * kGiB);
    write_file(mount / "job/memory.max", "8589934592\n");
    CHECK(usable() == 8 * kGiB);
    write_file(mount / "job/step/memory.high", "4294967296\n");
    CHECK(usable() == 4 * kGiB);
  }
  SECTION("v1") {
    write_file(root.path() / "proc/self/cgroup", "5:cpu:/\n4:memory:/slurm/job\n");
    write_file(mount / "memory/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK(usable() == 512 * kGiB);
    write_file(mount / "memory/slurm/job/memory.limit_in_bytes", "2147483648\n");
    CHECK(usable() == 2 * kGiB);
  }
  SECTION("three of four nodes") {
    for (const std::string node : {"0", "1", "2", "3"}) {
      write_file(root.path() / ("sys/devices/system/node/node" + node) / "meminfo",
                 "Node " + node + " MemTotal:       134217728 kB\n");
    }
    write_file(root.path() / "proc/self/status", "Mems_allowed:\td\nMems_allowed_list:\t0,2-3\n");
    CHECK(usable() == 384 * kGiB);
  }
}

TEST_CASE("SMT siblings count as one core") {
  const TempFolder root;
  const auto set_of = [](std::initializer_list<int> cpus) {
    CoreSet set;
    for (const int cpu : cpus) set.add(cpu);
    return set;
  };
  // CPU 6 has no sibling, and Linux says nothing of 7 and 8.
  int cpu = 0;
  for (const char* siblings : {"0,2", "1,3", "0,2", "1,3", "4-5", "4-5", "6"}) {
    const std::string folder = "sys/devices/system/cpu/cpu" + std::to_string(cpu++);
    write_file(root.path() / folder / "topology/thread_siblings_list", siblings);
  }
  CHECK(one_per_physical_core(set_of({0, 1, 2, 3, 4, 5, 6, 7, 8}), root.path()) ==
        set_of({0, 1, 4, 6, 7, 8}));
  CHECK(one_per_physical_core(set_of({1, 2, 3, 5}), root.path()) == set_of({1, 2, 5}));
}

TEST_CASE("extensions reveal a newer chip than the model that a hypervisor presents") {
  // Leaf 7 with only the bits that tell designs apart.
  const X86Extensions zen2{.ebx = 0x1000000};
  const X86Extensions zen4{.ebx = 0x1010000, .ecx = 0x240};
  const X86Extensions cascadelake{.ebx = 0x1010000};
  const X86Extensions sapphirerapids{.ebx = 0x1010000, .ecx = 0x240, .edx = 0x1000000};
  CHECK(corrected_x86_design("amd-zen2", zen4) == "amd-zen4");
  CHECK(corrected_x86_design("intel-haswell", cascadelake) == "intel-skylake-server");
  CHECK(corrected_x86_design("intel-icelake-server", sapphirerapids) == "intel-sapphirerapids");
  // A true name stays, even if the hypervisor hides extensions.
  CHECK(corrected_x86_design("amd-zen2", zen2) == "amd-zen2");
  CHECK(corrected_x86_design("amd-zen4", zen4) == "amd-zen4");
  CHECK(corrected_x86_design("amd-zen4", zen2) == "amd-zen4");
  CHECK(corrected_x86_design("intel-skylake-server", cascadelake) == "intel-skylake-server");
  CHECK(corrected_x86_design("intel-emeraldrapids", sapphirerapids) == "intel-emeraldrapids");
  CHECK(corrected_x86_design("intel-tigerlake", zen4) == "intel-tigerlake");
}

TEST_CASE("each size of MIG slice has its own name") {
  const auto name = [](const char* text) { return soc_version_of({GpuApi::Cuda, text, 80}); };
  CHECK(name("NVIDIA A100-SXM4-40GB MIG 1g.5gb") == "nvidia-a100-mig-1g-5gb-sm80");
  CHECK(name("A100-SXM4-40GB MIG 4c.7g.40gb") == "nvidia-a100-mig-4c-7g-40gb-sm80");
  CHECK(name("GRID A100D-1-20C") == "nvidia-grid-a100d-mig-1-20c-sm80");
  CHECK(name("GRID A100D-20C") == "nvidia-grid-a100d-sm80");
  CHECK(name("NVIDIA A100 80GB PCIe") == "nvidia-a100-sm80");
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

TEST_CASE("weights are spread over NUMA nodes only if the threads need several") {
  // Three nodes of four cores. CPUs n and n + 12 are siblings.
  const TempFolder root;
  const auto system = root.path() / "sys/devices/system";
  CoreSet first_two_nodes;
  for (int cpu = 0; cpu < 24; ++cpu) {
    const std::string name = "cpu" + std::to_string(cpu);
    const int core = cpu % 12;
    write_file(system / "node" / ("node" + std::to_string(core / 4)) / name, "");
    write_file(system / "cpu" / name / "topology/thread_siblings_list", std::to_string(core));
    if (core < 8) first_two_nodes.add(cpu);
  }
  write_file(system / "node/node0/cpulist", "0-3,12-15");
  const std::map<int, int> cores = cores_by_node(first_two_nodes, root.path());
  CHECK(cores == std::map<int, int>{{0, 4}, {1, 4}});
  CHECK(nodes_for(cores, 4).empty());
  CHECK(nodes_for(cores, 5) == std::vector{0, 1});
  CHECK(nodes_for({{0, 4}}, 8).empty());
  CHECK(cores_by_node(first_two_nodes, root.path() / "without_numa").empty());
}

TEST_CASE("Linux takes the request to interleave a block") {
  constexpr std::size_t kBytes = 1 << 20;
  const std::map<int, int> cores = cores_by_node(job_cores(), "/");
  int policy = -1;
  if (cores.empty() || ::syscall(SYS_get_mempolicy, &policy, nullptr, 0L, nullptr, 0L) != 0 ||
      policy != MPOL_DEFAULT) {
    WARN("this process has no NUMA, or a policy of its own");
    return;
  }
  void* block = ::mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(interleave(block, kBytes, {cores.begin()->first}));
  ::syscall(SYS_get_mempolicy, &policy, nullptr, 0L, block, long{MPOL_F_ADDR});
  CHECK(policy == MPOL_INTERLEAVE);
  ::munmap(block, kBytes);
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
