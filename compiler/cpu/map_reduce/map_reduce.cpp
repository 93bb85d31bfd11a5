// The map-reduce family's space. It computes fused chains of pointwise operators and reductions.
//
//   chain.h      splits the axes into outer axes and pass axes, and the work into passes
//   schedule.h   the knobs, and the tiles and tasks that follow from them
//   tasks.h      the same at the sizes of a call, if some are open
//   cursor.h     evaluates the chain at one vector of its domain
//   passes.h     the loops and stages around that
//   bands.h      other loops, for reducing the columns of a wide matrix
//   relayout.h   transposes the buffers that have another layout
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "compiler/cpu/family.h"
#include "compiler/cpu/map_reduce/bands.h"
#include "compiler/cpu/map_reduce/passes.h"
#include "compiler/cpu/map_reduce/relayout.h"
#include "compiler/cpu/map_reduce/tasks.h"
#include "graph/analysis/cost.h"
#include "graph/analysis/fusion.h"

namespace aoe::compiler::cpu {
namespace {

using graph::ValueId;
using map_reduce::ChainKnobs;
using map_reduce::MapReduceSchedule;
using map_reduce::Prefetch;
using search::Tiling;

enum KnobIndex : std::uint8_t { Blocks, Parts, Jam, Unroll, Cache, Fetch, Side, Band };

/// With fewer instructions than this, a task ends before another thread has woken.
constexpr std::int64_t kMinTaskCost = 8192;
/// A limit on the instructions in the unrolled bodies of all passes, which bounds the compile time.
constexpr std::int64_t kMaxCode = 512;
constexpr std::int64_t kDefaultCode = 128;
constexpr std::int64_t kMaxCopies = 16;
constexpr std::int64_t kDefaultSide = 64;
constexpr std::int64_t kDefaultBand = 32;

ChainKnobs knobs_of(const Tiling& tiling) {
  return {tiling[Blocks], tiling[Parts],      tiling[Jam],
          tiling[Unroll], tiling[Cache] != 0, static_cast<Prefetch>(tiling[Fetch]),
          tiling[Band]};
}

Tiling tiling_of(const ChainKnobs& settings) {
  return {settings.blocks, settings.parts,         settings.jam,
          settings.unroll, settings.cache ? 1 : 0, static_cast<std::int64_t>(settings.prefetch),
          kDefaultSide,    settings.band};
}

/// 1, and small multiples of the thread count, up to the first that reaches `most`.
graph::Dims task_counts(std::int64_t threads, std::int64_t most) {
  graph::Dims counts{1};
  for (std::int64_t few = 2; few < threads && counts.back() < most; few *= 2) counts.push_back(few);
  for (std::int64_t each = 1; each <= 32 && counts.back() < most; each *= 2) {
    if (each * threads > 1) counts.push_back(each * threads);
  }
  return counts;
}

class MapReduceFamily final : public CpuFamily {
 public:
  MapReduceFamily(const graph::Subgraph& subgraph, const Target& target)
      : subgraph_(subgraph),
        target_(target),
        chain_(map_reduce::with_one_layout(subgraph), target.chip.lanes()) {
    for (const map_reduce::Pass& pass : chain_.passes) cost_ += pass.cost;
    for (const ValueId id : graph::buffer_values(subgraph)) {
      if (subgraph.type(id) != chain_.graph.type(id)) chain_.copies.push_back(id);
    }
    const graph::Node& first = subgraph.nodes.front();
    if (chain_.copies.empty() || subgraph.nodes.size() > 1 || first.op != graph::Opcode::Copy)
      return;
    const graph::TensorType& from = subgraph.type(first.inputs[0]);
    const graph::DType to = subgraph.type(first.outputs[0]).dtype;
    only_transposes_ =
        from.rank() > 0 && (from.dtype == to ||
                            (graph::is_float(from.dtype) && graph::is_float(to) &&
                             (from.dtype == graph::DType::Float32 || to == graph::DType::Float32)));
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    const auto up_to = [&](std::size_t axis) {
      const std::int64_t units = only_transposes_ ? 1 : chain_.units(axis);
      graph::Dims values = geometric_values(1, std::min(units, kMaxCopies));
      // Offer the whole of a short axis, which leaves no tail.
      values.back() = std::min(values.back(), units);
      return values;
    };
    return {{"blocks",
             task_counts(target_.threads,
                         chain_.copies.empty() ? chain_.units(chain_.outer_axes) : vectors())},
            {"parts", task_counts(target_.threads,
                                  only_transposes_ ? 1 : chain_.units(chain_.pass_axes) / 16)},
            {"jam", up_to(chain_.outer_axes.back())},
            {"unroll", up_to(chain_.pass_axes.back())},
            {"cache", {0, 1}},
            {"prefetch", {0, 1, 2}, {"none", "tile", "ahead"}},
            {"side",
             chain_.copies.empty() ? graph::Dims{kDefaultSide} : graph::Dims{16, 32, 64, 128, 256}},
            {"band", can_band() ? graph::Dims{0, 8, 16, 32, 64} : graph::Dims{0}}};
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    const ChainKnobs usual = default_knobs();
    std::vector<ChainKnobs> all(7, usual);
    all[1].prefetch = usual.prefetch == Prefetch::None ? Prefetch::Ahead : Prefetch::None;
    all[2].blocks = all[2].parts = 1;
    all[3].blocks = all[4].parts = target_.threads;
    all[3].parts = all[4].blocks = 1;
    all[3].band = all[6].band = 0;
    all[5].jam = all[5].unroll = 1;
    std::vector<Tiling> tilings(all.size());
    std::ranges::transform(all, tilings.begin(), tiling_of);
    return tilings;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    const ChainKnobs used = MapReduceSchedule(chain_, knobs_of(tiling)).settings;
    if (used.band > 0) tiling[Blocks] = tiling[Unroll] = 1;
    tiling[Cache] = used.cache ? 1 : 0;
    tiling[Fetch] = only_transposes_ ? 0 : static_cast<std::int64_t>(used.prefetch);
    return tiling;
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const std::int64_t copies = tiling[Jam] * tiling[Unroll];
    const auto accumulators = [&](const map_reduce::Pass& pass) {
      return copies * std::ssize(pass.reductions);
    };
    return tiling[Blocks] * tiling[Parts] <= 32 * std::int64_t{target_.threads} &&
           (copies == 1 || (copies <= kMaxCopies && copies * cost_ <= kMaxCode &&
                            accumulators(std::ranges::max(chain_.passes, {}, accumulators)) <=
                                target_.chip.vector_registers()));
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const MapReduceSchedule schedule(chain_, knobs_of(tiling));
    const ChainKnobs& used = schedule.settings;
    const auto log = [](std::int64_t value) { return std::log2(static_cast<double>(value)); };
    const std::int64_t tasks = used.blocks * used.parts;
    return {log(tasks),
            load_balance(tasks, target_.threads),
            used.parts > 1 ? static_cast<double>(chain_.passes.size()) : 1,
            log(used.jam * used.unroll),
            log((used.band > 0 ? used.band : schedule.part_units) * used.jam),
            static_cast<double>(schedule.tiles * used.jam) /
                static_cast<double>(chain_.units(chain_.outer_axes))};
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const auto relayout = [&](const map_reduce::StridedBuffer& to,
                              const map_reduce::StridedBuffer& from) {
      const TaskRule rule = task_rule(tiling[Blocks] * tiling[Parts]);
      map_reduce::emit_relayout(code, to, from, tiling[Side], chain_task_count(code, chain_, rule));
    };
    const auto given = [&](ValueId id) {
      return map_reduce::StridedBuffer{code.argument(id), subgraph_, id};
    };
    if (only_transposes_) {
      relayout(given(subgraph_.outputs[0]), given(subgraph_.nodes[0].inputs[0]));
      return;
    }
    map_reduce::Arguments arguments;
    for (const ValueId id : subgraph_.inputs) arguments[id] = code.argument(id);
    for (const ValueId id : subgraph_.outputs) arguments[id] = code.argument(id);
    const auto copy = [&](ValueId id) {
      return map_reduce::StridedBuffer{arguments[id], chain_.graph, id, true};
    };
    for (const ValueId id : chain_.copies) {
      arguments[id] = code.shared("transposed", map_reduce::dense_elements(chain_.axes, id));
      if (chain_.producer(id) == nullptr) relayout(copy(id), given(id));
    }
    const MapReduceSchedule schedule(chain_, knobs_of(tiling));
    const TaskRule rule = task_rule(schedule.settings.blocks * schedule.settings.parts);
    if (schedule.settings.band > 0) {
      map_reduce::emit_bands(code, chain_, schedule, rule, arguments);
    } else {
      map_reduce::emit_passes(code, chain_, schedule, rule, arguments);
    }
    for (const ValueId id : chain_.copies) {
      if (chain_.producer(id) != nullptr) relayout(given(id), copy(id));
    }
  }

 private:
  [[nodiscard]] bool can_band() const {
    return chain_.passes_down_columns() && !only_transposes_ &&
           loop_extent(chain_.axes.back()).constant();
  }

  [[nodiscard]] std::int64_t vectors() const {
    return chain_.units(chain_.outer_axes) * chain_.units(chain_.pass_axes);
  }
  /// Roughly, the instructions of the whole kernel.
  [[nodiscard]] std::int64_t work() const {
    return vectors() * cost_ + graph::buffer_bytes(subgraph_) / 32;
  }
  [[nodiscard]] TaskRule task_rule(std::int64_t tasks) const {
    const std::int64_t least = kMinTaskCost * vectors() / std::max(work(), vectors());
    return {tasks, vectors(), std::max<std::int64_t>(least, 1), target_.threads};
  }

  /// 2 if the outermost axis is an open batch that is typically 1, which a subgraph holds as 2, and
  /// otherwise 1. A single pass, or passes down columns, are planned as if that axis were not
  /// there.
  [[nodiscard]] std::int64_t overstated_batch() const {
    const bool has_batch = (chain_.passes.size() == 1 || !chain_.passes_along_vectors()) &&
                           chain_.pass_axes.front() > 1 && !loop_extent(chain_.axes[1]).constant();
    return has_batch && chain_.axes[1].extent == 2 ? 2 : 1;
  }

  [[nodiscard]] ChainKnobs default_knobs() const {
    ChainKnobs settings = default_registers();
    const std::int64_t pass_units = chain_.units(chain_.pass_axes);
    const std::int64_t tile_bytes = pass_units * settings.jam * chain_.lanes * 4;
    settings.cache = 4 * tile_bytes <= target_.chip.l2_bytes;

    const std::int64_t batch = overstated_batch();
    const std::int64_t bytes = graph::buffer_bytes(subgraph_) / batch;
    const std::int64_t near_bytes = target_.threads * target_.chip.l2_bytes;
    const bool rereads_rows =
        chain_.passes.size() > 1 && chain_.passes_along_vectors() && chain_.pass_axes.size() == 1;
    if (rereads_rows && settings.cache && 2 * bytes > near_bytes) {
      settings.prefetch = Prefetch::Tile;
    } else if (bytes > (chain_.passes_along_vectors() ? 4 : 1) * near_bytes) {
      settings.prefetch = Prefetch::Ahead;
    }

    const std::int64_t tasks = std::clamp<std::int64_t>(work() / kMinTaskCost, 1, target_.threads);
    // Threads that split rows by columns prefetch each other's cache lines, and run at half speed.
    const bool own_memory = chain_.passes_along_vectors() ||
                            chain_.pass_axes.front() > (batch == 2 ? 2U : 1U) ||
                            pass_units < 16 * tasks;
    const std::int64_t tiles = ir::ceil_div(MapReduceSchedule(chain_, settings).tiles, batch);
    const bool even = load_balance(tiles, static_cast<int>(tasks)) > 0.8;
    // If all the data is in the cache, it is faster to keep the sums in registers for a whole pass.
    const bool streams = bytes > near_bytes || (tasks > 1 && !chain_.reduces());
    if (can_band() && !own_memory && streams) {
      // Each vector of a tile takes up to four registers. Do not split a row that nearly fits.
      const std::int64_t comfortable = target_.chip.vector_registers() / 8;
      if (2 * settings.jam > 3 * comfortable) settings.jam = comfortable;
      settings.band = kDefaultBand;
      settings.parts = tasks;
    } else if (only_transposes_ || (own_memory && even) || pass_units < 2 * tasks) {
      settings.blocks = tasks;
    } else {
      settings.parts = tasks;
    }
    return settings;
  }

  /// Chooses `jam` and `unroll`.
  [[nodiscard]] ChainKnobs default_registers() const {
    const std::int64_t across = chain_.units(chain_.outer_axes.back());
    const std::int64_t along = chain_.units(chain_.pass_axes.back());
    std::int64_t copies = 4;
    while (copies > 1 && copies * cost_ > kDefaultCode) copies /= 2;
    if (chain_.passes_along_vectors()) {
      // The reductions of a short row form one dependency chain, so interleave several rows.
      // An open row, as in a softmax over tokens, is often shorter than the typical one.
      const bool is_open =
          chain_.passes.size() > 1 && !loop_extent(chain_.axes[chain_.pass_axes.back()]).constant();
      if (chain_.reduces() && chain_.units(chain_.pass_axes) <= (is_open ? 32 : 8))
        return {.jam = std::min(across, copies)};
      return {.unroll = std::min(along, copies)};
    }
    // A tile as wide as the row reads memory in order.
    const ChainKnobs whole{.jam = across,
                           .unroll = std::clamp<std::int64_t>(copies / across, 1, along)};
    return valid(tiling_of(whole)) ? whole : ChainKnobs{.jam = std::min(across, copies)};
  }

  graph::Subgraph subgraph_;
  Target target_;
  map_reduce::Chain chain_;
  /// The instructions of all passes for one vector.
  std::int64_t cost_ = 0;
  bool only_transposes_ = false;
};

}  // namespace

FamilyPointer make_map_reduce(const graph::Subgraph& subgraph, const Target& target) {
  if (const auto why = graph::why_not_subgraph(subgraph)) throw std::invalid_argument(*why);
  return std::make_unique<MapReduceFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
