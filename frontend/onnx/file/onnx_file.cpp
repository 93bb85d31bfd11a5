#include "frontend/onnx/file/onnx_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "frontend/onnx/file/parse.h"
#include "frontend/onnx/node_context.h"
#include "frontend/onnx/prepare.h"
#include "frontend/onnx/translate.h"
#include "support/text.h"

namespace aoe::onnx {
namespace {

void check_interface(const GraphDef& graph) {
  for (const auto* values : {&graph.inputs, &graph.outputs}) {
    for (const ValueDef& value : *values) {
      const std::string name = (values == &graph.inputs ? "input " : "output ") + quote(value.name);
      require(!value.name.empty(), name + " has no name");
      require(support::is_utf8(value.name), name + " has a damaged name: it is not UTF-8");
      if (value.type == 0 && values == &graph.outputs) continue;
      require(value.type != 0, name + " is not a tensor, and only tensors are supported");
      require(!value.shape || value.shape->size() <= graph::kMaxRank,
              fmt::format("{} has more than {} axes", name, graph::kMaxRank));
    }
  }
}

/// Writes a shape with placeholders for its open sizes: "1,3,<height>,<width>".
std::string shape_pattern(const ValueDef& input, const std::optional<Dims>& shape) {
  if (!shape) return "<sizes>";
  std::vector<std::string> sizes;
  for (const std::int64_t size : *shape) {
    const std::string symbol = input.shape ? input.symbols[sizes.size()] : "";
    const bool named = !symbol.empty() && support::is_printable(symbol);
    sizes.push_back(size >= 0 ? std::to_string(size) : "<" + (named ? symbol : "size") + ">");
  }
  return fmt::format("{}", fmt::join(sizes, ","));
}

/// Resolves the inputs' shapes. A size that is given for a symbol applies to every use of that
/// symbol.
class ShapeSolver {
 public:
  ShapeSolver(const std::vector<ValueDef>& inputs, const std::map<std::string, Dims>& given)
      : inputs_(inputs), given_(given) {
    for (const auto& [name, shape] : given) bind_symbols(find(name), shape);
  }

  [[nodiscard]] std::vector<Dims> solve() const {
    std::vector<Dims> shapes;
    std::vector<std::string> open;
    std::vector<std::string> suggestion;
    for (const ValueDef& input : inputs_) {
      std::optional<Dims> shape = resolve(input);
      if (shape && std::ranges::count(*shape, -1) == 0) {
        shapes.push_back(*shape);
        if (!given_.contains(input.name)) continue;
      } else {
        open.push_back(fmt::format("{} ({})", quote(input.name), shape_pattern(input, shape)));
        if (shape && shape->front() < 0) shape->front() = 1;
      }
      suggestion.push_back(input.name + ":" + shape_pattern(input, shape));
    }
    require(open.empty(), fmt::format("sizes are left open in input {}. Give them, as in "
                                      "--input_shape \"{}\"",
                                      fmt::join(open, ", "), fmt::join(suggestion, ";")));
    return shapes;
  }

  [[nodiscard]] std::optional<Dims> resolve(const ValueDef& input) const {
    const auto given = given_.find(input.name);
    std::optional<Dims> shape = given != given_.end() ? given->second : input.shape;
    if (!shape || !input.shape) return shape;
    for (std::size_t axis = 0; axis < shape->size(); ++axis) {
      std::int64_t& size = (*shape)[axis];
      const auto named = sizes_.find(input.symbols[axis]);
      if (size < 0) size = named != sizes_.end() ? named->second : (*input.shape)[axis];
    }
    return shape;
  }

 private:
  [[nodiscard]] const ValueDef& find(const std::string& name) const {
    const auto found = std::ranges::find(inputs_, name, &ValueDef::name);
    if (found != inputs_.end()) return *found;
    std::vector<std::string> names;
    names.reserve(inputs_.size());
    for (const ValueDef& input : inputs_) names.push_back(quote(input.name));
    throw std::invalid_argument(
        fmt::format("--input_shape names {}, which is not an input. Its inputs: {}", quote(name),
                    names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "))));
  }

  void bind_symbols(const ValueDef& input, const Dims& shape) {
    const auto fits = [](std::int64_t size, std::int64_t declared) {
      return size >= -1 && (size == -1 || declared == -1 || size == declared);
    };
    require(
        !input.shape || std::ranges::equal(shape, *input.shape, fits),
        fmt::format("--input_shape gives {} the shape {}, but the model declares {}. A fixed "
                    "size changes only by exporting the model again",
                    quote(input.name), fmt::join(shape, ","), shape_pattern(input, input.shape)));
    for (std::size_t axis = 0; axis < input.symbols.size(); ++axis) {
      const std::string& symbol = input.symbols[axis];
      if (shape[axis] < 0 || !is_size_name(symbol)) continue;
      std::int64_t& size = sizes_.emplace(symbol, shape[axis]).first->second;
      if (size != shape[axis]) size = -1;
    }
  }

  const std::vector<ValueDef>& inputs_;
  const std::map<std::string, Dims>& given_;
  std::map<std::string, std::int64_t> sizes_;
};

std::string file_error(const std::filesystem::path& path, const std::exception& cause) {
  return fmt::format("{}: {}.", path.string(), cause.what());
}

}  // namespace

struct OnnxFile::Contents {
  std::filesystem::path path;
  ModelDef model;
  Metadata metadata;
};

OnnxFile::OnnxFile(const std::filesystem::path& path, OtherOperators others) {
  try {
    Metadata metadata;
    ModelDef model = parse_model(path, &metadata);
    prepare(model, others);
    check_interface(model.graph);
    contents_ =
        std::make_shared<const Contents>(Contents{path, std::move(model), std::move(metadata)});
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument(file_error(path, cause));
  }
}

std::vector<DeclaredInput> OnnxFile::inputs() const {
  std::vector<DeclaredInput> declared;
  for (const ValueDef& input : contents_->model.graph.inputs) {
    declared.push_back({input.name, input.shape.value_or(graph::Dims{})});
  }
  return declared;
}

const ModelDef& OnnxFile::definition() const { return contents_->model; }

const Metadata& OnnxFile::metadata() const { return contents_->metadata; }

std::string OnnxFile::in_file(const std::exception& cause) const {
  return file_error(contents_->path, cause);
}

std::vector<std::optional<Dims>> OnnxFile::resolve(
    const std::map<std::string, Dims>& shapes) const {
  const std::vector<ValueDef>& declared = definition().graph.inputs;
  try {
    const ShapeSolver solver(declared, shapes);
    std::vector<std::optional<Dims>> resolved;
    resolved.reserve(declared.size());
    for (const ValueDef& input : declared) resolved.push_back(solver.resolve(input));
    return resolved;
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument(in_file(cause));
  }
}

graph::Model OnnxFile::read(const std::map<std::string, graph::Dims>& shapes) const {
  try {
    return translate(definition(), ShapeSolver(definition().graph.inputs, shapes).solve());
  } catch (const NeedsHost& cause) {
    throw NeedsHost(in_file(cause));
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument(in_file(cause));
  }
}

}  // namespace aoe::onnx
