// The generators' front door. A reading guide to this folder:
//
//   ir/           the loop IR, its builder, and the printer for C
//   family.h      what each family implements
//   contraction/  matmul and convolution as index maps onto one micro-kernel; Winograd
//   window/       depthwise convolution and pooling
//   separable/    depthwise convolution fused with the 1×1 convolutions around it
//   attention/    two contractions around a softmax
//   embedding.h   table look-ups and their gradient
//   map_reduce/   pointwise and reduction chains
//   indexing/     chains in int64; take, argmax and cumsum
//   streaming.h   a knob for large results, on top of any of those
//   gpu/          all families again, for CUDA and OpenCL
//   copy.h, pointwise.h, epilogue.h, band.h, staging.h, sizes.h   the pieces that families share
#include "compiler/kernels.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "compiler/cpu/attention/attention.h"
#include "compiler/cpu/contraction/contraction.h"
#include "compiler/cpu/embedding.h"
#include "compiler/cpu/indexing/indexing.h"
#include "compiler/cpu/map_reduce/map_reduce.h"
#include "compiler/cpu/separable/separable.h"
#include "compiler/cpu/streaming.h"
#include "compiler/cpu/window/window.h"
#include "compiler/family.h"
#include "compiler/gpu/generator.h"
#include "compiler/ir/c_printer.h"
#include "graph/analysis/integers.h"
#include "graph/key.h"

namespace aoe::kernels {
namespace {

using search::Tiling;

/// Each family throws `std::invalid_argument`, with the reason, for a subgraph that it cannot take.
std::unique_ptr<Generator> make_family(const graph::Subgraph& subgraph, const Target& target) {
  for (const graph::Value& value : subgraph.values) {
    if (value.type.elements() == 0) throw std::invalid_argument("it has an empty tensor");
  }
  const graph::Node* heavy = graph::heavy_node(subgraph);
  if (heavy == nullptr) {
    return graph::is_integer_chain(subgraph) ? make_indexing(subgraph, target)
                                             : make_map_reduce(subgraph, target);
  }
  if (const auto parts = graph::as_separable(subgraph)) return make_separable(*parts, target);
  using graph::HeavyOpcode;
  switch (graph::heavy_opcode(*heavy)) {
    case HeavyOpcode::Matmul:
      return make_contraction(subgraph, target);
    case HeavyOpcode::Conv:
    case HeavyOpcode::ConvInputGrad:
    case HeavyOpcode::ConvWeightGrad:
      return keeps_channels_apart(subgraph, *heavy) ? make_window(subgraph, target)
                                                    : make_contraction(subgraph, target);
    case HeavyOpcode::MaxPool:
    case HeavyOpcode::MaxPoolGrad:
    case HeavyOpcode::AvgPool:
    case HeavyOpcode::AvgPoolGrad:
      return make_window(subgraph, target);
    case HeavyOpcode::Embedding:
    case HeavyOpcode::EmbeddingGrad:
      return make_embedding(subgraph, target);
    case HeavyOpcode::Attention:
    case HeavyOpcode::AttentionGrad:
      return make_attention(subgraph, target);
    case HeavyOpcode::Take:
    case HeavyOpcode::Argmax:
    case HeavyOpcode::Cumsum:
      return make_indexing(subgraph, target);
  }
  throw std::logic_error("invalid opcode");
}

std::unique_ptr<Generator> make_generator(const graph::Subgraph& subgraph, const Target& target) {
  return with_streaming(make_family(subgraph, target), subgraph, target);
}

std::shared_ptr<const Schedules> make_schedules(const graph::Subgraph& subgraph,
                                                const Target& target) {
  if (target.chip.gpu && !subgraph.open.empty())
    throw std::invalid_argument("its sizes change, and a GPU's kernels are for exact ones");
  if (target.chip.gpu) return gpu::make_generator(subgraph, target);
  return make_generator(subgraph, target);
}

const search::Knob* algorithm_knob(const search::Space& space) {
  const bool present = !space.knobs.empty() && space.knobs.front().name == "algorithm";
  return present ? &space.knobs.front() : nullptr;
}

const search::Knob* pairs_knob(const std::vector<search::Knob>& knobs) {
  const auto found = std::ranges::find(knobs, "pairs", &search::Knob::name);
  return found == knobs.end() ? nullptr : &*found;
}

}  // namespace

std::optional<std::string> unsupported(const graph::Subgraph& subgraph) {
  return unsupported(subgraph, {target::generic_chip(target::Isa::Avx2)});
}

std::optional<std::string> unsupported(const graph::Subgraph& subgraph, const Target& target) {
  try {
    make_schedules(subgraph, target);
    return std::nullopt;
  } catch (const std::invalid_argument& reason) {
    return reason.what();
  }
}

search::Space make_space(const graph::Subgraph& subgraph, const Target& target) {
  search::Space space = space_of(make_schedules(subgraph, target));
  if (space.starts.empty()) throw std::logic_error("no default for " + graph::describe(subgraph));
  return space;
}

std::optional<Tiling> read_tiling(const graph::Subgraph& subgraph, const Target& target,
                                  std::string_view text) {
  search::Space bare = bare_space_of(make_schedules(subgraph, target));
  Tiling& stand_in = bare.starts.emplace_back();
  for (const search::Knob& knob : bare.knobs) stand_in.push_back(knob.values.front());
  auto tiling = search::parse_tiling(bare, text);
  if (tiling && search::format_tiling(bare, *tiling) == text) return tiling;
  return search::parse_tiling(make_space(subgraph, target), text);
}

Source generate(const graph::Subgraph& subgraph, const Target& target, const Tiling& tiling) {
  const auto titled = [&](Source source, const Schedules& family) {
    const std::vector<search::Knob> knobs = family.knobs();
    source.tiling = search::format_tiling({.knobs = knobs}, tiling);
    const search::Knob* pairs = pairs_knob(knobs);
    source.bfloat16_pairs = pairs != nullptr && tiling[pairs - knobs.data()] != 0;
    source.header = fmt::format("// {}\n// {}\n\n", graph::describe(subgraph), source.tiling);
    return source;
  };
  if (target.chip.gpu) {
    const gpu::GeneratorPointer generator = gpu::make_generator(subgraph, target);
    return titled(gpu::generate_source(*generator, subgraph, target, tiling), *generator);
  }
  const std::unique_ptr<const Generator> generator = make_generator(subgraph, target);
  ir::Builder code{subgraph, target.chip.lanes()};
  generator->emit(code, tiling);
  const ir::Program program = std::move(code).finish();
  return titled(
      {"", ir::print_c(program, target.chip), program.prepared_bytes, ir::used_buffers(program)},
      *generator);
}

bool uses_winograd(const search::Space& space, const Tiling& tiling) {
  const search::Knob* knob = algorithm_knob(space);
  if (knob == nullptr) return false;
  return knob->labels[static_cast<std::size_t>(tiling.front())].starts_with("winograd");
}

std::optional<Tiling> carry_tiling(const graph::Subgraph& subgraph, const Target& target,
                                   const search::Space& space, const Tiling& tiling) {
  // The default is the estimate's own favourite, so a measured winner gets some credit. A part of
  // one has not been measured, and gets none.
  constexpr double kCredit = 1.05;
  if (tiling == space.default_tiling()) return tiling;
  const std::shared_ptr<const Schedules> generator = make_schedules(subgraph, target);
  const auto fresh = generator->estimated_cycles(space.default_tiling());
  const auto within = [&](const Tiling& other, double credit) {
    const auto cycles = generator->estimated_cycles(other);
    return fresh && cycles && *cycles <= credit * *fresh;
  };
  if (within(tiling, kCredit)) return tiling;
  Tiling mixed = space.default_tiling();
  for (std::size_t i = 0; i < mixed.size(); ++i) {
    if (!generator->alike(i, tiling, mixed)) continue;
    Tiling wider = mixed;
    wider[i] = tiling[i];
    const auto legal = space.normalize(std::move(wider));
    if (legal && within(*legal, 1.005)) mixed = *legal;
  }
  return mixed == space.default_tiling() ? std::nullopt : std::optional{mixed};
}

double least_work_share(const search::Space& space) {
  // F(4×4, 3×3) multiplies 36 times where the textbook does 144.
  constexpr double kWinogradShare = 0.25;
  // An A100's or H100's tensor cores do 16 times its float32 rate, and half that in TF32.
  constexpr double kTensorCoreShare = 1.0 / 16;
  for (const search::Knob& knob : space.knobs) {
    if (!knob.name.ends_with("algorithm")) continue;
    const std::string& last = knob.labels[static_cast<std::size_t>(knob.values.back())];
    if (last == "mma" || last == "tf32") return kTensorCoreShare;
  }
  const auto winograd = [&](const Tiling& tiling) { return uses_winograd(space, tiling); };
  const search::Knob* pairs = pairs_knob(space.knobs);
  const double direct = pairs != nullptr && pairs->values.size() > 1 ? 0.5 : 1;
  return std::ranges::any_of(space.starts, winograd) ? kWinogradShare : direct;
}

}  // namespace aoe::kernels
