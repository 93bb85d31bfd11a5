// fuzz_readers FOLDER SEED ROUNDS: mutates each .onnx and .json file in the folder, ROUNDS times. A
// reader must either refuse a mutant with `std::invalid_argument`, or build a graph that the
// optimiser accepts.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <limits>
#include <random>
#include <sstream>

#include "frontend/ascend/single_op.h"
#include "frontend/onnx/file/onnx_file.h"
#include "frontend/onnx/file/parse.h"
#include "frontend/onnx/node_context.h"
#include "frontend/onnx/prepare.h"
#include "frontend/onnx/translate.h"
#include "graph/optimize.h"

namespace {

namespace fs = std::filesystem;
namespace onnx = aoe::onnx;
using aoe::graph::Dims;
using aoe::graph::Model;

constexpr auto kOddIntegers =
    std::to_array<std::int64_t>({0, 1, -1, 2, -2, 3, 5, -7, 17, 1 << 20, INT32_MAX, INT32_MIN,
                                 1LL << 36, INT64_MAX, INT64_MIN});
constexpr auto kOddReals =
    std::to_array<float>({0, -1, 0.3F, 2.5F, 1e-30F, 1e30F, std::numeric_limits<float>::infinity(),
                          std::numeric_limits<float>::quiet_NaN()});
constexpr auto kOddJson = std::to_array<std::string_view>(
    {"null", "[]", "{}", "true", "1e99", "0.5", "\"NHWC\"", "\"HWCN\"", "\"RESERVED\"", "\"int8\"",
     "\"Conv2D\"", "\"GEMM\"", "\"LayerNorm\"", "\"list_int\"", "\"\"", "1,1", "\"\\u0000\""});

class Mutator {
 public:
  explicit Mutator(std::uint64_t seed) : random_(seed) {}

  std::size_t below(std::size_t count) { return random_() % count; }

  void bytes(std::string& text) {
    if (text.empty()) return;
    // Prefer the ends of the file: a model's structure is there, and its weights are in between.
    const std::size_t near = below(std::min<std::size_t>(text.size(), 200));
    const std::size_t at = below(2) == 0 ? near : text.size() - 1 - near;
    choose({[&] { text[at] = static_cast<char>(random_()); },
            [&] { text[at] = static_cast<char>(below(4)); },
            [&] { text[below(text.size())] ^= static_cast<char>(1 << below(8)); },
            [&] { text.erase(at, 1 + below(8)); },
            [&] { text.insert(at, text.substr(below(text.size()), 1 + below(16))); },
            [&] { text.resize(at); }});
  }

  /// Replaces a number, or a string.
  void token(std::string& text) {
    const bool number = below(3) > 0;
    const std::size_t first =
        text.find_first_of(number ? "0123456789" : "\"", below(text.size() + 1));
    if (first == std::string::npos) return;
    const std::size_t last =
        number ? text.find_first_not_of("0123456789", first) : text.find('"', first + 1) + 1;
    text.replace(
        first, last - first,
        number && below(4) > 0 ? std::to_string(pick(kOddIntegers)) : std::string(pick(kOddJson)));
  }

  /// Mutates a parsed model. Most mutations of bytes fail to parse, but these reach the operators'
  /// rules.
  void structure(onnx::ModelDef& model, std::vector<Dims>& shapes) {
    onnx::GraphDef& graph = model.graph;
    onnx::NodeDef& node = graph.nodes.at(below(graph.nodes.size()));
    choose({[&] { any(shapes, [&](Dims& shape) { list(shape); }); },
            [&] { any(shapes, [&](Dims& shape) { list(shape); }); },
            [&] { any(graph.initializers, [&](onnx::TensorDef& each) { tensor(each); }); },
            [&] { any(graph.inputs, [&](onnx::ValueDef& each) { each.type = small(17); }); },
            [&] { any(node.attributes, [&](auto& each) { attribute(each.second); }); },
            [&] { any(node.attributes, [&](auto& each) { attribute(each.second); }); },
            [&] {
              any(node.inputs,
                  [&](std::string& name) { name = below(2) == 0 ? "" : pick(node.inputs); });
            },
            [&] { node.inputs.resize(below(node.inputs.size() + 1)); },
            [&] {
              model.opset = onnx::kOldestOpset + small(onnx::kNewestOpset - onnx::kOldestOpset + 1);
            },
            [&] {
              node.op = {"", pick(onnx::rules()).first, ""};
              node.attributes.clear();
            }});
    for (onnx::ValueDef& output : graph.outputs) output.type = 0;
  }

 private:
  std::int64_t small(std::size_t count) { return static_cast<std::int64_t>(below(count)); }

  template <class Items>
  const typename Items::value_type& pick(const Items& items) {
    return *std::next(items.begin(), small(items.size()));
  }

  template <class Items, class Change>
  void any(Items& items, const Change& change) {
    if (!items.empty()) change(*std::next(items.begin(), small(items.size())));
  }

  void choose(std::initializer_list<std::function<void()>> changes) { pick(changes)(); }

  void list(Dims& values) {
    choose({[&] { any(values, [&](std::int64_t& value) { value = pick(kOddIntegers); }); },
            [&] { any(values, [&](std::int64_t& value) { value = small(6); }); },
            [&] { values.push_back(small(3)); }, [&] { values.resize(below(values.size() + 1)); }});
  }

  template <class T>
  static void store(onnx::TensorDef& tensor, const std::vector<T>& values) {
    const auto owner = std::make_shared<std::vector<T>>(values);
    owner->emplace_back();
    tensor.data = {owner, reinterpret_cast<const char*>(owner->data())};
  }

  void tensor(onnx::TensorDef& tensor) {
    const std::int64_t count = aoe::frontend::product(tensor.shape);
    if (tensor.type == onnx::kFloat) {
      const auto* first = reinterpret_cast<const float*>(tensor.data.get());
      std::vector<float> values(first, first + count);
      any(values, [&](float& value) { value = pick(kOddReals); });
      store(tensor, values);
    } else if (onnx::dtype_of(tensor.type) == onnx::DType::Int64) {
      const auto* first = reinterpret_cast<const std::int64_t*>(tensor.data.get());
      Dims values(first, first + count);
      list(values);
      if (std::ssize(values) != count) tensor.shape = {std::ssize(values)};
      store(tensor, values);
    }
  }

  void attribute(onnx::AttributeDef& attribute) {
    if (auto* integer = std::get_if<std::int64_t>(&attribute.value)) *integer = pick(kOddIntegers);
    if (auto* real = std::get_if<double>(&attribute.value)) *real = pick(kOddReals);
    if (auto* text = std::get_if<std::string>(&attribute.value)) bytes(*text);
    if (auto* values = std::get_if<Dims>(&attribute.value)) list(*values);
    if (auto* held = std::get_if<onnx::TensorDef>(&attribute.value)) tensor(*held);
  }

  std::mt19937_64 random_;
};

std::vector<Model> read_mutant(const fs::path& seed, const fs::path& scratch, Mutator& mutator) {
  const bool json = seed.extension() == ".json";
  const std::size_t changes = 1 + mutator.below(3);
  if (!json && mutator.below(4) > 0) {
    onnx::ModelDef model = onnx::parse_model(seed);
    onnx::prepare(model);
    std::vector<Dims> shapes;
    for (const onnx::ValueDef& input : model.graph.inputs)
      shapes.push_back(input.shape.value_or(Dims{}));
    for (std::size_t i = 0; i < changes; ++i) mutator.structure(model, shapes);
    onnx::prepare(model);
    return {onnx::translate(model, shapes)};
  }
  std::ostringstream stream;
  stream << std::ifstream(seed, std::ios::binary).rdbuf();
  std::string text = stream.str();
  for (std::size_t i = 0; i < changes; ++i) {
    if (json && mutator.below(4) > 0) {
      mutator.token(text);
    } else {
      mutator.bytes(text);
    }
  }
  std::ofstream(scratch, std::ios::binary) << text;
  if (!json) return {aoe::onnx::OnnxFile(scratch).read()};
  std::vector<Model> models;
  for (auto& op : aoe::ascend::read_single_ops(scratch)) models.push_back(std::move(op.model));
  return models;
}

/// Whether the mutant was accepted.
bool try_mutant(const fs::path& seed, Mutator mutator) {
  std::vector<Model> models;
  try {
    models = read_mutant(seed, seed.parent_path() / "mutant", mutator);
  } catch (const std::invalid_argument&) {
    return false;
  }
  for (const Model& model : models) {
    aoe::graph::validate(model.graph);
    aoe::graph::optimize(model.graph);
  }
  return true;
}

int fuzz(const fs::path& folder, std::uint64_t seed, std::uint64_t rounds) {
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::erase_if(files, [](const fs::path& file) { return !file.has_extension(); });
  std::ranges::sort(files);
  std::int64_t accepted = 0;
  int failures = 0;
  for (const fs::path& file : files) {
    // After a crash, the last line names the file.
    fmt::print(stderr, "{}\n", file.filename().string());
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::uint64_t name = std::hash<std::string>()(file.filename());
      try {
        accepted += try_mutant(file, Mutator(name + seed + round)) ? 1 : 0;
      } catch (const std::exception& error) {
        fmt::print("{}, seed {}: {}\n", file.filename().string(), seed + round, error.what());
        ++failures;
      }
    }
  }
  fmt::print("{} of {} mutants were accepted\n", accepted, files.size() * rounds);
  return failures > 0 ? 1 : 0;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: fuzz_readers FOLDER SEED ROUNDS");
  return fuzz(argv[1], std::stoull(argv[2]), std::stoull(argv[3]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
