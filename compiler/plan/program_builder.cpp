#include "compiler/plan/program_builder.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "compiler/plan/arena.h"

namespace aoe::plan {
namespace {

using graph::Role;
using graph::ValueId;
using runtime::Place;

class ProgramBuilder {
 public:
  ProgramBuilder(const graph::Optimized& optimized, const graph::OptimizeOptions& options,
                 std::span<const std::size_t> kernels, std::span<const PlannedKernel> entries)
      : optimized_(optimized),
        graph_(optimized.graph),
        kernels_(kernels),
        entries_(entries),
        locations_(graph::locate_values(graph_)) {
    std::size_t inputs = 0;
    for (const ValueId id : graph_.inputs) {
      const Role role = graph_.values[id].role;
      if (role == Role::Scalar) scalars_.emplace(id, scalars_.size());
      if (role == Role::Tensor) places_[id] = {Place::Input, inputs++};
      if (role == Role::Constant)
        places_[id] = {Place::Constant, add_constant(graph_.type(id).span_bytes())};
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i)
      places_[owner(graph_.outputs[i])] = {Place::Output, i};
    // Only the order of the steps keeps an in-place update after the readers of its input, so such
    // a program runs no steps concurrently.
    const auto overlap = optimized.choices.find("overlap");
    assign_times(overlap != optimized.choices.end() && overlap->second && options.in_place.empty());
    place_computed_values();
  }

  runtime::Program finish() && {
    std::optional<std::size_t> previous;
    for (std::size_t p = 0; p < kernels_.size(); ++p) {
      runtime::Step step = step_of(optimized_.pieces[p], kernels_[p]);
      if (optimized_.pieces[p].runs_once) {
        for (const ValueId id : optimized_.pieces[p].outputs) {
          const Place& place = places_.at(owner(id));
          if (place.space == Place::Constant)
            folding_writers_[place.index].push_back(folding_.size());
        }
        folding_.emplace_back(std::move(step));
        continue;
      }
      step.alongside = std::exchange(previous, times_[p]) == times_[p];
      pack_constants(step, source_of(p));
      program_.steps.push_back(std::move(step));
    }
    for (std::size_t i = 0; i < folding_.size(); ++i) move_to_setup(i);
    return std::move(program_);
  }

 private:
  /// A kernel, and the places of its buffers.
  using PackingKey =
      std::pair<std::size_t, std::vector<std::tuple<Place::Space, std::size_t, std::int64_t>>>;

  [[nodiscard]] ValueId owner(ValueId id) const { return locations_[id].owner; }
  [[nodiscard]] const compiler::Source& source_of(std::size_t piece) const {
    return entries_[kernels_[piece]].source;
  }

  std::size_t add_constant(std::int64_t bytes) {
    program_.constants.push_back({bytes});
    return program_.constants.size() - 1;
  }

  /// Gives each piece a time step. Pieces with the same time run concurrently.
  void assign_times(bool concurrent) {
    std::size_t time = 0;
    std::set<ValueId> written;
    for (std::size_t p = 0; p < optimized_.pieces.size(); ++p) {
      const graph::Piece& piece = optimized_.pieces[p];
      if (!optimized_.pieces[p].runs_once) {
        if (!concurrent || std::ranges::any_of(piece.inputs, [&](ValueId id) {
              return written.contains(owner(id));
            })) {
          ++time;
          written.clear();
        }
        if (!written.empty()) concurrent_times_.insert(time);
        for (const ValueId id : piece.outputs) written.insert(owner(id));
        for (const ValueId id : piece.inputs) last_reader_[owner(id)] = p;
      }
      times_.push_back(time);
    }
  }

  /// An input in the arena that a chain or an epilogue reads for the last time, and so may
  /// overwrite with `output`. Its cache lines are loaded already.
  [[nodiscard]] std::optional<ValueId> reusable_input(
      std::size_t p, ValueId output, const std::map<ValueId, std::size_t>& blocks) const {
    const graph::Piece& piece = optimized_.pieces[p];
    const graph::Node* heavy = graph::heavy_node(piece.subgraph);
    if ((heavy != nullptr && !source_of(p).properties.epilogue_in_place) ||
        owner(output) != output || concurrent_times_.contains(times_[p])) {
      return std::nullopt;
    }
    for (std::size_t i = 0; i < piece.inputs.size(); ++i) {
      if (heavy != nullptr && std::ranges::count(heavy->inputs, piece.subgraph.inputs[i]) > 0)
        continue;
      const ValueId id = piece.inputs[i];
      const auto same_buffer = [&](ValueId other) { return owner(other) == owner(id); };
      if (blocks.contains(owner(id)) && last_reader_.at(owner(id)) == p &&
          locations_[id].offset == 0 && graph_.type(id) == graph_.type(output) &&
          std::ranges::count_if(piece.inputs, same_buffer) == 1) {
        return owner(id);
      }
    }
    return std::nullopt;
  }

  void place_computed_values() {
    std::vector<Lifetime> lifetimes;
    // The block of each arena value that has not been overwritten by a later one.
    std::map<ValueId, std::size_t> blocks;
    std::map<ValueId, std::size_t> block_of;
    for (std::size_t p = 0; p < optimized_.pieces.size(); ++p) {
      for (const ValueId id : optimized_.pieces[p].outputs) {
        const ValueId buffer = owner(id);
        const std::int64_t bytes = graph_.type(buffer).span_bytes();
        if (places_.contains(buffer)) continue;
        if (optimized_.pieces[p].runs_once) {
          places_[buffer] = {Place::Constant, add_constant(bytes)};
          continue;
        }
        if (const auto reused = reusable_input(p, id, blocks)) {
          blocks[buffer] = blocks.extract(*reused).mapped();
        } else if (blocks.try_emplace(buffer, lifetimes.size()).second) {
          lifetimes.push_back({bytes, times_[p]});
        }
        block_of[buffer] = blocks[buffer];
        const auto reader = last_reader_.find(buffer);
        lifetimes[blocks[buffer]].last = times_[reader == last_reader_.end() ? p : reader->second];
      }
    }
    program_.arena_bytes = pack_arena(lifetimes);
    for (const auto& [id, block] : block_of)
      places_[id] = {Place::Arena, block, lifetimes[block].offset};
  }

  [[nodiscard]] runtime::Step step_of(const graph::Piece& piece, std::size_t kernel) const {
    runtime::Step step{.kernel = kernel, .sizes = piece.sizes};
    for (const auto* ids : {&piece.inputs, &piece.outputs}) {
      for (const ValueId id : *ids) {
        if (scalars_.contains(id)) {
          step.scalars.push_back(scalars_.at(id));
          continue;
        }
        step.buffers.push_back(places_.at(owner(id)));
        step.buffers.back().offset +=
            locations_[id].offset * graph::element_bytes(graph_.type(id).dtype);
      }
    }
    return step;
  }

  void move_to_setup(std::size_t folding_step) {
    if (auto step = std::exchange(folding_[folding_step], {}))
      program_.setup.push_back(std::move(*step));
  }

  /// Moves the constant-folding steps that `step` needs into the setup, in their order. Scheduling
  /// them this late lets each folded weight be freed before the next one is computed.
  void schedule_folding_for(const runtime::Step& step) {
    std::set<std::size_t> needed;
    for (std::vector<std::size_t> open = runtime::constants_of(step); !open.empty();) {
      const auto writers = folding_writers_.extract(open.back());
      open.pop_back();
      if (writers.empty()) continue;
      for (const std::size_t writer : writers.mapped()) {
        const std::optional<runtime::Step>& waiting = folding_[writer];
        if (!waiting || !needed.insert(writer).second) continue;
        std::ranges::copy(runtime::constants_of(*waiting), std::back_inserter(open));
      }
    }
    for (const std::size_t writer : needed) move_to_setup(writer);
  }

  void pack_constants(runtime::Step& step, const compiler::Source& source) {
    if (source.prepared_bytes == 0) return;
    schedule_folding_for(step);
    runtime::Step packing{step.kernel, step.buffers};
    for (std::size_t i = 0; i < step.buffers.size(); ++i) {
      if (step.buffers[i].space != Place::Constant) packing.buffers[i] = {};
      if (step.buffers[i].space == Place::Constant && !source.used[i]) step.buffers[i] = {};
    }
    // A weight that several steps of one kernel share is packed once.
    PackingKey key{packing.kernel, {}};
    for (const Place& place : packing.buffers)
      key.second.emplace_back(place.space, place.index, place.offset);
    const auto [entry, added] = packed_.try_emplace(std::move(key), program_.constants.size());
    step.packed = entry->second;
    if (!added) return;
    packing.packed = add_constant(source.prepared_bytes);
    program_.setup.push_back(std::move(packing));
  }

  const graph::Optimized& optimized_;
  const graph::Graph& graph_;
  std::span<const std::size_t> kernels_;  ///< For each piece, its position in `entries_`.
  std::span<const PlannedKernel> entries_;
  std::vector<graph::ValueLocation> locations_;
  std::map<ValueId, Place> places_;  ///< For each value that owns a buffer.
  std::map<ValueId, std::size_t> scalars_;
  std::map<ValueId, std::size_t> last_reader_;
  std::vector<std::size_t> times_;
  std::set<std::size_t> concurrent_times_;  ///< The times that have several steps.
  /// The steps that compute constants. Each is taken out when it moves to the setup.
  std::vector<std::optional<runtime::Step>> folding_;
  /// For each constant, the folding steps that write it, until a packing step needs it.
  std::map<std::size_t, std::vector<std::size_t>> folding_writers_;
  std::map<PackingKey, std::size_t> packed_;  ///< The constant that holds each packed weight.
  runtime::Program program_;
};

}  // namespace

runtime::Program build_program(const graph::Optimized& optimized,
                               const graph::OptimizeOptions& options,
                               std::span<const std::size_t> kernels,
                               std::span<const PlannedKernel> entries) {
  return ProgramBuilder(optimized, options, kernels, entries).finish();
}

}  // namespace aoe::plan
