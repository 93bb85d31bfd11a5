#include "frontend/onnx/prepare.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "frontend/onnx/node_context.h"

namespace aoe::onnx {
namespace {

using Names = std::vector<std::string>;

std::vector<GraphDef*> branches(const NodeDef& node) {
  std::vector<GraphDef*> found;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* branch = std::get_if<std::shared_ptr<GraphDef>>(&attribute.value);
    if (branch != nullptr) found.push_back(branch->get());
  }
  return found;
}

/// Sorts one graph by a depth-first search from its outputs. It does not recurse, because a long
/// chain of nodes would overflow the call stack.
class TopologicalSorter {
 public:
  explicit TopologicalSorter(GraphDef& graph)
      : graph_(graph), states_(graph.nodes.size(), State::Unseen) {
    // Before IR version 4, every initializer is listed as an input too.
    for (const TensorDef& tensor : graph.initializers) define(tensor.name, kNoProducer);
    std::erase_if(graph.inputs, [&](const ValueDef& in) { return producers_.contains(in.name); });
    for (const ValueDef& input : graph.inputs) define(input.name, kNoProducer);
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      for (const std::string& name : graph.nodes[i].outputs) define(name, i);
      reads_.push_back(graph.nodes[i].inputs);
      for (GraphDef* branch : branches(graph.nodes[i])) {
        const std::set<std::string> outer = TopologicalSorter(*branch).sort();
        reads_.back().insert(reads_.back().end(), outer.begin(), outer.end());
      }
    }
  }

  /// Returns the names that the graph reads but does not define.
  std::set<std::string> sort() {
    for (const ValueDef& output : graph_.outputs) visit(output.name);
    // A second search keeps the file's order wherever that is possible.
    const std::set<std::size_t> needed(order_.begin(), order_.end());
    order_.clear();
    std::ranges::fill(states_, State::Unseen);
    for (const std::size_t node : needed) search(node);
    std::vector<NodeDef> sorted;
    sorted.reserve(order_.size());
    for (const std::size_t node : order_) sorted.push_back(std::move(graph_.nodes[node]));
    graph_.nodes = std::move(sorted);
    return undefined_;
  }

 private:
  enum class State : std::uint8_t { Unseen, Open, Done };
  static constexpr std::size_t kNoProducer = SIZE_MAX;

  void define(const std::string& name, std::size_t producer) {
    if (!name.empty() && !producers_.emplace(name, producer).second) {
      throw std::invalid_argument(fmt::format("the value {} is defined twice", quote(name)));
    }
  }

  std::size_t producer_of(const std::string& name) {
    if (const auto found = producers_.find(name); found != producers_.end()) return found->second;
    if (!name.empty()) undefined_.insert(name);
    return kNoProducer;
  }

  void visit(const std::string& name) {
    if (const std::size_t producer = producer_of(name); producer != kNoProducer) search(producer);
  }

  void search(std::size_t root) {
    if (states_[root] == State::Done) return;
    std::vector<std::pair<std::size_t, std::size_t>> stack{{root, 0}};
    while (!stack.empty()) {
      auto& [node, next] = stack.back();
      states_[node] = State::Open;
      if (next == reads_[node].size()) {
        states_[node] = State::Done;
        order_.push_back(node);
        stack.pop_back();
        continue;
      }
      const std::size_t producer = producer_of(reads_[node][next++]);
      if (producer == kNoProducer || states_[producer] == State::Done) continue;
      if (states_[producer] == State::Open) {
        throw std::invalid_argument(fmt::format("it has a cycle: node {} depends on its own result",
                                                node_name(graph_.nodes[producer])));
      }
      stack.emplace_back(producer, 0);
    }
  }

  GraphDef& graph_;
  std::unordered_map<std::string, std::size_t> producers_;
  std::vector<Names> reads_;
  std::vector<State> states_;
  std::vector<std::size_t> order_;
  std::set<std::string> undefined_;
};

void check_opset(std::int64_t opset) {
  if (opset >= kOldestOpset && opset <= kNewestOpset) return;
  throw std::invalid_argument(
      fmt::format("it uses opset {} of ONNX's operators, and {} to {} are supported. Export it "
                  "with one of those, or convert it with onnx.version_converter",
                  opset, kOldestOpset, kNewestOpset));
}

/// Before opset 7, a few operators meant something else. Other old forms have attributes that the
/// rules refuse.
void check_old_form(const NodeDef& node, std::int64_t opset) {
  static const std::map<std::string, std::int64_t> since{
      {"BatchNormalization", 7}, {"Dropout", 7}, {"PRelu", 7}, {"Selu", 6}, {"Split", 2}};
  const auto found = since.find(operator_name(node.op));
  if (opset >= 7 ||
      !(node.attributes.contains("broadcast") || (found != since.end() && opset < found->second))) {
    return;
  }
  throw std::invalid_argument(
      in_node(node, fmt::format("its form in opset {} is not supported. Convert the model to opset "
                                "7 or later with onnx.version_converter",
                                opset)));
}

/// Sorts and checks the main graph, and every function that it calls.
class ModelChecker {
 public:
  ModelChecker(ModelDef& model, OtherOperators others) : model_(model), others_(others) {}

  void check_graph(GraphDef& graph, std::int64_t opset, int depth) {
    const std::set<std::string> undefined = TopologicalSorter(graph).sort();
    if (!undefined.empty()) {
      throw std::invalid_argument(
          fmt::format("the value {} is used but never defined", quote(*undefined.begin())));
    }
    check_nodes(graph, opset, depth);
  }

  void refuse_unsupported() const {
    if (unsupported_.empty()) return;
    constexpr std::size_t kShown = 5;
    std::string text = "it has operators that are not supported:";
    for (const auto& [op, names] : unsupported_) {
      const std::size_t shown = std::min(names.size(), kShown);
      text += fmt::format("\n  {}: node{} {}", op, names.size() > 1 ? "s" : "",
                          fmt::join(names.begin(), names.begin() + shown, ", "));
      if (shown < names.size()) text += fmt::format(" and {} more", names.size() - shown);
    }
    throw std::invalid_argument(text +
                                "\nExport the model without them. docs/reference/onnx.md lists "
                                "the supported ones");
  }

 private:
  void check_nodes(const GraphDef& graph, std::int64_t opset, int depth) {
    for (const NodeDef& node : graph.nodes) {
      if (depth > kMaxDepth) {
        throw std::invalid_argument(
            fmt::format("its functions and branches are nested more than {} deep", kMaxDepth));
      }
      for (const GraphDef* branch : branches(node)) check_nodes(*branch, opset, depth + 1);
      check_old_form(node, opset);
      if (find_rule(node.op) != nullptr || is_branch(node.op)) continue;
      if (const auto found = model_.functions.find(node.op); found != model_.functions.end()) {
        check_function(found->first, found->second, depth + 1);
      } else if (others_ == nullptr || !others_(node.op)) {
        unsupported_[operator_name(node.op)].push_back(node_name(node));
      }
    }
  }

  void check_function(const OperatorId& id, FunctionDef& function, int depth) {
    const auto [entry, first] = finished_.emplace(id, false);
    if (!first && !entry->second) {
      throw std::invalid_argument(
          fmt::format("it has a cycle: the function {} calls itself", operator_name(id)));
    }
    if (!first) return;
    check_opset(function.opset);
    check_graph(function.body, function.opset, depth);
    entry->second = true;
  }

  ModelDef& model_;
  OtherOperators others_;
  std::map<OperatorId, bool> finished_;
  std::map<std::string, Names> unsupported_;
};

}  // namespace

void prepare(ModelDef& model, OtherOperators others) {
  require(!model.graph.outputs.empty(), "it has no outputs");
  ModelChecker checker(model, others);
  checker.check_graph(model.graph, model.opset, 0);
  checker.refuse_unsupported();
  check_opset(model.opset);
}

}  // namespace aoe::onnx
