#include "tuner/problems/op_filter.h"

#include <fmt/format.h>

#include <array>
#include <boost/algorithm/string/trim.hpp>
#include <cctype>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "frontend/aten/single_call/lower.h"
#include "graph/key.h"
#include "support/text_file.h"

namespace aoe::tuner {
namespace {

using nlohmann::json;

/// Ascend's operator types and ours, where they differ by more than case and underscores.
constexpr auto kAscendTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"conv2d", "conv"},
    {"conv2dbackpropinput", "convinputgrad"},
    {"conv2dbackpropfilter", "convweightgrad"},
    {"matmulv2", "matmul"},
    {"batchmatmul", "matmul"},
    {"batchmatmulv2", "matmul"},
    {"gemm", "matmul"},
    {"linear", "matmul"},
});

std::string lower_without_underscores(std::string_view type) {
  std::string result;
  for (const unsigned char c : type) {
    if (c != '_') result += static_cast<char>(std::tolower(c));
  }
  return result;
}

}  // namespace

OpFilter read_op_filter(const std::filesystem::path& file) {
  const auto refuse_with = [](const std::string& cause) {
    return std::invalid_argument(fmt::format(
        R"(--tune_ops_file {}. It should look like {{"tune_ops_type": ["conv"]}}.)", cause));
  };
  const auto refuse = [&](const std::string& reason) {
    return refuse_with(fmt::format("{}: {}", file.string(), reason));
  };
  json root;
  try {
    root = support::read_json_file(file);
  } catch (const std::invalid_argument& error) {
    throw refuse_with(error.what());
  }
  if (!root.is_object()) throw refuse("it is not a JSON object");

  OpFilter filter;
  for (const auto& [field, list] : root.items()) {
    if (field != "tune_ops_name" && field != "tune_ops_type") {
      throw refuse(fmt::format("\"{}\" is neither tune_ops_name nor tune_ops_type", field));
    }
    // Iterating a lone string gives that string, and iterating null gives nothing.
    for (const json& item : list) {
      if (!item.is_string() || list.is_object()) throw refuse(field + " is not a list of strings");
      (field == "tune_ops_name" ? filter.names : filter.types)
          .push_back(boost::trim_copy(item.get<std::string>()));
    }
  }
  if (filter.names.empty() && filter.types.empty()) throw refuse("it names no operator");
  return filter;
}

std::string to_json(const OpFilter& filter) {
  return json{{"tune_ops_name", filter.names}, {"tune_ops_type", filter.types}}.dump();
}

OpMatcher::OpMatcher(const OpFilter& filter) : names_(filter.names.begin(), filter.names.end()) {
  for (const std::string& type : filter.types) {
    std::string wanted = lower_without_underscores(type);
    for (const auto& [theirs, ours] : kAscendTypes) {
      if (wanted == theirs) wanted = ours;
    }
    types_[wanted].insert(type);
  }
}

std::set<std::string> OpMatcher::matches(const dump::Task& task, const std::string& key) const {
  std::set<std::string> found(task.ops.begin(), task.ops.end());
  found.insert({key, graph::describe(task.subgraph)});
  std::erase_if(found, [&](const std::string& name) { return !names_.contains(name); });
  std::vector<std::string> types{graph::op_name(task.subgraph)};
  std::istringstream parts(types.front());
  for (std::string part; std::getline(parts, part, '+');) types.push_back(part);
  for (const std::string& op : task.ops) {
    const std::string base = aten::base_name(op);
    types.insert(types.end(), {op, base, "aten." + base, "aten::" + base});
  }
  for (const std::string& type : types) {
    const auto entries = types_.find(lower_without_underscores(type));
    if (entries != types_.end()) found.insert(entries->second.begin(), entries->second.end());
  }
  return found;
}

}  // namespace aoe::tuner
