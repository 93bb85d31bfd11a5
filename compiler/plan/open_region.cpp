#include "compiler/plan/open_region.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/generator.h"
#include "compiler/plan/appends.h"
#include "compiler/plan/package.h"
#include "graph/analysis/open_sizes.h"
#include "graph/dense_images.h"
#include "graph/key.h"
#include "graph/shapes.h"

namespace aoe::plan {
namespace {

namespace om = runtime::om;
using graph::Dims;
using graph::Extent;
using graph::Optimized;
using graph::Piece;
using graph::ValueId;

void require_uniform(bool holds) {
  if (!holds) throw NotUniform("its kernels would differ from one size to another");
}

using OpenExtents = std::vector<std::set<std::int64_t>>;

/// Adds, for each instance, the open extents of the values that depend on no input, such as a
/// table's rows at the positions 0, 1, 2, … Those would otherwise be taken for constants.
template <class Instance>
void add_extents_of_constants(const std::vector<Instance>& instances, OpenExtents& extents) {
  const graph::Graph& first = instances[0].graph;
  std::vector<bool> varies(first.values.size());
  for (const ValueId id : first.inputs) varies[id] = first.values[id].role != graph::Role::Constant;
  for (const graph::Node& node : first.nodes) {
    const bool reads = std::ranges::any_of(node.inputs, [&](ValueId id) { return varies[id]; });
    for (const ValueId id : node.outputs) {
      varies[id] = reads;
      for (std::size_t axis = 0; !reads && axis < first.type(id).rank(); ++axis) {
        Dims own;
        for (const Instance& one : instances) own.push_back(one.graph.type(id).shape.at(axis));
        if (std::ranges::min(own) == std::ranges::max(own)) continue;
        for (std::size_t i = 0; i < own.size(); ++i) extents[i].insert(own[i]);
      }
    }
  }
}

void check_alike(const std::vector<Optimized>& all) {
  const auto alike = [](const Piece& a, const Piece& b) {
    return a.inputs == b.inputs && a.outputs == b.outputs && a.runs_once == b.runs_once &&
           !a.opaque;
  };
  for (const Optimized& one : all) {
    require_uniform(one.graph.values.size() == all[0].graph.values.size() &&
                    one.graph.outputs == all[0].graph.outputs &&
                    std::ranges::equal(one.pieces, all[0].pieces, alike));
  }
}

/// Whether a piece that runs once differs between the instances.
bool has_open_constant(const std::vector<Optimized>& all) {
  const auto same = [](const Piece& a, const Piece& b) {
    return !a.runs_once || a.subgraph.values == b.subgraph.values;
  };
  return !std::ranges::all_of(all, [&](const Optimized& one) {
    return std::ranges::equal(one.pieces, all[0].pieces, same);
  });
}

void make_images_dense(std::vector<Optimized>& all) {
  std::vector<bool> open_windows;
  for (std::size_t p = 0; p < all[0].pieces.size(); ++p) {
    const graph::Subgraph& subgraph = all[0].pieces[p].subgraph;
    const graph::Node* heavy = heavy_node(subgraph);
    const auto differs = [&](const Optimized& one) {
      return one.pieces[p].subgraph.values != subgraph.values;
    };
    open_windows.push_back(heavy != nullptr && window_shapes(subgraph, *heavy) &&
                           std::ranges::any_of(all, differs));
  }
  for (Optimized& one : all) {
    std::size_t p = 0;
    for (Piece& piece : std::exchange(one.pieces, {})) {
      if (open_windows[p++]) {
        graph::add_with_dense_images(one.graph, std::move(piece), one.pieces);
      } else {
        one.pieces.push_back(std::move(piece));
      }
    }
  }
}

/// Finds the expression of everything that differs between the instances.
class RegionOpener {
 public:
  RegionOpener(std::vector<Optimized>& all, const Sampling& sampling, OpenRegion& open)
      : all_(all), sampling_(sampling), open_(open) {
    for (const Optimized& one : all) locations_.push_back(graph::locate_values(one.graph));
  }

  std::size_t position_of(const Extent& extent) {
    graph::Extents& extents = open_.region.sizes.extents;
    const auto [entry, added] = positions_.try_emplace(extent, extents.size());
    if (added) extents.push_back(extent);
    return entry->second;
  }

  void open_piece(std::size_t p) {
    Piece& piece = all_[0].pieces[p];
    om::RegionSizes::OpenStep step;
    std::vector<std::size_t> owner_bytes;
    Extent written;
    bool moves = false;
    for (const auto* ids : {&piece.inputs, &piece.outputs}) {
      for (const ValueId id : *ids) {
        const graph::Value& value = all_[0].graph.values[id];
        if (value.role == graph::Role::Scalar) continue;
        const std::int64_t width = element_bytes(value.type.dtype);
        const ValueId owner = locations_[0][id].owner;
        const Extent offset = fit([&](std::size_t i) {
          require_uniform(locations_[i][id].owner == owner);
          return locations_[i][id].offset;
        });
        moves = moves || (value.role == graph::Role::Constant && !offset.constant());
        step.offsets.push_back(position_of(offset * width));
        owner_bytes.push_back(position_of(elements_of(owner) * width));
        if (ids == &piece.outputs) written = written + elements_of(id);
      }
    }
    const graph::Opened opened = opened_subgraph(p);
    // What runs once, and what is packed once, must be the same at every size.
    require_uniform(!moves && !(piece.runs_once && !opened.sizes.empty()));
    if (piece.runs_once) return;
    for (const Dims& size : opened.sizes) step.sizes.push_back(position_of(fitted(size)));
    step.written = position_of(written);
    piece.subgraph = opened.subgraph;
    open_.region.sizes.steps.push_back(std::move(step));
    open_.owner_bytes.push_back(std::move(owner_bytes));
  }

 private:
  [[nodiscard]] Extent fitted(const Dims& values) const {
    const std::optional<Extent> extent = sampling_.fitter.fit(values);
    if (!extent) throw NotUniform("one of its sizes has no simple expression");
    return *extent;
  }

  template <class ValueIn>
  [[nodiscard]] Extent fit(const ValueIn& value_in) const {
    Dims values;
    for (std::size_t i = 0; i < all_.size(); ++i) values.push_back(value_in(i));
    return fitted(values);
  }

  [[nodiscard]] Extent elements_of(ValueId id) const {
    Extent elements = 1;
    for (std::size_t axis = 0; axis < all_[0].graph.type(id).rank(); ++axis) {
      const Extent size = fit([&](std::size_t i) { return all_[i].graph.type(id).shape.at(axis); });
      sampling_.fitter.add(size);
      elements = elements * size;
    }
    return elements;
  }

  graph::Opened opened_subgraph(std::size_t p) {
    std::vector<graph::Subgraph> instances;
    for (const Optimized& one : all_) instances.push_back(one.pieces[p].subgraph);
    std::optional<graph::Opened> opened = graph::open_subgraph(
        instances, [&](const Dims& values) { return fitted(values).evaluate(sampling_.typical); });
    // The typical sizes may be ones that the model does not accept.
    if (!opened)
      opened = graph::open_subgraph(instances, [](const Dims& values) { return values[0]; });
    require_uniform(opened.has_value());
    const graph::Subgraph& subgraph = opened.value().subgraph;
    if (supported_.insert(graph::make_key(subgraph, 1).text()).second) {
      if (const auto why = compiler::unsupported(subgraph)) throw std::invalid_argument(*why);
    }
    return std::move(opened).value();
  }

  std::vector<Optimized>& all_;
  const Sampling& sampling_;
  OpenRegion& open_;
  std::vector<std::vector<graph::ValueLocation>> locations_;
  std::map<Extent, std::size_t> positions_;
  std::set<std::string> supported_;
};

}  // namespace

OpenRegion open_region(std::vector<graph::Model> instances, om::Region region,
                       const std::vector<SizeScalar>& scalars, const Sampling& sampling) {
  // Level 3 fuses and overlaps kernels by their sizes.
  OpenRegion open{.region = std::move(region),
                  .opt_level = std::min(sampling.opt_level, 2),
                  .point = sampling.points[0]};
  open.index_bounds = index_bounds(instances[0].graph);
  for (const graph::Model& other : instances) {
    if (index_bounds(other.graph) != open.index_bounds) std::ranges::fill(open.index_bounds, 0);
  }
  const std::vector<om::Append>& appends = open.region.appends;
  for (const om::Append& append : appends)
    sampling.fitter.add(open.region.outputs[append.output].shape[append.axis] +
                        Extent::symbol(append.spare));
  OpenExtents open_extents(instances.size());
  add_extents_of_constants(instances, open_extents);
  for (std::size_t i = 0; i < instances.size(); ++i) {
    add_spare_rows(instances[i], appends, sampling.points[i]);
    if (instances.size() > 1) graph::lower_volumes(instances[i]);
    graph::lower_quantized(instances[i]);
  }
  const auto optimize_all = [&] {
    std::vector<Optimized> all;
    for (const graph::Model& model : instances) {
      all.push_back(graph::optimize(model.graph, {.level = open.opt_level,
                                                  .open_extents = open_extents[all.size()],
                                                  .weights = model.weights}));
      drop_copies_of_past(all.back(), appends);
    }
    check_alike(all);
    return all;
  };
  std::vector<Optimized> all = optimize_all();
  // A pass may broadcast a constant along an open axis, as when it combines attention's masks.
  if (has_open_constant(all)) {
    add_extents_of_constants(all, open_extents);
    all = optimize_all();
  }
  open.model = std::move(instances[0]);
  make_images_dense(all);
  check_alike(all);
  RegionOpener opener(all, sampling, open);
  for (std::size_t p = 0; p < all[0].pieces.size(); ++p) opener.open_piece(p);
  for (const auto& [size, reciprocal] : scalars)
    open.region.sizes.scalars.push_back({opener.position_of(size), reciprocal});
  open.optimized = std::move(all[0]);
  return open;
}

// The blocks keep the order that the planner gave them for the first instance. At other sizes, each
// starts after the blocks that were below it while it was in use.
void open_arena(const OpenRegion& open, runtime::Program& program, om::RegionSizes& sizes) {
  struct Use {
    std::int64_t start = 0;
    std::size_t bytes = 0, first = 0, last = 0, number = 0;
  };
  std::map<std::size_t, Use> uses;
  for (std::size_t s = 0; s < program.steps.size(); ++s) {
    for (std::size_t b = 0; b < program.steps[s].buffers.size(); ++b) {
      const runtime::Place& place = program.steps[s].buffers[b];
      if (place.space != runtime::Place::Arena) continue;
      const std::int64_t within = sizes.extents[sizes.steps[s].offsets[b]].evaluate(open.point);
      uses.try_emplace(place.index, Use{place.offset - within, open.owner_bytes[s][b], s})
          .first->second.last = s;
    }
  }
  std::vector<Use*> order;
  for (auto& [block, use] : uses) order.push_back(&use);
  std::ranges::stable_sort(order, {}, &Use::start);
  for (Use* use : order) {
    use->number = sizes.blocks.size();
    sizes.blocks.push_back({use->bytes});
  }
  std::ranges::stable_sort(order, {}, &Use::first);
  std::vector<const Use*> live;
  for (const Use* use : order) {
    std::erase_if(live, [&](const Use* other) { return other->last < use->first; });
    for (const Use* other : live) {
      const auto [lower, upper] = std::minmax(use->number, other->number);
      sizes.blocks[upper].below.push_back(lower);
    }
    live.push_back(use);
  }
  for (runtime::Step& step : program.steps) {
    for (runtime::Place& place : step.buffers) {
      if (place.space == runtime::Place::Arena) place.index = uses.at(place.index).number;
      place.offset = 0;
    }
  }
  program.arena_bytes = 0;
}

}  // namespace aoe::plan
