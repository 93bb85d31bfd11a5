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
#include "graph/analysis/chain.h"
#include "graph/analysis/fusion.h"
#include "graph/analysis/open_sizes.h"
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

class BuiltKernel {
 public:
  BuiltKernel(const compiler::Source& source, Setup setup) : setup_(std::move(setup)) {
    const toolchain::Build build = compiler_for(setup_).build(
        std::array{runnable_text(source, setup_.target.chip.isa())}, folder_.path())[0];
    if (!build.error.empty()) FAIL(build.error);
    library_ = build.library;
  }

  /// Like `run_kernel`. The buffers have the types of `subgraph`.
  [[nodiscard]] std::vector<Bytes> run(const graph::Subgraph& subgraph, const graph::Inputs& inputs,
                                       const graph::Dims& sizes) const {
    const Isa isa = setup_.target.chip.isa();
    if (!target::host_runs(isa) && !emulated(isa)) return {};
    std::vector<Bytes> buffers = inputs.buffers;
    for (const graph::ValueId id : subgraph.outputs)
      buffers.emplace_back(subgraph.type(id).span_bytes(), kUnwritten);
    return run_driver(driver_for(setup_, library_), folder_.path(), std::move(buffers),
                      inputs.scalars, sizes);
  }

 private:
  Setup setup_;
  TempFolder folder_;
  fs::path library_;
};

double check_buffers(const graph::Subgraph& subgraph, const graph::Inputs& inputs,
                     const std::vector<Bytes>& buffers) {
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

/// The run-time sizes with which the kernel of `open` computes `instance`. `generic` is an instance
/// that `open` was made from.
graph::Dims sizes_for(const graph::Subgraph& open, const graph::Subgraph& generic,
                      const graph::Subgraph& instance) {
  // A chain's axes have been merged into loops.
  std::vector<std::vector<std::size_t>> parts;
  const bool chain = graph::heavy_node(open) == nullptr;
  if (chain) {
    for (const graph::ChainAxis& axis : graph::merged_axes(generic)) parts.push_back(axis.parts);
  }
  graph::Dims sizes(open.open.typical.size());
  for (const graph::ValueId id : graph::buffer_values(open)) {
    const graph::TensorType& type = instance.type(id);
    for (std::size_t axis = 0; axis < open.type(id).rank(); ++axis) {
      std::int64_t extent = 1;
      std::int64_t stride = 0;
      for (const std::size_t part : chain ? parts[axis] : std::vector{axis}) {
        extent *= type.shape[part];
        if (type.shape[part] > 1) stride = type.strides[part];
      }
      if (const std::int64_t slot = graph::extent_slot(open, id, axis); slot >= 0)
        sizes[slot] = extent;
      if (const std::int64_t slot = open.open.slot(id, axis); slot >= 0) sizes[slot] = stride;
    }
  }
  return sizes;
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
  const auto [generated, sizes] =
      in_bucket ? graph::bucket_of(subgraph).value() : graph::Bucketed{subgraph};
  const compiler::Source source =
      compiler::KernelGenerator(generated, setup.target).generate(tiling);
  INFO(source.header);
  return BuiltKernel(source, setup).run(subgraph, inputs, sizes);
}

double check_kernel(const graph::Subgraph& subgraph, const Setup& setup,
                    const search::Tiling& tiling, const graph::Inputs& inputs, bool in_bucket) {
  INFO(graph::make_key(subgraph, setup.target.threads).text()
       << " with " << fmt::format("{}", fmt::join(tiling, " ")) << " on "
       << setup.target.chip.soc_version << " by " << setup.compiler);
  const std::vector<Bytes> buffers = run_kernel(subgraph, setup, tiling, inputs, in_bucket);
  if (buffers.empty()) return 0;
  return check_buffers(subgraph, inputs, buffers);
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

void check_open(const SizedSubgraph& make, const graph::Dims& typical,
                const std::vector<graph::Dims>& runs, const Setup& setup, Draw& draw,
                const std::string& fixed, const std::function<void(graph::Inputs&)>& change) {
  std::vector<graph::Subgraph> instances;
  for (const std::int64_t base : {37, 59, 83}) {
    graph::Dims sizes = typical;
    for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] += base + 10 * std::int64_t(i);
    instances.push_back(make(sizes));
  }
  const graph::Opened first =
      graph::open_subgraph(instances, [](const graph::Dims& sizes) { return sizes[0]; }).value();
  const graph::Dims wanted = sizes_for(first.subgraph, instances[0], make(typical));
  const graph::Subgraph open =
      graph::open_subgraph(
          instances,
          [&](const graph::Dims& sizes) {
            return wanted.at(std::ranges::find(first.sizes, sizes) - first.sizes.begin());
          })
          .value()
          .subgraph;
  const compiler::KernelGenerator generator(open, setup.target);
  const bool usual = fixed.empty() && draw.one_in(4);
  const compiler::Source source = generator.generate(
      usual ? generator.space().default_tiling() : draw_tiling(generator.space(), draw, fixed));
  INFO(source.header << "on " << setup.target.chip.soc_version << " by " << setup.compiler);
  const BuiltKernel kernel(source, setup);
  for (const graph::Dims& run : runs) {
    INFO("at " << graph::shape_text(run));
    const graph::Subgraph instance = make(run);
    graph::Inputs inputs = graph::sample_inputs(instance, draw.random.bits());
    if (change) change(inputs);
    const std::vector<Bytes> buffers =
        kernel.run(instance, inputs, sizes_for(open, instances[0], instance));
    if (!buffers.empty()) check_buffers(instance, inputs, buffers);
  }
}

}  // namespace aoe::test
