#include "frontend/aten/traced_graph/recorded_step.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "frontend/aten/single_call/strides.h"
#include "frontend/aten/traced_graph/rewrites.h"

namespace aoe::aten {
namespace {

bool only_views(const Event& event) {
  return !event.call.results.empty() && !event.call.results.front().none() &&
         std::ranges::none_of(event.places, &Place::written);
}

void for_each_tensor(std::span<const Event> events,
                     const std::function<void(const Event&, const Tensor&, const Place&)>& visit) {
  for (const Event& event : events) {
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    for (std::size_t i = 0; i < tensors.size(); ++i) visit(event, *tensors[i], event.places[i]);
  }
}

/// Returns a tensor that covers the whole storage: `first` if it does, and otherwise a flat vector.
Tensor base_tensor(const Tensor& first, const Place& place, const Storage& storage) {
  const auto tensor = locate(first, place);
  if (!tensor) return first;
  const std::int64_t elements = storage.bytes / graph::element_bytes(tensor->type.dtype);
  const bool whole = place.offset == 0 && is_dense(tensor->type);
  return whole && tensor->type.elements() == elements ? first
                                                      : Tensor{first.dtype, {elements}, {1}};
}

/// Returns the storages that the step must compute: those that outlive it, and results that the
/// script asked for but never used.
std::set<std::size_t> required_storages(const Step& step) {
  std::set<std::size_t> results;
  std::set<std::size_t> needed;
  for (std::size_t storage = 0; storage < step.storages.size(); ++storage) {
    if (step.storages[storage].kept) results.insert(storage);
  }
  for (auto event = step.events.rbegin(); event != step.events.rend(); ++event) {
    if (only_views(*event)) continue;
    const auto first = std::ranges::find_if(event->places, &Place::written);
    const bool dropped = std::ranges::none_of(event->places, [&](const Place& place) {
      return place.written && (needed.contains(place.storage) || results.contains(place.storage));
    });
    // Autograd clones tensors for gradients, which may not need them after the rewrites.
    if (dropped && first != event->places.end() && event->call.op != "aten.clone.default") {
      results.insert(first->storage);
    }
    for (const Place& place : event->places) needed.insert(place.storage);
  }
  return results;
}

/// Makes a traced graph from each phase of an eager step.
class PhaseSplitter {
 public:
  explicit PhaseSplitter(const Step& step) : step_(step), required_(required_storages(step)) {
    for_each_tensor(step.events, [&](const Event&, const Tensor& tensor, const Place& place) {
      if (bases_.contains(place.storage)) return;
      const Tensor whole = base_tensor(tensor, place, step.storages[place.storage]);
      bases_[place.storage] = {place.storage, whole, whole.strides};
    });
  }

  [[nodiscard]] TracedGraph graph_of(std::size_t first, std::size_t end) const {
    const std::span events = std::span(step_.events).subspan(first, end - first);
    const Phase phase = events.front().phase;
    TracedGraph traced;
    std::ranges::remove_copy_if(events, std::back_inserter(traced.events), only_views);
    std::set<std::size_t> seen;
    std::set<std::size_t> written;
    for (const Event& event : traced.events) {
      const std::size_t results = tensors_of({.results = event.call.results}).size();
      for (std::size_t i = 0; i < event.places.size(); ++i) {
        const Place& place = event.places[i];
        if (place.written) written.insert(place.storage);
        const bool is_argument = i + results < event.places.size();
        if (seen.insert(place.storage).second && is_argument && bases_.contains(place.storage)) {
          traced.inputs.push_back(bases_.at(place.storage));
        }
      }
    }
    for (const std::size_t storage : written) {
      if (required_.contains(storage) && bases_.contains(storage)) {
        traced.outputs.push_back({bases_.at(storage).tensor, {storage}});
      }
    }
    for_each_tensor(std::span(step_.events).subspan(end),
                    [&](const Event& reader, const Tensor& tensor, const Place& place) {
                      if (!written.contains(place.storage) || only_views(reader)) return;
                      const bool saved = phase == Phase::Forward && reader.phase == Phase::Backward;
                      traced.outputs.push_back({tensor, {place.storage, place.offset}, saved});
                    });
    return traced;
  }

  /// Records the layouts that a graph chose, because later graphs receive its results in them.
  void record_layouts(const Partition& partition) {
    for (const std::size_t storage : partition.free_layouts) {
      bases_.at(storage).strides = partition.allocations.at(storage).strides;
    }
  }

 private:
  const Step& step_;
  std::set<std::size_t> required_;
  std::map<std::size_t, TracedGraph::Input> bases_;
};

}  // namespace

void partition_step(const Step& step, const ChangingCalls& changing, const RegionPlanner& planner,
                    const std::function<void(const TracedGraph&, const Partition&)>& done) {
  for (const TracedGraph& traced : step.graphs) done(traced, partition_graph(traced, planner));
  if (!step.graphs.empty()) return;

  const Step rewritten = as_compiled(step);
  const std::vector<Event>& events = rewritten.events;
  PhaseSplitter splitter(rewritten);
  for (std::size_t first = 0, end = 0; first < events.size(); first = end) {
    while (end < events.size() && events[end].phase == events[first].phase) ++end;
    TracedGraph traced = splitter.graph_of(first, end);
    const auto changes = [&](const Event& event) { return changing.contains(event.call); };
    if (std::ranges::any_of(traced.events, changes)) traced.sizing = Sizing::Buckets;
    const Partition partition = partition_graph(traced, planner);
    splitter.record_layouts(partition);
    done(traced, partition);
  }
}

}  // namespace aoe::aten
