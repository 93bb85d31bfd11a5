#include "frontend/ascend/single_op.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "frontend/ascend/operators.h"
#include "frontend/decompositions/axes.h"
#include "support/text.h"
#include "support/text_file.h"

namespace aoe::ascend {
namespace {

using frontend::require;
using graph::Dims;
using graph::DType;
using nlohmann::json;
using onnx::AttributeDef;
using onnx::quote;

constexpr std::size_t kMaxNameBytes = 128;

/// Calls `read`, and puts `place` before the message of any error that it throws.
template <class Read>
auto with_context(const std::string& place, const Read& read) {
  try {
    return read();
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument(place + ": " + cause.what());
  }
}

void allow_fields(const json& object, std::initializer_list<std::string_view> names) {
  require(object.is_object(), "it is not a JSON object");
  for (const auto& field : object.items()) {
    require(std::ranges::find(names, field.key()) != names.end(),
            fmt::format("it has the field {}; supported: {}", quote(field.key()),
                        fmt::join(names.begin(), names.end(), ", ")));
  }
}

const json& field_of(const json& object, const std::string& name) {
  require(object.contains(name), fmt::format("it lacks the field \"{}\"", name));
  return object[name];
}

/// Reads a string field, and trims the spaces around it.
std::string text_field(const json& object, const std::string& name) {
  require(field_of(object, name).is_string(), fmt::format("its \"{}\" must be a string", name));
  std::string text = object[name].get<std::string>();
  text.erase(text.find_last_not_of(" \t") + 1);
  return text.erase(0, text.find_first_not_of(" \t"));
}

std::string to_upper(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return text;
}

std::int64_t read_integer(const json& value, std::string_view what) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  require(
      number == std::trunc(number) && std::abs(number) <= 0x1p53,
      fmt::format("its {} holds {:.40}, which is not an integer", what, value.dump(-1, ' ', true)));
  return static_cast<std::int64_t>(number);
}

Dims read_integers(const json& list, std::string_view what) {
  require(list.is_array(), fmt::format("its {} must be a list of integers", what));
  Dims values;
  for (const json& value : list) values.push_back(read_integer(value, what));
  return values;
}

/// Ascend writes "float", "float32" and "DT_FLOAT" alike.
DType ascend_dtype(const std::string& given) {
  static const std::map<std::string, DType> types{
      {"FLOAT", DType::Float32},     {"FLOAT32", DType::Float32}, {"FP32", DType::Float32},
      {"FLOAT16", DType::Float16},   {"FP16", DType::Float16},    {"HALF", DType::Float16},
      {"BFLOAT16", DType::BFloat16}, {"BF16", DType::BFloat16},   {"INT64", DType::Int64},
      {"INT32", DType::Int32},       {"INT8", DType::Int8},       {"UINT8", DType::Uint8},
      {"BOOL", DType::Bool}};
  const std::string name = to_upper(given);
  const auto found = types.find(name.starts_with("DT_") ? name.substr(3) : name);
  require(found != types.end(),
          fmt::format("its type is {}; supported: float32, float16, bfloat16, int64, int32, int8, "
                      "uint8, bool",
                      quote(given)));
  return found->second;
}

TensorDesc read_desc(const json& desc) {
  allow_fields(desc,
               {"format", "shape", "type", "name", "origin_format", "origin_shape", "shape_range"});
  const std::string type = text_field(desc, "type");
  const std::string format = desc.contains("format") ? to_upper(text_field(desc, "format")) : "ND";
  if (format == "RESERVED" || to_upper(type) == "UNDEFINED") return {};
  const std::set<std::string_view> formats{"ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC"};
  require(formats.contains(format), fmt::format("its format is {}; supported: {}. For a blocked "
                                                "layout, give the original format and shape",
                                                quote(format), fmt::join(formats, ", ")));
  const Dims shape = read_integers(field_of(desc, "shape"), "shape");
  require(std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; }),
          "its shape has an open size. Write an entry for each shape that you need");
  return {format, graph::contiguous(shape, ascend_dtype(type))};
}

AttributeDef attribute_value(const std::string& type, const json& value) {
  if (type == "INT") return {read_integer(value, "value")};
  if (type == "LIST_INT") return {read_integers(value, "value")};
  require(type == "BOOL" || type == "FLOAT" || type == "STRING" || type == "DATA_TYPE",
          "its type must be bool, int, float, string, list_int or data_type");
  if (type == "BOOL" && value.is_boolean()) return {std::int64_t{value.get<bool>() ? 1 : 0}};
  if (type == "FLOAT" && value.is_number()) return {value.get<double>()};
  require(type != "BOOL" && type != "FLOAT" && value.is_string(), "its value is not of its type");
  return {value.get<std::string>()};
}

void for_each_in(const json& entry, const std::string& name,
                 const std::function<void(const json&)>& read) {
  require(field_of(entry, name).is_array(), fmt::format("its \"{}\" must be a list", name));
  for (std::size_t i = 0; i < entry[name].size(); ++i) {
    with_context(fmt::format("{}[{}]", name, i), [&] { read(entry[name][i]); });
  }
}

AscendCall read_call(const json& entry) {
  allow_fields(entry, {"op", "name", "input_desc", "output_desc", "attr", "compile_flag"});
  AscendCall call{text_field(entry, "op")};
  for_each_in(entry, "input_desc",
              [&](const json& desc) { call.inputs.push_back(read_desc(desc)); });
  for_each_in(entry, "output_desc",
              [&](const json& desc) { call.outputs.push_back(read_desc(desc)); });
  if (!entry.contains("attr") || entry["attr"].is_null()) return call;
  for_each_in(entry, "attr", [&](const json& attr) {
    allow_fields(attr, {"name", "type", "value"});
    const std::string name = text_field(attr, "name");
    const AttributeDef value =
        attribute_value(to_upper(text_field(attr, "type")), field_of(attr, "value"));
    require(call.attributes.emplace(name, value).second, quote(name) + " is given twice");
  });
  return call;
}

std::string entry_name(const json& entry, const AscendCall& call, std::size_t index) {
  std::string name =
      entry.contains("name") && !entry["name"].is_null() ? text_field(entry, "name") : "";
  if (name.empty()) {
    name = fmt::format("{}_{}", index, call.op);
    for (const TensorDesc& desc : call.inputs) {
      if (!desc.format.empty()) name += "_" + graph::shape_text(desc.type.shape);
    }
    return name.substr(0, kMaxNameBytes);
  }
  require(support::is_printable(name) && name.size() <= kMaxNameBytes && !name.starts_with('.') &&
              name.find_first_of("/\\") == std::string::npos,
          fmt::format("its name {} becomes a file's name, so it must have at most {} bytes, no "
                      "slash and no leading dot",
                      quote(name), kMaxNameBytes));
  return name;
}

std::vector<SingleOp> read_entries(const json& root) {
  require(root.is_array(), R"(it must be a JSON array of operators, such as [{"op": "Add", ...}])");
  require(!root.empty(), "it lists no operator");
  std::vector<SingleOp> ops;
  std::set<std::string> names;
  for (const json& entry : root) {
    const std::string place = fmt::format("entry {}", ops.size());
    const AscendCall call = with_context(place, [&] { return read_call(entry); });
    with_context(fmt::format("{} ({})", place, quote(call.op)), [&] {
      ops.push_back({entry_name(entry, call, ops.size()), ascend_model(call)});
      require(names.insert(ops.back().name).second,
              "an earlier entry has the name " + quote(ops.back().name));
    });
  }
  return ops;
}

}  // namespace

std::vector<SingleOp> read_single_ops(const std::filesystem::path& path) {
  try {
    const auto root = support::read_json_file(path);
    return with_context(path.string(), [&] { return read_entries(root); });
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument(fmt::format("{}.", cause.what()));
  }
}

}  // namespace aoe::ascend
