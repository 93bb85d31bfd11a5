#include "graph/cut.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "graph/analysis/fusion.h"
#include "graph/analysis/separable.h"

namespace aoe::graph {
namespace {

constexpr std::size_t kNone = std::numeric_limits<std::size_t>::max();
/// The size limit of a fused group. Longer chains gain little more, and take long to compile.
constexpr std::size_t kMaxNodes = 64;

/// Node indices, ascending.
using Group = std::vector<std::size_t>;

bool group_contains(const Group& group, std::size_t node) {
  return std::ranges::binary_search(group, node);
}

/// Heavy operators claim their epilogues first. The remaining nodes start as chains of one, and
/// merge along their edges for as long as the result is a subgraph and makes no cycle. Last,
/// pointwise chains that read the same tensors merge.
class Cutter {
 public:
  Cutter(const Graph& graph, const CutOptions& options)
      : graph_(graph),
        producer_(graph.values.size(), kNone),
        readers_(graph.values.size()),
        is_output_(graph.values.size()),
        group_of_(graph.nodes.size(), kNone),
        groups_(graph.nodes.size()),
        positions_(graph.nodes.size()),
        last_search_(graph.nodes.size()) {
    for (const Node& node : graph.nodes) kinds_.push_back(kind_of(node));
    find_live_nodes();
    if (options.level == 0) return;
    for (std::size_t n = 0; n < kinds_.size(); ++n) {
      if (group_of_[n] == n && is_heavy(graph.nodes[n])) claim_epilogue(n);
    }
    for (std::size_t n = 0; n < kinds_.size() && options.level >= 2 && options.chooser != nullptr;
         ++n) {
      if (group_of_[n] == n && is_depthwise(graph, graph.nodes[n])) claim_neighbours(n, options);
    }
    // So far, only a group's last node has readers outside it.
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      if (!groups_[g].empty()) positions_[g] = groups_[g].back();
    }
    while (merge_chains()) {
    }
    for (std::size_t g = 0; g < groups_.size(); ++g) merge_sibling(g);
  }

  [[nodiscard]] std::vector<Piece> pieces() const {
    std::vector<std::size_t> waiting(groups_.size());
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      for (const std::size_t next : successors(g)) ++waiting[next];
    }
    std::set<std::size_t> ready;
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      if (!groups_[g].empty() && waiting[g] == 0) ready.insert(g);
    }
    std::vector<Piece> pieces;
    while (!ready.empty()) {
      const std::size_t g = ready.extract(ready.begin()).value();
      if (kinds_[g] != OpKind::Alias) pieces.push_back(extract(groups_[g]));
      for (const std::size_t next : successors(g)) {
        if (--waiting[next] == 0) ready.insert(next);
      }
    }
    return pieces;
  }

 private:
  /// Gives each live node a group of its own.
  void find_live_nodes() {
    for (const ValueId id : graph_.outputs) is_output_[id] = true;
    for (std::size_t n = kinds_.size(); n-- > 0;) {
      const Node& node = graph_.nodes[n];
      bool live = kinds_[n] == OpKind::Opaque;
      for (const ValueId id : node.outputs) {
        producer_[id] = n;
        live = live || is_output_[id] || (kinds_[n] != OpKind::Source && !readers_[id].empty());
      }
      if (!live) continue;
      for (const ValueId id : node.inputs) readers_[id].push_back(n);
      assign({n});
    }
    // A source that cannot be inlined needs a kernel of its own: a heavy operator, for example,
    // reads an iota from a buffer.
    for (std::size_t n = 0; n < kinds_.size(); ++n) {
      if (kinds_[n] == OpKind::Source && escapes(graph_.nodes[n].outputs[0], {n})) assign({n});
    }
  }

  void assign(Group group) {
    const std::size_t first = group.front();
    for (const std::size_t n : group) {
      groups_[n].clear();
      group_of_[n] = first;
    }
    groups_[first] = std::move(group);
  }

  [[nodiscard]] bool is_chain(std::size_t g) const {
    return kinds_[g] == OpKind::Pointwise || kinds_[g] == OpKind::Reduction ||
           kinds_[g] == OpKind::Random;
  }

  [[nodiscard]] bool runs_once(std::size_t n) const {
    const std::vector<ValueId>& results = graph_.nodes[n].outputs;
    return !results.empty() && graph_.values[results[0]].role == Role::Constant;
  }

  /// Whether `id` comes from a source node that is copied into the reader's piece.
  [[nodiscard]] bool inlines_source(std::size_t reader, ValueId id) const {
    if (producer_[id] == kNone || kinds_[producer_[id]] != OpKind::Source) return false;
    return graph_.nodes[producer_[id]].op == Opcode::Constant || is_chain(reader);
  }

  [[nodiscard]] bool escapes(ValueId id, const Group& group) const {
    return is_output_[id] || std::ranges::any_of(readers_[id], [&](std::size_t reader) {
             return !group_contains(group, reader) && !inlines_source(reader, id);
           });
  }

  [[nodiscard]] std::set<std::size_t> successors(std::size_t g) const {
    std::set<std::size_t> next;
    for (const std::size_t n : groups_[g]) {
      for (const ValueId id : graph_.nodes[n].outputs) {
        for (const std::size_t reader : readers_[id]) {
          if (group_of_[reader] != g && !inlines_source(reader, id)) next.insert(group_of_[reader]);
        }
      }
    }
    return next;
  }

  /// Whether `n` adds the gradient of a weight to a later one. The later product should take the
  /// sum as its epilogue, or all the terms and their operands would be held until the last is
  /// ready.
  [[nodiscard]] bool adds_later_weight_gradient(std::size_t heavy, std::size_t n) const {
    const auto is_weight_gradient = [&](std::size_t product) {
      const Node& node = graph_.nodes[product];
      return node.op == Opcode::Matmul && graph_.type(node.inputs[0]).rank() == 2 &&
             graph_.type(node.inputs[0]).strides[1] > 1;
    };
    return graph_.nodes[n].op == Opcode::Add && is_weight_gradient(heavy) &&
           std::ranges::any_of(graph_.nodes[n].inputs, [&](ValueId id) {
             const std::size_t other = producer_[id];
             return other != kNone && other > heavy && is_weight_gradient(other);
           });
  }

  /// Fuses the longest run of pointwise readers in which only the last result is used outside the
  /// run. No path can leave such a group and come back, so it makes no cycle.
  void claim_epilogue(std::size_t heavy) {
    if (!takes_epilogue(graph_.nodes[heavy])) return;
    const auto result = [&](std::size_t n) { return graph_.nodes[n].outputs[0]; };
    Group best{heavy};
    Group run{heavy};
    std::set<std::size_t> readers(readers_[result(heavy)].begin(), readers_[result(heavy)].end());
    while (!readers.empty() && run.size() < kMaxNodes) {
      const std::size_t n = readers.extract(readers.begin()).value();
      const auto is_iota = [&](ValueId id) {
        return producer_[id] != kNone && graph_.nodes[producer_[id]].op == Opcode::Iota;
      };
      if (!fits_epilogue(graph_, graph_.nodes[heavy], graph_.nodes[n]) || group_of_[n] != n ||
          runs_once(n) != runs_once(heavy) || adds_later_weight_gradient(heavy, n) ||
          std::ranges::any_of(graph_.nodes[n].inputs, is_iota)) {
        break;
      }
      run.push_back(n);
      if (std::none_of(run.begin(), run.end() - 1,
                       [&](std::size_t member) { return escapes(result(member), run); })) {
        best = run;
      }
      readers.insert(readers_[result(n)].begin(), readers_[result(n)].end());
    }
    assign(std::move(best));
  }

  /// Joins a depthwise convolution with the 1×1 convolutions that it alone feeds, or is fed by.
  void claim_neighbours(std::size_t depthwise, const CutOptions& options) {
    // With the 1×1 convolution fused after it, each task needs all channels, so tasks can only
    // split the rows, and each recomputes some of its neighbour's. That pays only with enough rows.
    constexpr std::int64_t kMinRowsToSplit = 14;
    const Node& node = graph_.nodes[depthwise];
    const Dims& shape = graph_.type(node.outputs[0]).shape;
    const auto join = [&](ValueId between, std::size_t conv_1x1, std::string_view side,
                          bool heuristic) {
      if (conv_1x1 == kNone || group_of_[conv_1x1] != conv_1x1 || is_output_[between] ||
          readers_[between].size() != 1 || !is_1x1_conv(graph_, graph_.nodes[conv_1x1]) ||
          runs_once(conv_1x1) || runs_once(depthwise)) {
        return;
      }
      Group both;
      std::ranges::merge(groups_[conv_1x1], groups_[group_of_[depthwise]],
                         std::back_inserter(both));
      const std::string site =
          fmt::format("fuse_{}:{}:{}", side, shape_text(shape),
                      shape_text(graph_.type(graph_.nodes[conv_1x1].inputs[1]).shape));
      if (as_separable(extract(both).subgraph) &&
          options.chooser->choose(site, heuristic && options.level >= 3))
        assign(std::move(both));
    };
    const ValueId result = graph_.nodes[groups_[depthwise].back()].outputs[0];
    const std::size_t writer = producer_[node.inputs[0]];
    if (writer != kNone) join(node.inputs[0], group_of_[writer], "before", true);
    if (!readers_[result].empty())
      join(result, readers_[result][0], "after", shape[0] * shape[2] > kMinRowsToSplit);
  }

  /// Calls `visit` with the group at the far end of each edge that leaves `g`, or with `backwards`
  /// that enters it. Stops, and returns false, once `visit` returns false.
  template <class Visit>
  bool each_neighbour(std::size_t g, bool backwards, const Visit& visit) const {
    const auto cross = [&](std::size_t writer, ValueId id, std::size_t reader) {
      if (writer == kNone || inlines_source(reader, id) || group_of_[writer] == group_of_[reader])
        return true;
      return visit(group_of_[backwards ? writer : reader]);
    };
    for (const std::size_t n : groups_[g]) {
      for (const ValueId id : backwards ? graph_.nodes[n].inputs : graph_.nodes[n].outputs) {
        const auto to_reader = [&](std::size_t reader) { return cross(n, id, reader); };
        if (backwards ? !cross(producer_[id], id, n)
                      : !std::ranges::all_of(readers_[id], to_reader)) {
          return false;
        }
      }
    }
    return true;
  }

  /// The groups that can be reached from `start` and are positioned before `goal`, ignoring direct
  /// edges to `goal`. Returns nothing if one of them leads to `goal`, or if there are more than
  /// `max_edges` edges to follow.
  std::optional<std::vector<std::size_t>> groups_between(std::size_t start, std::size_t goal,
                                                         bool backwards, std::size_t max_edges) {
    ++searches_;
    std::vector<std::size_t> found{start};
    std::size_t edges = 0;
    for (std::size_t i = 0; i < found.size(); ++i) {
      const auto follow = [&](std::size_t next) {
        if (next == goal) return i == 0;
        const bool beyond =
            backwards ? positions_[next] < positions_[goal] : positions_[next] > positions_[goal];
        if (!beyond && std::exchange(last_search_[next], searches_) != searches_)
          found.push_back(next);
        return ++edges <= max_edges;
      };
      if (!each_neighbour(found[i], backwards, follow)) return std::nullopt;
    }
    return found;
  }

  /// Moves both groups to the same position and returns true, unless a path through a third group
  /// leads from one to the other, in which case merging them would make a cycle. The search runs
  /// from either end, and is bounded to keep cutting linear. If it hits the bound from both ends,
  /// the groups stay apart, which is always correct.
  bool order_for_merge(std::size_t from, std::size_t to) {
    for (const std::size_t max_edges : {32, 1024}) {
      for (const auto& [start, goal] : {std::pair{from, to}, std::pair{to, from}}) {
        const auto moved = groups_between(start, goal, start == to, max_edges);
        if (!moved) continue;
        for (const std::size_t g : *moved) positions_[g] = positions_[goal];
        return true;
      }
    }
    return false;
  }

  bool merge(std::size_t from, std::size_t to) {
    if (from == to || !is_chain(from) || !is_chain(to) || runs_once(from) != runs_once(to) ||
        groups_[from].size() + groups_[to].size() > kMaxNodes ||
        !tried_.emplace(from, to, groups_[from].size() + groups_[to].size()).second) {
      return false;
    }
    Group both;
    std::ranges::merge(groups_[from], groups_[to], std::back_inserter(both));
    if (why_not_subgraph(extract(both).subgraph) || !order_for_merge(from, to)) return false;
    assign(std::move(both));
    return true;
  }

  bool merge_chains() {
    bool merged = false;
    for (std::size_t n = 0; n < kinds_.size(); ++n) {
      if (group_of_[n] == kNone) continue;
      for (const ValueId id : graph_.nodes[n].inputs) {
        if (producer_[id] == kNone || inlines_source(n, id)) continue;
        merged = merge(group_of_[producer_[id]], group_of_[n]) || merged;
      }
    }
    return merged;
  }

  /// The values of its own shape that a group reads from memory. Empty unless it is all pointwise.
  [[nodiscard]] std::set<ValueId> pointwise_reads(std::size_t g) const {
    std::set<ValueId> reads;
    for (const std::size_t n : groups_[g]) {
      if (kinds_[n] != OpKind::Pointwise) return {};
      const Dims& shape = graph_.type(graph_.nodes[groups_[g].back()].outputs[0]).shape;
      for (const ValueId id : graph_.nodes[n].inputs) {
        const bool outside =
            producer_[id] == kNone || (group_of_[producer_[id]] != g && !inlines_source(n, id));
        if (outside && !shape.empty() && graph_.type(id).shape == shape) reads.insert(id);
      }
    }
    return reads;
  }

  /// Merges a pointwise chain with one that reads two of the same tensors, as the halves of a
  /// rotary embedding do, and the two gradients of a gated activation.
  void merge_sibling(std::size_t g) {
    constexpr std::size_t kMaxReaders = 8;
    const std::set<ValueId> reads = pointwise_reads(g);
    for (const ValueId id : reads) {
      if (reads.size() < 2 || readers_[id].size() > kMaxReaders) continue;
      for (const std::size_t reader : readers_[id]) {
        const std::size_t other = group_of_[reader];
        const auto shared = [&](ValueId value) { return reads.contains(value); };
        if (other == g || std::ranges::count_if(pointwise_reads(other), shared) < 2) continue;
        // Between groups at one position, a path may lead either way.
        const bool ahead = positions_[other] < positions_[g];
        if (positions_[other] == positions_[g] && !order_for_merge(other, g)) continue;
        if (ahead ? merge(other, g) : merge(g, other)) return;
      }
    }
  }

  [[nodiscard]] Piece extract(const Group& group) const {
    Piece piece{.nodes = group, .opaque = kinds_[group.front()] == OpKind::Opaque};
    Subgraph& subgraph = piece.subgraph;
    std::map<ValueId, ValueId> local;
    const auto define = [&](ValueId id, bool computed) {
      subgraph.values.push_back(graph_.values[id]);
      // Prepacking a constant does not pay in a piece that runs once.
      Role& role = subgraph.values.back().role;
      if (role == Role::Constant && (computed || runs_once(group.front()))) role = Role::Tensor;
      return local[id] = subgraph.values.size() - 1;
    };
    const auto copy_node = [&](std::size_t n) {
      Node node = graph_.nodes[n];
      for (ValueId& id : node.inputs) id = local.at(id);
      for (ValueId& id : node.outputs) id = define(id, true);
      subgraph.nodes.push_back(std::move(node));
    };
    for (const std::size_t n : group) {
      for (const ValueId id : graph_.nodes[n].inputs) {
        if (local.contains(id)) continue;
        if (inlines_source(n, id)) {
          copy_node(producer_[id]);
        } else {
          subgraph.inputs.push_back(define(id, false));
          piece.inputs.push_back(id);
        }
      }
      copy_node(n);
      for (const ValueId id : graph_.nodes[n].outputs) {
        if (!escapes(id, group) && graph_.nodes[n].outputs.size() == 1 && !piece.opaque) continue;
        subgraph.outputs.push_back(local.at(id));
        piece.outputs.push_back(id);
      }
    }
    return piece;
  }

  const Graph& graph_;
  std::vector<OpKind> kinds_;
  std::vector<std::size_t> producer_;
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<bool> is_output_;
  /// For each node, its group. A group is identified by its first node.
  std::vector<std::size_t> group_of_;
  std::vector<Group> groups_;
  /// For each group, a position such that no edge leads to an earlier one. Groups may share a
  /// position.
  std::vector<std::size_t> positions_;
  /// For each group, the number of the last search that reached it.
  std::vector<std::size_t> last_search_;
  std::size_t searches_ = 0;
  /// The merges that were tried: both groups, and their total size. A merge that failed can succeed
  /// only after one of the groups has grown.
  std::set<std::tuple<std::size_t, std::size_t, std::size_t>> tried_;
};

}  // namespace

std::vector<Piece> cut(const Graph& graph, const CutOptions& options) {
  return Cutter(graph, options).pieces();
}

}  // namespace aoe::graph
