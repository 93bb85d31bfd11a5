#include "converter/regions/schedule.h"

#include <algorithm>
#include <boost/pending/disjoint_sets.hpp>
#include <map>
#include <set>
#include <unordered_map>

#include "converter/regions/instances.h"

namespace aoe::regions {
namespace {

using Positions = std::vector<std::size_t>;

/// Whether the host computes the node without touching its elements.
bool only_renames(const NodeDef& node) {
  const std::string op = op_of(node);
  return op == "Reshape" || op == "Identity" || op == "Flatten" || op == "Squeeze" ||
         op == "Unsqueeze";
}

/// Host nodes get even stages, as early as they can run. Region nodes get odd ones, as late as they
/// can, so that what is needed only at the end is not cut in two by a host node on the way.
class Scheduler {
 public:
  Scheduler(const Body& body, const Values& values)
      : body_(body), values_(values), stages_(body.nodes.size()) {
    for (std::size_t n = 0; n < body.nodes.size(); ++n) {
      for (const std::string& name : body.nodes[n].def.outputs) producers_[name] = n;
      for (const Definition& definition : body.nodes[n].definitions)
        definers_[definition.symbol] = n;
      in_region_.push_back(body.nodes[n].fits_region);
    }
    for (std::size_t n = 0; n < body.nodes.size(); ++n) {
      Names named = values_read(body.nodes[n], values, false);
      Positions& needed = needs_.emplace_back(nodes_behind(named, body.nodes[n].def.outputs));
      std::erase(needed, n);
    }
    std::vector<bool> live(body.nodes.size());
    for (const std::size_t n : nodes_behind(body.results, {})) live[n] = true;
    for (std::size_t n = live.size(); n-- > 0;) {
      if (!live[n]) continue;
      live_.push_back(n);
      for (const std::size_t other : needs_[n]) live[other] = true;
    }
    std::ranges::reverse(live_);
  }

  std::vector<Stage> run() && {
    assign_stages();
    while (move_small_groups_to_host()) assign_stages();
    std::map<std::size_t, Stage> by_number;
    for (const std::size_t n : live_) {
      by_number[stages_[n]].nodes.push_back(n);
      by_number[stages_[n]].is_region = in_region_[n];
    }
    std::vector<Stage> stages;
    for (auto& [number, stage] : by_number) stages.push_back(std::move(stage));
    return stages;
  }

 private:
  /// The nodes that compute the values `read`, or that set a symbol of those or of `written`.
  [[nodiscard]] Positions nodes_behind(const Names& read, const Names& written) const {
    std::set<std::size_t> nodes;
    std::set<std::size_t> symbols;
    for (const Names* names : {&read, &written}) {
      for (const std::string& name : *names) {
        if (name.empty()) continue;
        const Facts& facts = values_[name];
        for (const Extent& size : facts.shape.value_or(Extents{}))
          body_.sizes.collect_symbols(size, symbols);
        for (const std::optional<Extent>& size : facts.elements.value_or(PartialExtents{}))
          body_.sizes.collect_symbols(size.value_or(0), symbols);
        if (names == &read && !facts.is_static() && producers_.contains(name))
          nodes.insert(producers_.at(name));
      }
    }
    for (const std::size_t symbol : symbols) {
      if (definers_.contains(symbol)) nodes.insert(definers_.at(symbol));
    }
    return {nodes.begin(), nodes.end()};
  }

  void assign_stages() {
    std::size_t last = 1;
    for (const std::size_t n : live_) {
      std::size_t stage = 0;
      for (const std::size_t other : needs_[n]) stage = std::max(stage, stages_[other]);
      stages_[n] = stage + std::size_t{(stage % 2 == 1) != in_region_[n]};
      if (in_region_[n]) last = std::max(last, stages_[n]);
    }
    Positions latest(stages_.size(), last);
    for (std::size_t i = live_.size(); i-- > 0;) {
      const std::size_t n = live_[i];
      if (in_region_[n]) stages_[n] = latest[n] - (1 - latest[n] % 2);
      for (const std::size_t other : needs_[n]) latest[other] = std::min(latest[other], stages_[n]);
    }
  }

  /// The elements that the node writes at the typical sizes. A node that the host would run slowly
  /// counts as many.
  [[nodiscard]] double work(std::size_t n) const {
    const NodeDef& node = body_.nodes[n].def;
    if (!host::is_implemented(node.op)) return kLeastWork;
    double elements = 0;
    for (const std::string& name : node.outputs) {
      if (name.empty() || only_renames(node)) continue;
      double own = 1;
      for (const Extent& size : values_[name].shape.value()) {
        // An open size may be far larger than the typical one.
        own *= static_cast<double>(
            std::max<std::int64_t>(body_.sizes.typical(size), size.constant() ? 0 : 4));
      }
      elements += own;
    }
    return elements;
  }

  bool move_small_groups_to_host() {
    boost::disjoint_sets_with_storage<> groups(stages_.size());
    for (const std::size_t n : live_) {
      for (const std::size_t other : needs_[n]) {
        if (in_region_[n] && stages_[other] == stages_[n]) groups.union_set(n, other);
      }
    }
    std::vector<double> totals(stages_.size());
    for (const std::size_t n : live_) totals[groups.find_set(n)] += in_region_[n] ? work(n) : 0;
    bool moved = false;
    for (const std::size_t n : live_) {
      if (!in_region_[n] || totals[groups.find_set(n)] >= kLeastWork) continue;
      in_region_[n] = false;
      moved = true;
    }
    return moved;
  }

  /// Below this, starting the threads takes as long as the host needs for the work.
  static constexpr double kLeastWork = 1 << 15;

  const Body& body_;
  const Values& values_;
  std::unordered_map<std::string, std::size_t> producers_;
  std::map<std::size_t, std::size_t> definers_;
  std::vector<Positions> needs_;
  Positions live_;
  std::vector<bool> in_region_;
  Positions stages_;
};

}  // namespace

Names values_read(const RunNode& node, const Values& values, bool in_region) {
  Names names;
  for (std::size_t i = 0; i < node.def.inputs.size(); ++i) {
    const std::string& name = node.def.inputs[i];
    if (!name.empty() && (!in_region || is_read_at_run_time(node.def, i, values)))
      names.push_back(name);
  }
  for (const Body& body : node.bodies) {
    std::set<std::string> inner(body.results.begin(), body.results.end());
    for (const RunNode& each : body.nodes) {
      for (std::string& name : values_read(each, values, false)) inner.insert(std::move(name));
    }
    for (const std::string& name : body.parameters) inner.erase(name);
    for (const RunNode& each : body.nodes) {
      for (const std::string& name : each.def.outputs) inner.erase(name);
    }
    names.insert(names.end(), inner.begin(), inner.end());
  }
  return names;
}

std::vector<Stage> schedule(const Body& body, const Values& values) {
  return Scheduler(body, values).run();
}

}  // namespace aoe::regions
