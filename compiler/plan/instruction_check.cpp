#include "compiler/plan/instruction_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "compiler/plan/loading.h"
#include "compiler/toolchain/process.h"
#include "compiler/toolchain/scratch_folder.h"
#include "graph/quantization.h"
#include "support/installation.h"
#include "support/read_file.h"
#include "target/extensions.h"

namespace aoe::plan {
namespace {

using compiler::cpu::MicroKernel;
using target::Feature;

/// Throws `std::runtime_error` if the child fails.
void run_in_child(const std::filesystem::path& library, HostBuffers& buffers) {
  constexpr const char* kProgram = "libexec/aoe/run-kernel";
  constexpr double kLimitS = 30;
  const std::filesystem::path program = support::find_shipped(kProgram);
  if (program.empty()) throw std::runtime_error(fmt::format("{} is missing", kProgram));
  const toolchain::ScratchFolder folder;
  toolchain::Command command{{program, library}};
  const auto file_of = [&](std::size_t i) { return folder.path() / std::to_string(i); };
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    command.arguments.push_back(file_of(i));
    std::ofstream file(file_of(i), std::ios::binary);
    file.write(reinterpret_cast<const char*>(buffers[i].data()), std::ssize(buffers[i]));
    if (!file.flush()) toolchain::refuse_scratch(errno);
  }
  const toolchain::ProcessResult ending =
      toolchain::Process(command).finish(support::Deadline{}.within(kLimitS));
  if (!ending.succeeded()) throw std::runtime_error("a test kernel " + ending.describe());
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const std::string bytes = support::read_file(file_of(i));
    std::memcpy(buffers[i].data(), bytes.data(), std::min(bytes.size(), buffers[i].size()));
  }
}

/// Why `features` must not be used on top of that instruction set, or nothing if they may be.
std::optional<std::string> remembered_failure(
    target::Isa isa, target::Features features,
    const std::function<std::vector<Probe>(const target::Chip&)>& probes) {
  static std::mutex mutex;
  static std::map<std::vector<std::string_view>, std::optional<std::string>> verdicts;
  target::Chip chip = target::generic_chip(isa);
  chip.features.add(features);
  const std::vector<std::string_view> key = target::feature_names(chip.features);
  const std::scoped_lock lock{mutex};
  if (const auto known = verdicts.find(key); known != verdicts.end()) return known->second;
  try {
    std::optional<std::string> failure =
        target::uses_amx(features) ? target::request_amx() : std::nullopt;
    if (!failure) failure = probe_failure(probes(chip), chip, support::read_environment());
    return verdicts[key] = failure;
  } catch (const std::invalid_argument& error) {
    // The compiler or TMPDIR is at fault, and may be mended while this process runs.
    return error.what();
  }
}

bool could_use(const MicroKernel& row, const graph::Subgraph& subgraph, const graph::Node& node) {
  if (row.sum == compiler::ir::kInt32)
    return graph::is_integer_product(node) ||
           (node.attributes.contains("activation_bits") && !row.tiles);
  return graph::kind_of(node) == graph::OpKind::Contraction &&
         compiler::ir::type_of(subgraph.type(node.inputs[0]).dtype) == row.operand;
}

}  // namespace

compiler::Target checked_target(const graph::Subgraph& subgraph, compiler::Target target,
                                std::set<std::string>& warnings) {
  const graph::Node* heavy = graph::heavy_node(subgraph);
  target::Chip& chip = target.chip;
  if (heavy == nullptr || chip.gpu || !target::host_runs(chip.isa())) return target;
  const auto passes = [&](target::Features features, const auto& probes) {
    const std::optional<std::string> failure = remembered_failure(chip.isa(), features, probes);
    if (!failure) return true;
    warnings.insert(
        fmt::format("kernels that need {} did not pass their check on this machine, so slower ones "
                    "are used: {}",
                    fmt::join(target::feature_names(features), " and "), *failure));
    return false;
  };
  const bool quantized =
      graph::reads_bytes(subgraph, *heavy) || heavy->op == graph::Opcode::DequantizeMatmul;
  if (quantized && chip.has(Feature::Avx512) && !passes({Feature::Avx512}, quantized_probes))
    chip.features = target::features_of(target::Isa::Avx2);
  for (const MicroKernel& row : compiler::cpu::micro_kernels()) {
    if (!row.unproven || !row.runs_on(chip) || !could_use(row, subgraph, *heavy)) continue;
    if (!passes(row.needs, [&](const target::Chip&) { return micro_kernel_probes(row); }))
      chip.features = target::without(chip.features, row.needs);
  }
  return target;
}

std::optional<std::string> probe_failure(std::span<const Probe> probes, const target::Chip& chip,
                                         const support::Environment& environment) {
  // Unlike machines may share a home folder, and so the cache.
  const std::string stamp =
      fmt::format("// Checked on {}\n", target::host_chip_without_caches().soc_version);
  std::vector<std::string> sources;
  for (const Probe& probe : probes) {
    const compiler::KernelGenerator generator{probe.subgraph, {chip}};
    const auto tiling = search::parse_tiling(generator.space(), probe.tiling);
    if (!tiling) throw std::logic_error("a probe's tiling is not in its space: " + probe.tiling);
    sources.push_back(stamp + generator.generate(*tiling).body);
  }
  const auto check = [&](std::size_t index, const std::filesystem::path& library) -> std::string {
    const auto run = [&](HostBuffers& buffers, std::span<const float> /*scalars*/) {
      run_in_child(library, buffers);
      return true;
    };
    return matches_reference(probes[index].subgraph, run) ? "" : "a test kernel gave wrong results";
  };
  const toolchain::Compiler compiler(environment, chip);
  for (const toolchain::LoadedKernel& loaded :
       toolchain::KernelCache(environment, chip).load_all(sources, compiler, {}, check)) {
    if (!loaded.ok()) return loaded.error;
  }
  return std::nullopt;
}

}  // namespace aoe::plan
