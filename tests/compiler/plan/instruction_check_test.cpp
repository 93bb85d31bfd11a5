#include "compiler/plan/instruction_check.h"

#include <algorithm>
#include <fstream>

#include "compiler/plan/plan.h"
#include "target/extensions.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/temp_folder.h"

namespace aoe::plan {
namespace {

using compiler::cpu::MicroKernel;
using target::Feature;

// A probe that fails on a sound machine would turn the instruction off for everyone.
TEST_CASE("the probes of each unproven micro-kernel use it, and pass") {
  for (const MicroKernel& row : compiler::cpu::micro_kernels()) {
    if (!row.unproven) continue;
    CAPTURE(target::feature_names(row.needs));
    // The seeds give AVX-512, AVX2 and NEON.
    test::Setup setup = test::setup_for(row.needs.has(Feature::Avx512Vnni) ? 0 : 1);
    if (row.needs.has(Feature::NeonDot)) setup = test::setup_for(2);
    setup.target.chip.features.add(row.needs);
    for (const Probe& probe : micro_kernel_probes(row)) {
      const compiler::KernelGenerator generator{probe.subgraph, setup.target};
      const search::Tiling tiling = search::parse_tiling(generator.space(), probe.tiling).value();
      CHECK(generator.properties(tiling).extensions == row.needs);
      test::check_kernel(probe.subgraph, setup, tiling, graph::sample_inputs(probe.subgraph, 0));
    }
  }
}

TEST_CASE("probes that pass are remembered, and then need no compiler") {
  const TempFolder folder;
  support::Environment environment = support::read_environment();
  environment.cache_home = folder.path();
  const target::Chip chip = test::usable_host_chip();
  std::vector<Probe> probes = quantized_probes(chip);
  for (const MicroKernel& row : compiler::cpu::micro_kernels()) {
    if (row.unproven && row.runs_on(chip))
      std::ranges::move(micro_kernel_probes(row), std::back_inserter(probes));
  }
  CHECK(probe_failure(probes, chip, environment).value_or("") == "");
  environment.compiler = "no-such-compiler";
  CHECK(probe_failure(probes, chip, environment).value_or("") == "");
}

#if defined(__x86_64__)
TEST_CASE("an instruction that computes something else fails its probe") {
  const TempFolder folder;
  const std::filesystem::path script = folder.path() / "cc";
  std::ofstream{script} << "#!/bin/sh\nexec gcc -include \"$0.h\" \"$@\"\n";
  std::ofstream{folder.path() / "cc.h"}
      << R"(__asm__(".macro vpmaddwd a, b, c\nvpmullw \\a, \\b, \\c\n.endm");)";
  std::filesystem::permissions(script, std::filesystem::perms::owner_all);
  support::Environment environment = support::read_environment();
  environment.cache_home = folder.path();
  environment.compiler = script.string();
  const auto rows = compiler::cpu::micro_kernels();
  const Probe probe = micro_kernel_probes(*std::ranges::find(rows, "words", &MicroKernel::name))[0];
  CHECK(probe_failure({&probe, 1}, target::generic_chip(target::Isa::Avx2), environment) ==
        "a test kernel gave wrong results");
}

TEST_CASE("a plan warns of a feature that the chip claims and lacks, and does without it") {
  const auto [feature, reason] = GENERATE(table<Feature, std::string>(
      {{Feature::AvxVnni, "Illegal instruction"}, {Feature::AmxBFloat16, "Linux does not let"}}));
  compiler::Target target{target::generic_chip(target::Isa::Avx2), 2};
  target.chip.features.add({feature});
  const auto rows = compiler::cpu::micro_kernels();
  const MicroKernel& row = *std::ranges::find(rows, target::Features{feature}, &MicroKernel::needs);
  // A virtual machine may hide a feature whose instructions still run, so try them.
  const bool works = row.tiles ? !target::request_amx()
                               : !probe_failure(micro_kernel_probes(row), target.chip,
                                                support::read_environment());
  if (works) return;
  const graph::Subgraph product = micro_kernel_probes(row)[1].subgraph;
  const compiler::KernelGenerator unchecked{product, target};
  REQUIRE(unchecked.properties(unchecked.space().default_tiling()).extensions == row.needs);

  const Plan plan = make_plan(product, {}, {}, target);
  REQUIRE(plan.warnings.size() == 1);
  CHECK_THAT(*plan.warnings.begin(),
             mentions(std::string{target::feature_names(row.needs)[0]}) && mentions(reason));
  for (const PlannedKernel& entry : plan.entries) CHECK(entry.source.properties.extensions.empty());
}
#endif

}  // namespace
}  // namespace aoe::plan
