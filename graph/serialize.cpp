#include "graph/serialize.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace aoe::graph {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr std::array<std::string_view, 3> kRoles{"tensor", "constant", "scalar"};

/// JSON has no NaN or infinity, so they are written as strings.
Json write_real(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

double read_real(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  const auto text = json.get<std::string>();
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (text == "inf") return std::numeric_limits<double>::infinity();
  if (text == "-inf") return -std::numeric_limits<double>::infinity();
  throw std::invalid_argument(fmt::format("\"{}\" is not a number", text));
}

/// Rejects fractions, which nlohmann's own conversion would truncate.
template <typename Integer>
std::vector<Integer> read_integers(const Json& json) {
  std::vector<Integer> integers;
  for (const Json& item : json.get_ref<const Json::array_t&>()) {
    if (!item.is_number_integer()) throw std::invalid_argument("a list must hold only integers");
    integers.push_back(item.get<Integer>());
  }
  return integers;
}

Value read_value(const Json& json) {
  const auto dtype = parse_dtype(json.at("dtype").get<std::string>());
  const auto* role = std::ranges::find(kRoles, json.at("role").get<std::string>());
  if (!dtype || role == kRoles.end()) throw std::invalid_argument("unknown dtype or role");
  return {{*dtype, read_integers<std::int64_t>(json.at("shape")),
           read_integers<std::int64_t>(json.at("strides"))},
          static_cast<Role>(role - kRoles.begin())};
}

Node read_node(const Json& json) {
  const auto op = json.at("op").get<std::string>();
  Node node{opcode_named(op), read_integers<ValueId>(json.at("inputs")),
            read_integers<ValueId>(json.at("outputs"))};
  if (node.op == Opcode::Opaque) node.opaque_name = op;
  for (const auto& [name, value] : json.at("attributes").get_ref<const Json::object_t&>()) {
    if (value.is_array()) {
      node.attributes[name] = read_integers<std::int64_t>(value);
    } else {
      node.attributes[name] = read_real(value);
    }
  }
  return node;
}

/// Each open size is `[value, axis, typical]`. The value is -1 for an extent.
OpenSizes read_open_sizes(const Json& json) {
  OpenSizes open;
  for (const Json& item : json.get_ref<const Json::array_t&>()) {
    const Dims numbers = read_integers<std::int64_t>(item);
    if (numbers.size() != 3) throw std::invalid_argument("an open size has three integers");
    open.slots[{numbers[0], numbers[1]}] = std::ssize(open.typical);
    open.typical.push_back(numbers[2]);
  }
  return open;
}

Graph read_graph(const Json& json) {
  if (const int version = json.at("version").get<int>(); version != kVersion) {
    throw std::invalid_argument(
        fmt::format("its format has version {}, and this release reads {}", version, kVersion));
  }
  Graph graph;
  for (const Json& value : json.at("values")) graph.values.push_back(read_value(value));
  for (const Json& node : json.at("nodes")) graph.nodes.push_back(read_node(node));
  graph.inputs = read_integers<ValueId>(json.at("inputs"));
  graph.outputs = read_integers<ValueId>(json.at("outputs"));
  if (json.contains("open")) graph.open = read_open_sizes(json["open"]);
  validate(graph);
  return graph;
}

std::string type_text(const TensorType& type) {
  const auto laid_out_as = [&](const TensorType& other) {
    for (std::size_t axis = 0; axis < type.strides.size(); ++axis) {
      if (type.shape[axis] > 1 && type.strides[axis] != other.strides[axis]) return false;
    }
    return true;
  };
  std::string text = fmt::format("{} {}", dtype_name(type.dtype), shape_text(type.shape));
  if (laid_out_as(contiguous(type.shape))) return text;
  if (type.rank() > 2 && laid_out_as(channels_last(type.shape))) return text + " channels-last";
  return text + fmt::format(" strides {}", fmt::join(type.strides, ","));
}

std::string value_names(const std::vector<ValueId>& ids) {
  return ids.empty() ? "" : fmt::format("%{}", fmt::join(ids, ", %"));
}

const char* role_text(Role role) {
  if (role == Role::Constant) return "weight";
  return role == Role::Scalar ? "scalar" : "input";
}

}  // namespace

std::string to_json(const Graph& graph) {
  Json json;
  json["version"] = kVersion;
  json["inputs"] = graph.inputs;
  json["outputs"] = graph.outputs;
  json["values"] = Json::array();
  json["nodes"] = Json::array();
  for (const Value& value : graph.values) {
    Json& item = json["values"].emplace_back();
    item["dtype"] = std::string(dtype_name(value.type.dtype));
    item["shape"] = value.type.shape;
    item["strides"] = value.type.strides;
    item["role"] = std::string(kRoles.at(static_cast<std::size_t>(value.role)));
  }
  for (const Node& node : graph.nodes) {
    Json& item = json["nodes"].emplace_back();
    item["op"] = node.name();
    item["inputs"] = node.inputs;
    item["outputs"] = node.outputs;
    item["attributes"] = Json::object();
    for (const auto& [name, value] : node.attributes) {
      const Dims* ints = std::get_if<Dims>(&value);
      item["attributes"][name] = ints != nullptr ? Json(*ints) : write_real(node.real(name));
    }
  }
  for (const auto& [place, slot] : graph.open.slots) {
    json["open"][static_cast<std::size_t>(slot)] =
        Dims{static_cast<std::int64_t>(place.first), static_cast<std::int64_t>(place.second),
             graph.open.typical[slot]};
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Graph from_json(std::string_view text) {
  try {
    return read_graph(Json::parse(text));
  } catch (const Json::exception& error) {
    throw std::invalid_argument(fmt::format("not a graph: {}", error.what()));
  }
}

std::string to_text(const Graph& graph) {
  std::string text;
  for (const ValueId id : graph.inputs) {
    text += fmt::format("%{} = {} : {}\n", id, role_text(graph.values[id].role),
                        type_text(graph.type(id)));
  }
  for (const Node& node : graph.nodes) {
    text += fmt::format("{} = {}({})", value_names(node.outputs), node.name(),
                        value_names(node.inputs));
    for (const auto& [name, value] : node.attributes) {
      const auto* list = std::get_if<Dims>(&value);
      text += list != nullptr ? fmt::format(" {}={}", name, fmt::join(*list, ","))
                              : fmt::format(" {}={:.9g}", name, std::get<double>(value));
    }
    std::vector<std::string> types;
    types.reserve(node.outputs.size());
    for (const ValueId id : node.outputs) types.push_back(type_text(graph.type(id)));
    text += fmt::format(" : {}\n", fmt::join(types, "; "));
  }
  return text + fmt::format("return {}\n", value_names(graph.outputs));
}

}  // namespace aoe::graph
