#include "tests/compiler/harness.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <map>

#include "compiler/cpu/micro_kernel/table.h"
#include "compiler/toolchain/compiler.h"
#include "compiler/toolchain/process.h"
#include "graph/analysis/bucket.h"
#include "graph/analysis/fusion.h"
#include "graph/key.h"
#include "search/moves.h"
#include "target/extensions.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::test {
namespace {

namespace fs = std::filesystem;
using target::Isa;
using Bytes = std::vector<std::byte>;

constexpr std::byte kUnwritten{0xff};

bool emulated(Isa isa) { return isa == Isa::Neon && !target::host_runs(isa); }

/// The command that runs a kernel's library.
std::vector<std::string> driver_for(const Setup& setup, const fs::path& library) {
  static const TempFolder folder;
  const bool foreign = emulated(setup.target.chip.isa());
  const std::string compiler = foreign ? "aarch64-linux-gnu-gcc" : "cc";
  const fs::path program = folder.path() / compiler;
  if (!fs::exists(program)) {
    run_program({compiler, "-O1", fs::path{AOE_SOURCE_DIR} / "tests/compiler/driver.c", "-o",
                 program, "-ldl"});
  }
  if (foreign) return {"qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program, library};
  return {program, library};
}

/// Compilers are cached, because constructing one runs the program to identify it.
const toolchain::Compiler& compiler_for(const Setup& setup) {
  static std::map<std::pair<std::string, Isa>, toolchain::Compiler> compilers;
  support::Environment environment = support::read_environment();
  environment.compiler = setup.compiler;
  const Isa isa = setup.target.chip.isa();
  return compilers.try_emplace({setup.compiler, isa}, environment, isa).first->second;
}

/// The source, with a portable definition for each instruction that this machine cannot run.
std::string runnable_text(const compiler::Source& source, Isa isa) {
  std::string text = source.text();
  const target::Chip host = usable_host_chip();
  for (const compiler::cpu::MicroKernel& row : compiler::cpu::micro_kernels()) {
    // The emulator has all of Arm's instructions, and x86 code that cannot run here is only
    // compiled.
    const bool native_only =
        !target::host_runs(isa) && (row.sum == compiler::ir::kInt32 || row.tiles);
    if (!row.instruction || native_only || (isa == host.isa() && row.runs_on(host)) ||
        row.portable_instruction.empty()) {
      continue;
    }
    const std::string_view native = row.instruction->definition;
    if (const std::size_t at = text.find(native); at != std::string::npos) {
      text.replace(at, native.size(), row.portable_instruction);
    }
  }
  return text;
}

template <typename T>
void put(std::ofstream& file, const std::vector<T>& values) {
  file.write(reinterpret_cast<const char*>(values.data()),
             std::ssize(values) * std::ptrdiff_t{sizeof(T)});
}

std::vector<Bytes> run_driver(std::vector<std::string> command, const fs::path& folder,
                              std::vector<Bytes> buffers, const std::vector<float>& scalars,
                              const graph::Dims& sizes) {
  {
    std::ofstream file{folder / "before", std::ios::binary};
    put(file, graph::Dims{std::ssize(buffers), std::ssize(scalars), std::ssize(sizes)});
    put(file, scalars);
    put(file, sizes);
    for (const Bytes& buffer : buffers) {
      put(file, graph::Dims{std::ssize(buffer)});
      put(file, buffer);
    }
  }
  command.insert(command.end(), {folder / "before", folder / "after"});
  run_program(std::move(command));
  std::ifstream file{folder / "after", std::ios::binary};
  for (Bytes& buffer : buffers)
    file.read(reinterpret_cast<char*>(buffer.data()), std::ssize(buffer));
  REQUIRE(file.good());
  return buffers;
}

std::int64_t unwritten_elements(const Bytes& buffer, std::int64_t element_bytes) {
  std::int64_t count = 0;
  for (auto at = buffer.begin(); at != buffer.end(); at += element_bytes) {
    count += std::count(at, at + element_bytes, kUnwritten) == element_bytes ? 1 : 0;
  }
  return count;
}

graph::Subgraph narrowed(graph::Subgraph subgraph, Draw& draw) {
  const graph::DType dtype = draw.one_in(3) ? graph::DType::Float16 : graph::DType::BFloat16;
  for (const graph::ValueId id : graph::buffer_values(subgraph)) {
    graph::TensorType& type = subgraph.values[id].type;
    if (is_float(type.dtype) && !draw.one_in(6)) type.dtype = dtype;
  }
  return subgraph;
}

}  // namespace

void run_program(std::vector<std::string> arguments) {
  const auto program =
      toolchain::find_program(arguments[0], support::read_environment().search_path);
  if (!program) FAIL(arguments[0] << " is not installed; tools/test installs it");
  arguments[0] = program->string();
  constexpr double kLimitS = 120;
  const toolchain::ProcessResult ending =
      toolchain::Process{{std::move(arguments)}}.finish(support::Deadline{}.within(kLimitS));
  if (!ending.succeeded()) FAIL(*program << " " << ending.describe());
}

compiler::Source default_source(const graph::Subgraph& subgraph, const compiler::Target& target) {
  const compiler::KernelGenerator generator{subgraph, target};
  return generator.generate(generator.space().default_tiling());
}

target::Chip usable_host_chip() {
  target::Chip chip = target::host_chip();
  if (target::request_amx()) chip.features = target::without(chip.features, target::kAmx);
  return chip;
}

Setup host_setup(int threads) { return {{target::host_chip(), threads}}; }

Setup setup_for(int seed) {
  const std::array isas{Isa::Avx512, Isa::Avx2, Isa::Neon};
  Isa isa = isas.at(static_cast<std::size_t>(seed) % isas.size());
  if (target::host_runs(Isa::Neon)) isa = Isa::Neon;
  const bool clang = seed % 4 == 3;
  Setup setup{{target::generic_chip(isa), 1 + seed % 5}, clang ? "clang" : "gcc"};
  if (emulated(isa))
    setup.compiler = clang ? "clang --target=aarch64-linux-gnu" : "aarch64-linux-gnu-gcc";
  return setup;
}

Setup amx_setup(int seed) {
  // AVX2 is the widest that every x86 machine runs. These seeds give it with gcc and with clang.
  Setup setup = setup_for(std::array{1, 4, 7, 10, 13, 0, 16, 3}.at(seed % 8) + seed / 8 * 12);
  setup.target.chip.features.add(target::kAmx);
  return setup;
}

search::Tiling draw_tiling(const search::Space& space, Draw& draw, const std::string& fixed) {
  constexpr int kTries = 2000;
  for (int i = 0; i < kTries; ++i) {
    const std::optional<search::Tiling> tiling = search::draw(space, draw.random);
    if (tiling && search::format_tiling(space, *tiling).find(fixed) != std::string::npos)
      return *tiling;
  }
  FAIL("no tiling with " << fixed);
  return {};
}

std::vector<Bytes> run_kernel(const graph::Subgraph& subgraph, const Setup& setup,
                              const search::Tiling& tiling, const graph::Inputs& inputs,
                              bool in_bucket) {
  const Isa isa = setup.target.chip.isa();
  const auto [generated, sizes] =
      in_bucket ? graph::bucket_of(subgraph).value() : graph::Bucketed{subgraph};
  const compiler::Source source =
      compiler::KernelGenerator(generated, setup.target).generate(tiling);
  INFO(source.header);
  const TempFolder folder;
  const toolchain::Build build =
      compiler_for(setup).build(std::array{runnable_text(source, isa)}, folder.path())[0];
  if (!build.error.empty()) FAIL(build.error);
  if (!target::host_runs(isa) && !emulated(isa)) return {};

  std::vector<Bytes> buffers = inputs.buffers;
  for (const graph::ValueId id : subgraph.outputs) {
    const graph::TensorType& type = subgraph.type(id);
    buffers.emplace_back(type.span_bytes(), kUnwritten);
  }
  return run_driver(driver_for(setup, build.library), folder.path(), std::move(buffers),
                    inputs.scalars, sizes);
}

double check_kernel(const graph::Subgraph& subgraph, const Setup& setup,
                    const search::Tiling& tiling, const graph::Inputs& inputs, bool in_bucket) {
  INFO(graph::make_key(subgraph, setup.target.threads).text()
       << " with " << fmt::format("{}", fmt::join(tiling, " ")) << " on "
       << setup.target.chip.soc_version << " by " << setup.compiler);
  const std::vector<Bytes> buffers = run_kernel(subgraph, setup, tiling, inputs, in_bucket);
  if (buffers.empty()) return 0;
  const bool inputs_kept =
      std::equal(inputs.buffers.begin(), inputs.buffers.end(), buffers.begin());
  CHECK(inputs_kept);
  const std::vector<graph::Expected> expected = graph::reference(subgraph, inputs);
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const graph::TensorType& type = subgraph.type(subgraph.outputs[i]);
    const Bytes& buffer = buffers[inputs.buffers.size() + i];
    const double error = graph::relative_error(type, buffer.data(), expected[i]);
    CHECK(error <= expected[i].tolerance);
    // Count the unwritten elements. An integer or a 16-bit NaN may have the same bits as one.
    const std::int64_t bytes = graph::element_bytes(type.dtype);
    const auto count = [&](const auto& test) {
      return std::ranges::count_if(expected[i].values, test);
    };
    const double all_ones = type.dtype == graph::DType::Uint8 ? 255 : -1;
    const std::int64_t least = type.span() - type.elements() + count([&](double x) {
                                 return !is_float(type.dtype) && x == all_ones;
                               });
    const std::int64_t unwritten = unwritten_elements(buffer, bytes);
    CHECK(unwritten >= least);
    CHECK(unwritten <= least + count([&](double x) { return bytes == 2 && std::isnan(x); }));
    worst = std::max(worst, error);
  }
  return worst;
}

void check_default(const graph::Subgraph& subgraph, const Setup& setup,
                   const graph::Inputs& inputs) {
  check_kernel(subgraph, setup,
               compiler::KernelGenerator(subgraph, setup.target).space().default_tiling(), inputs);
}

void check_default(const graph::Subgraph& subgraph, const Setup& setup) {
  check_default(subgraph, setup, graph::sample_inputs(subgraph, 1));
}

void check_drawn(const graph::Subgraph& subgraph, const Setup& setup, Draw& draw,
                 const std::string& fixed) {
  check_kernel(subgraph, setup,
               draw_tiling(compiler::KernelGenerator(subgraph, setup.target).space(), draw, fixed),
               graph::sample_inputs(subgraph, draw.random.bits()));
  const graph::Node* heavy = graph::heavy_node(subgraph);
  if (heavy == nullptr || kind_of(*heavy) == graph::OpKind::Indexing || !draw.one_in(4)) return;
  const graph::Subgraph narrow = narrowed(subgraph, draw);
  if (graph::why_not_subgraph(narrow)) return;
  INFO("in 16 bits");
  check_kernel(narrow, setup,
               draw_tiling(compiler::KernelGenerator(narrow, setup.target).space(), draw),
               graph::sample_inputs(narrow, draw.random.bits()));
}

void check_bucket(graph::Subgraph subgraph, const Setup& setup, Draw& draw,
                  const std::string& fixed) {
  if (graph::heavy_node(subgraph) != nullptr && draw.one_in(4)) subgraph = narrowed(subgraph, draw);
  const search::Space space =
      compiler::KernelGenerator(graph::bucket_of(subgraph).value().subgraph, setup.target).space();
  const bool usual = fixed.empty() && draw.one_in(4);
  check_kernel(subgraph, setup, usual ? space.default_tiling() : draw_tiling(space, draw, fixed),
               graph::sample_inputs(subgraph, draw.random.bits()), true);
}

}  // namespace aoe::test
