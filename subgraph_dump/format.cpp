#include "subgraph_dump/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace aoe::dump {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kOperatorFormat = "aoe-dump-operator";
constexpr std::string_view kManifestFormat = "aoe-dump-manifest";
constexpr std::array<std::string_view, 2> kModes{"eager", "graph"};
constexpr std::array<std::string_view, 4> kPhases{"forward", "no_grad", "backward", "optimizer"};
constexpr std::array<std::string_view, 3> kSizings{"exact", "buckets", "only_buckets"};
constexpr std::array<std::string_view, 2> kProducts{"as_given", "rounded"};

// Far above any real tensor, and low enough that sums and byte counts cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;
constexpr std::int64_t kMaxCount = std::int64_t{1} << 31;
constexpr std::size_t kMaxRank = 64;
constexpr int kMaxNesting = 4;

Json write(const aten::Scalar& scalar) {
  if (!std::isfinite(scalar.value)) {
    if (std::isnan(scalar.value)) return "nan";
    return scalar.value > 0 ? "inf" : "-inf";
  }
  if (scalar.integer && std::abs(scalar.value) < 0x1p63) {
    return static_cast<std::int64_t>(scalar.value);
  }
  return scalar.value;
}

Json write(const aten::Tensor& tensor) {
  Json json{{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"strides", tensor.strides}};
  if (tensor.device != "cpu") json["device"] = tensor.device;
  if (!tensor.special.empty()) json["special"] = tensor.special;
  return json;
}

Json write(const aten::Value& value) {
  if (const auto* flag = value.get<bool>()) return *flag;
  if (const auto* integer = value.get<std::int64_t>()) return *integer;
  if (const auto* text = value.get<std::string>()) return *text;
  if (const auto* scalar = value.get<aten::Scalar>()) return Json{{"scalar", write(*scalar)}};
  if (const auto* tensor = value.get<aten::Tensor>()) return write(*tensor);
  if (value.none()) return nullptr;
  Json list = Json::array();
  for (const aten::Value& item : std::get<aten::List>(value.data)) list.push_back(write(item));
  return list;
}

Json write(const aten::Call& call) {
  Json arguments = Json::array();
  for (const auto& [name, value] : call.arguments) {
    arguments.push_back({{"name", name}, {"value", write(value)}});
  }
  Json json{
      {"op", call.op}, {"arguments", arguments}, {"results", write(aten::Value{call.results})}};
  if (call.tf32) json["tf32"] = true;
  return json;
}

Json write(const std::vector<aten::Place>& places) {
  Json json = Json::array();
  for (const aten::Place& place : places) {
    json.push_back(Json::array({place.storage, place.offset, place.written}));
  }
  return json;
}

Json write(const aten::TracedGraph& traced) {
  Json json{{"opt_level", traced.level}};
  json["sizing"] = kSizings.at(static_cast<std::size_t>(traced.sizing));
  json["products"] = kProducts.at(static_cast<std::size_t>(traced.products));
  json["inputs"] = json["calls"] = json["outputs"] = Json::array();
  for (const auto& [storage, tensor, strides, constant] : traced.inputs) {
    json["inputs"].push_back({{"storage", storage},
                              {"tensor", write(tensor)},
                              {"strides", strides},
                              {"constant", constant}});
  }
  for (const aten::Event& event : traced.events) {
    json["calls"].emplace_back(write(event.call))["tensors"] = write(event.places);
  }
  for (const auto& [tensor, place, saved, strides] : traced.outputs) {
    json["outputs"].push_back({{"storage", place.storage},
                               {"offset", place.offset},
                               {"tensor", write(tensor)},
                               {"saved", saved},
                               {"strides", strides}});
  }
  return json;
}

Json write(const Manifest::Entry& entry) {
  Json json{{"operator", entry.file},
            {"phase", kPhases.at(static_cast<std::size_t>(entry.phase))},
            {"tensors", write(entry.places)}};
  for (const aten::Scalar& scalar : entry.scalars) json["scalars"].push_back(write(scalar));
  return json;
}

Json write(const Manifest::Step& step) {
  Json json{{"storages", Json::array()}, {"calls", Json::array()}};
  for (const auto& [bytes, parameter, kept] : step.storages) {
    json["storages"].push_back({{"bytes", bytes}, {"parameter", parameter}, {"kept", kept}});
  }
  for (const Manifest::Entry& entry : step.entries) json["calls"].push_back(write(entry));
  return json;
}

void add_header(Json& json, std::string_view format, const aten::Context& context) {
  json["format"] = format;
  json["version"] = kFormatVersion;
  json["mode"] = kModes.at(static_cast<std::size_t>(context.mode));
  json["device"] = context.device;
  json["threads"] = context.threads;
  json["torch"] = context.framework;
  json["rank"] = context.rank;
  if (!context.soc_version.empty()) json["soc_version"] = context.soc_version;
}

/// Indents the first `depth` levels, and prints anything deeper on one line, so that each tensor or
/// call has its own line.
void print(const Json& json, int depth, const std::string& indent, std::string& out) {
  if (depth == 0 || !json.is_structured() || json.empty()) {
    out += json.dump();
    return;
  }
  out += json.is_array() ? '[' : '{';
  const std::string inner = indent + "  ";
  const char* separator = "\n";
  for (const auto& item : json.items()) {
    out.append(separator).append(inner);
    if (json.is_object()) out += Json(item.key()).dump() + ": ";
    print(item.value(), depth - 1, inner, out);
    separator = ",\n";
  }
  out += "\n" + indent + (json.is_array() ? ']' : '}');
}

std::string print(const Json& json, int depth) {
  std::string out;
  print(json, depth, "", out);
  return out + "\n";
}

void expect(bool holds, std::string_view cause) {
  if (!holds) throw std::invalid_argument(fmt::format("is damaged: {}", cause));
}

const Json& list(Json&& json) = delete;
const Json& list(const Json& json) {
  expect(json.is_array(), "a list was expected");
  return json;
}

std::int64_t read_int(const Json& json, std::string_view what, std::int64_t low,
                      std::int64_t high) {
  if (json.is_number_integer() && json.get<double>() <= static_cast<double>(high)) {
    const auto value = json.get<std::int64_t>();
    if (value >= low && value <= high) return value;
  }
  throw std::invalid_argument(
      fmt::format("is damaged: {} must be an integer from {} to {}", what, low, high));
}

std::size_t read_index(const Json& json, std::string_view what, std::size_t count) {
  return static_cast<std::size_t>(read_int(json, what, 0, static_cast<std::int64_t>(count) - 1));
}

/// Names from a dump are shown in terminals and reports, so they must have no control characters.
std::string read_name(const Json& json) {
  auto name = json.get<std::string>();
  expect(name.size() <= 256 && std::ranges::none_of(name, [](unsigned char c) { return c < ' '; }),
         "a name is too long or holds control characters");
  return name;
}

template <class Enum, std::size_t N>
Enum read_enum(const Json& json, const std::array<std::string_view, N>& names) {
  const std::string name = read_name(json);
  const auto found = std::ranges::find(names, name);
  expect(found != names.end(), fmt::format("\"{}\" is not a known mode, phase or policy", name));
  return static_cast<Enum>(found - names.begin());
}

aten::Scalar read_scalar(const Json& json) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (json == "inf") return {kInfinity};
  if (json == "-inf") return {-kInfinity};
  if (json == "nan") return {std::numeric_limits<double>::quiet_NaN()};
  return {json.get<double>(), json.is_number_integer()};
}

aten::Tensor read_tensor(const Json& json) {
  aten::Tensor tensor{.dtype = read_name(json.at("dtype"))};
  if (json.contains("device")) tensor.device = read_name(json["device"]);
  if (json.contains("special")) tensor.special = read_name(json["special"]);
  const Json& shape = list(json.at("shape"));
  const Json& strides = list(json.at("strides"));
  expect(shape.size() <= kMaxRank, "a tensor has more than 64 axes");
  expect(shape.size() == strides.size(), "a tensor's shape and strides differ in length");
  double elements = 1;
  double span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    tensor.shape.push_back(read_int(shape[axis], "a tensor's size", 0, kMaxElements));
    tensor.strides.push_back(read_int(strides[axis], "a tensor's stride", 0, kMaxElements));
    const double size = std::max(1.0, static_cast<double>(tensor.shape.back()));
    elements *= size;
    span += (size - 1) * static_cast<double>(tensor.strides.back());
  }
  expect(std::max(elements, span) <= kMaxElements, "a tensor is too large, at over 2^48 elements");
  return tensor;
}

aten::Value read_value(const Json& json, int depth = 0) {
  expect(depth <= kMaxNesting, "its lists are nested too deeply");
  if (json.is_null()) return {};
  if (json.is_boolean()) return {json.get<bool>()};
  if (json.is_number_integer()) return {json.get<std::int64_t>()};
  if (json.is_string()) return {read_name(json)};
  if (json.is_object()) {
    if (json.contains("scalar")) return {read_scalar(json["scalar"])};
    return {read_tensor(json)};
  }
  aten::List items;
  for (const Json& item : list(json)) items.push_back(read_value(item, depth + 1));
  return {std::move(items)};
}

aten::Call read_call(const Json& json) {
  aten::Call call{.op = read_name(json.at("op")), .tf32 = json.value("tf32", false)};
  expect(!call.op.empty(), "its operator has no name");
  for (const Json& argument : list(json.at("arguments"))) {
    call.arguments.push_back({read_name(argument.at("name")), read_value(argument.at("value"))});
  }
  for (const Json& result : list(json.at("results"))) call.results.push_back(read_value(result));
  return call;
}

aten::Context read_context(const Json& json) {
  return {.mode = read_enum<aten::Mode>(json.at("mode"), kModes),
          .device = read_name(json.at("device")),
          .threads = static_cast<int>(read_int(json.at("threads"), "threads", 1, 65536)),
          .framework = read_name(json.at("torch")),
          .rank = static_cast<int>(read_int(json.at("rank"), "rank", 0, kMaxCount - 1)),
          .soc_version = json.contains("soc_version") ? read_name(json["soc_version"]) : ""};
}

std::vector<aten::Place> read_places(const Json& json, std::size_t storages) {
  std::vector<aten::Place> places;
  for (const Json& place : list(json)) {
    places.push_back({read_index(place.at(0), "a storage", storages),
                      read_int(place.at(1), "an offset", 0, kMaxElements),
                      place.at(2).get<bool>()});
  }
  return places;
}

graph::Dims read_strides(const Json& json) {
  graph::Dims strides;
  for (const Json& item : list(json))
    strides.push_back(read_int(item, "a stride", 0, kMaxElements));
  return strides;
}

aten::TracedGraph read_traced(const Json& json) {
  aten::TracedGraph traced{.level =
                               static_cast<int>(read_int(json.at("opt_level"), "opt_level", 0, 3))};
  if (json.contains("sizing")) traced.sizing = read_enum<aten::Sizing>(json["sizing"], kSizings);
  // Release 0.1.0 wrote "no_bfloat16" on chips with AMX, and rounded nothing.
  if (json.contains("products") && json["products"] != "no_bfloat16")
    traced.products = read_enum<aten::ProductPrecision>(json["products"], kProducts);
  for (const Json& input : list(json.at("inputs"))) {
    traced.inputs.push_back({read_index(input.at("storage"), "a storage", kMaxCount),
                             read_tensor(input.at("tensor")), read_strides(input.at("strides")),
                             input.at("constant").get<bool>()});
  }
  for (const Json& call : list(json.at("calls"))) {
    aten::Event event{read_call(call), read_places(call.at("tensors"), kMaxCount)};
    expect(aten::tensors_of(event.call).size() == event.places.size(),
           "a call lacks a tensor's place");
    traced.events.push_back(std::move(event));
  }
  for (const Json& output : list(json.at("outputs"))) {
    traced.outputs.push_back({read_tensor(output.at("tensor")),
                              {read_index(output.at("storage"), "a storage", kMaxCount),
                               read_int(output.at("offset"), "an offset", 0, kMaxElements)},
                              output.at("saved").get<bool>(),
                              read_strides(output.at("strides"))});
  }
  return traced;
}

Manifest::Step read_step(const Json& json, std::size_t files) {
  Manifest::Step step;
  for (const Json& storage : list(json.at("storages"))) {
    step.storages.push_back({read_int(storage.at("bytes"), "a storage's size", 0, kMaxElements),
                             storage.at("parameter").get<bool>(), storage.at("kept").get<bool>()});
  }
  for (const Json& call : list(json.at("calls"))) {
    Manifest::Entry entry{.file = read_index(call.at("operator"), "a call's operator", files),
                          .phase = read_enum<aten::Phase>(call.at("phase"), kPhases)};
    entry.places = read_places(call.at("tensors"), step.storages.size());
    if (call.contains("scalars")) {
      for (const Json& scalar : list(call["scalars"])) entry.scalars.push_back(read_scalar(scalar));
    }
    step.entries.push_back(std::move(entry));
  }
  return step;
}

std::variant<OperatorFile, Manifest> read_file(const Json& json) {
  const auto format = json.find("format");
  if (format == json.end() || (*format != kOperatorFormat && *format != kManifestFormat)) {
    throw std::invalid_argument("is not an AOE dump file. Move it out of the dump's folder");
  }
  const std::int64_t version = read_int(json.at("version"), "version", 1, kMaxCount);
  if (version > kFormatVersion) {
    throw std::invalid_argument(
        fmt::format("has the newer format version {}, and this AOE reads up to version {}. "
                    "Upgrade AOE, or dump again with this one",
                    version, kFormatVersion));
  }
  if (*format == kOperatorFormat) {
    return OperatorFile{read_context(json), read_call(json),
                        read_int(json.at("calls"), "calls", 1, kMaxCount),
                        read_int(json.at("steps"), "steps", 1, kMaxCount)};
  }
  Manifest manifest{read_context(json)};
  for (const Json& name : list(json.at("operators"))) manifest.files.push_back(read_name(name));
  for (const Json& step : list(json.at("steps"))) {
    manifest.steps.push_back(read_step(step, manifest.files.size()));
  }
  if (!json.contains("graphs")) return manifest;
  for (const Json& graph : list(json["graphs"])) {
    const std::size_t step = read_index(graph.at("step"), "a graph's step", manifest.steps.size());
    manifest.steps[step].graphs.push_back(read_traced(graph));
  }
  return manifest;
}

template <class Reader>
auto parse(std::string_view text, Reader reader) {
  try {
    return reader(Json::parse(text));
  } catch (const Json::parse_error& error) {
    if (error.byte > text.size()) throw std::invalid_argument("is cut off. Dump again");
    throw std::invalid_argument(fmt::format("is not valid JSON, from byte {} on", error.byte));
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();  // "[json.exception.kind] text"
    throw std::invalid_argument(fmt::format("is damaged:{:.200}", what.substr(what.find(']') + 1)));
  }
}

}  // namespace

nlohmann::json to_json(const aten::Call& call) { return write(call); }

nlohmann::json to_json(const aten::TracedGraph& traced) { return write(traced); }

std::string to_text(const aten::Call& call) { return write(call).dump(); }

aten::Call parse_call(std::string_view text) { return parse(text, read_call); }

aten::TracedGraph parse_traced_graph(std::string_view text) { return parse(text, read_traced); }

std::string to_text(const OperatorFile& file) {
  Json json = write(file.call);
  add_header(json, kOperatorFormat, file.context);
  json["calls"] = file.calls;
  json["steps"] = file.steps;
  return print(json, 2);
}

std::string to_text(const Manifest& manifest) {
  Json json{{"operators", manifest.files}, {"steps", Json::array()}};
  add_header(json, kManifestFormat, manifest.context);
  for (const Manifest::Step& step : manifest.steps) {
    for (const aten::TracedGraph& traced : step.graphs) {
      json["graphs"].emplace_back(write(traced))["step"] = json["steps"].size();
    }
    json["steps"].push_back(write(step));
  }
  return print(json, 4);
}

std::variant<OperatorFile, Manifest> parse_file(std::string_view text) {
  return parse(text, read_file);
}

}  // namespace aoe::dump
