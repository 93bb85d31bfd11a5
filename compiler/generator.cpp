#include "compiler/generator.h"

#include <fmt/format.h>

#include <mutex>
#include <stdexcept>
#include <utility>

#include "compiler/cpu/family.h"
#include "compiler/gpu/family.h"
#include "graph/key.h"

namespace aoe::compiler {
namespace {

using search::Tiling;

std::shared_ptr<const Family> make_family(const graph::Subgraph& subgraph, const Target& target) {
  for (const graph::Value& value : subgraph.values) {
    if (value.type.elements() == 0) throw std::invalid_argument("it has an empty tensor");
  }
  if (target.chip.gpu) return gpu::make_family(subgraph, target);
  return cpu::make_family(subgraph, target);
}

}  // namespace

struct KernelGenerator::State {
  graph::Subgraph subgraph;
  Target target;
  std::shared_ptr<const Family> family;
  std::mutex mutex;  ///< Guards `space`, which is made on first use.
  std::optional<search::Space> space;
};

KernelGenerator::KernelGenerator(graph::Subgraph subgraph, Target target)
    : state_(std::make_shared<State>()) {
  state_->family = make_family(subgraph, target);
  state_->subgraph = std::move(subgraph);
  state_->target = std::move(target);
}

const graph::Subgraph& KernelGenerator::subgraph() const { return state_->subgraph; }

const Target& KernelGenerator::target() const { return state_->target; }

const search::Space& KernelGenerator::space() const {
  const std::scoped_lock lock{state_->mutex};
  if (!state_->space) state_->space = space_of(state_->family);
  if (state_->space->starts.empty()) {
    throw std::logic_error("there is no default tiling for " + graph::describe(subgraph()));
  }
  return *state_->space;
}

std::optional<Tiling> KernelGenerator::parse_tiling(std::string_view text) const {
  // Only a missing knob needs the default, which is slow to find. So parse with a placeholder
  // default first, and accept the result if the text gave every knob.
  search::Space quick = space_without_starts(state_->family);
  Tiling& placeholder = quick.starts.emplace_back();
  for (const search::Knob& knob : quick.knobs) placeholder.push_back(knob.values.front());
  auto tiling = search::parse_tiling(quick, text);
  if (tiling && search::format_tiling(quick, *tiling) == text) return tiling;
  return search::parse_tiling(space(), text);
}

Source KernelGenerator::generate(const Tiling& tiling) const {
  Source source = state_->family->generate(subgraph(), target(), tiling);
  source.tiling = search::format_tiling({.knobs = state_->family->knobs()}, tiling);
  source.header = fmt::format("// {}\n// {}\n\n", graph::describe(subgraph()), source.tiling);
  source.properties = properties(tiling);
  return source;
}

TilingProperties KernelGenerator::properties(const Tiling& tiling) const {
  return state_->family->properties(tiling);
}

double KernelGenerator::least_work_share() const {
  return state_->family->least_work_share(space().starts);
}

std::optional<Tiling> KernelGenerator::transfer_tiling(const Tiling& tiling) const {
  // The estimate is biased towards the default, which it chose, so a tiling that won a measurement
  // gets some margin. A mixture of the two has never been measured, and gets almost none.
  constexpr double kMeasuredMargin = 1.05;
  constexpr double kMixtureMargin = 1.005;
  const Family& family = *state_->family;
  const Tiling& default_tiling = space().default_tiling();
  if (tiling == default_tiling) return tiling;
  const auto default_cycles = family.estimated_cycles(default_tiling);
  const auto is_within = [&](const Tiling& other, double margin) {
    const auto cycles = family.estimated_cycles(other);
    return default_cycles && cycles && *cycles <= margin * *default_cycles;
  };
  if (is_within(tiling, kMeasuredMargin)) return tiling;

  Tiling mixed = default_tiling;
  for (std::size_t i = 0; i < mixed.size(); ++i) {
    if (!family.knob_transfers(i, tiling, mixed)) continue;
    Tiling changed = mixed;
    changed[i] = tiling[i];
    const auto valid = space().normalize(std::move(changed));
    if (valid && is_within(*valid, kMixtureMargin)) mixed = *valid;
  }
  return mixed == default_tiling ? std::nullopt : std::optional{mixed};
}

std::optional<std::string> unsupported(const graph::Subgraph& subgraph, const Target& target) {
  try {
    make_family(subgraph, target);
    return std::nullopt;
  } catch (const std::invalid_argument& reason) {
    return reason.what();
  }
}

std::optional<std::string> unsupported(const graph::Subgraph& subgraph) {
  return unsupported(subgraph, {target::generic_chip(target::Isa::Avx2)});
}

}  // namespace aoe::compiler
