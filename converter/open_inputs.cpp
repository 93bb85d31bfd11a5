#include "converter/open_inputs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <map>
#include <set>
#include <stdexcept>

#include "runtime/host/operator.h"

namespace aoe::converter {
namespace {

/// A size to tune for, where nothing says what the model will get.
std::int64_t usual_size(const onnx::ValueDef& input, const std::string& name, std::size_t rank,
                        std::size_t axis) {
  constexpr std::int64_t kImageSide = 224;
  constexpr std::int64_t kTokens = 128;
  constexpr std::int64_t kAudioSamples = 16'000;
  if (boost::icontains(name, "batch") || (axis == 0 && rank > 1 && !boost::icontains(name, "seq")))
    return 1;
  // A decoder is tuned for its prompt, which has no past.
  if (input.name.starts_with("past") && name.find("encoder") == std::string::npos) return 0;
  if (boost::icontains(name, "channel")) return 3;
  if (boost::icontains(name, "height") || boost::icontains(name, "width")) return kImageSide;
  if (input.type != onnx::kFloat) return kTokens;
  if (rank >= 4) return rank == 4 ? kImageSide : kImageSide / 4;
  return rank == 2 && boost::icontains(name, "sample") ? kAudioSamples : kTokens;
}

void collect_reads(const onnx::NodeDef& node, std::set<std::string>& into);

std::set<std::string> names_read(const onnx::AttributeDef& attribute) {
  std::set<std::string> names;
  if (const auto* graph = std::get_if<std::shared_ptr<onnx::GraphDef>>(&attribute.value)) {
    for (const onnx::NodeDef& node : (*graph)->nodes) collect_reads(node, names);
    for (const onnx::ValueDef& output : (*graph)->outputs) names.insert(output.name);
  }
  return names;
}

void collect_reads(const onnx::NodeDef& node, std::set<std::string>& into) {
  into.insert(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) into.merge(names_read(attribute));
}

/// Callers give placeholders for the inputs of a branch that is not taken, as for the past in the
/// first run of a merged decoder. So a size's name ties nothing across the branches of an `If`,
/// unless an input that both may read has it too. Returns the inputs of the other branch whose size
/// is such, each with that name.
std::set<std::pair<std::string, std::string>> sizes_of_other_branches(const onnx::GraphDef& graph) {
  // The branch that alone reads an input. A null node stands for anywhere else.
  using Branch = std::pair<const onnx::NodeDef*, bool>;
  std::map<std::string, Branch> readers;
  const auto note = [&](const std::string& name, const Branch& branch) {
    Branch& known = readers.try_emplace(name, branch).first->second;
    if (known != branch) known = {};
  };
  for (const onnx::ValueDef& output : graph.outputs) note(output.name, {});
  for (const onnx::NodeDef& node : graph.nodes) {
    const onnx::NodeDef* choice = node.op == onnx::OperatorId{"", "If", ""} ? &node : nullptr;
    for (const std::string& name : node.inputs) note(name, {});
    for (const auto& [key, attribute] : node.attributes) {
      for (const std::string& name : names_read(attribute))
        note(name, {choice, choice != nullptr && key == "else_branch"});
    }
  }
  std::map<std::string, std::set<const onnx::NodeDef*>> choices;
  for (const onnx::ValueDef& input : graph.inputs) {
    for (const std::string& size : input.symbols) choices[size].insert(readers[input.name].first);
  }
  std::set<std::pair<std::string, std::string>> apart;
  for (const onnx::ValueDef& input : graph.inputs) {
    for (const std::string& size : input.symbols) {
      if (readers[input.name].second && choices[size].size() == 1) apart.emplace(input.name, size);
    }
  }
  return apart;
}

}  // namespace

regions::SplitOptions open_inputs(const onnx::OnnxFile& file, const InputShapes& shapes,
                                  const SizeRanges& ranges, const InputShapes& sample) {
  regions::SplitOptions options;
  const auto apart = sizes_of_other_branches(file.definition().graph);
  std::map<std::pair<std::string, bool>, std::size_t> by_name;
  std::set<std::size_t> sampled;
  for (const std::optional<graph::Dims>& shape : file.resolve(shapes)) {
    const onnx::ValueDef& input = file.definition().graph.inputs[options.input_shapes.size()];
    std::optional<graph::Extents>& extents = options.input_shapes.emplace_back();
    if (!shape) continue;
    extents.emplace(shape->begin(), shape->end());
    for (std::size_t axis = 0; axis < shape->size(); ++axis) {
      if ((*shape)[axis] >= 0) continue;
      std::string name = input.shape ? input.symbols[axis] : "";
      if (!onnx::is_size_name(name)) name = fmt::format("{}[{}]", input.name, axis);
      const auto [entry, added] =
          by_name.try_emplace({name, apart.contains({input.name, name})}, options.symbols.size());
      if (added)
        options.symbols.push_back(
            {.name = name, .typical = usual_size(input, name, shape->size(), axis)});
      (*extents)[axis] = graph::Extent::symbol(entry->second);
      runtime::om::Symbol& symbol = options.symbols[entry->second];
      if (const auto range = ranges.find({input.name, axis}); range != ranges.end()) {
        symbol.least = std::max(symbol.least, range->second.least);
        symbol.most = std::min(symbol.most, range->second.most);
        if (symbol.least > symbol.most)
          throw std::invalid_argument(fmt::format(
              "--input_shape gives the size \"{}\" two ranges that do not overlap.", name));
      }
      if (const auto seen = sample.find(input.name);
          seen != sample.end() && axis < seen->second.size()) {
        symbol.typical = seen->second[axis];
        sampled.insert(entry->second);
      }
    }
  }
  for (std::size_t i = 0; i < options.symbols.size(); ++i) {
    runtime::om::Symbol& symbol = options.symbols[i];
    if (symbol.most < graph::kMaxElements && !sampled.contains(i))
      symbol.typical = (symbol.least + symbol.most) / 2;
    symbol.typical = std::clamp(symbol.typical, symbol.least, symbol.most);
  }
  return options;
}

bool runs_without_rule(const onnx::OperatorId& op) {
  return host::is_implemented(op) || op == onnx::OperatorId{"", "Loop", ""} ||
         op == onnx::OperatorId{"", "Scan", ""};
}

std::string typical_sizes_in_words(const regions::SplitModel& model) {
  std::vector<std::string> words;
  for (const runtime::om::Symbol& symbol : model.program.symbols) {
    std::string word = fmt::format("{} = {}", symbol.name, symbol.typical);
    if (!symbol.name.empty() && std::ranges::count(words, word) == 0)
      words.push_back(std::move(word));
  }
  return fmt::to_string(fmt::join(words, ", "));
}

}  // namespace aoe::converter
