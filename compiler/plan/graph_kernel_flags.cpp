#include "compiler/plan/graph_kernel_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <map>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace aoe::plan {
namespace {

std::optional<bool> parse_bool(std::string word) {
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  if (word == "true" || word == "1") return true;
  if (word == "false" || word == "0") return false;
  return std::nullopt;
}

GraphKernelFlags parse_graph_kernel_flags(const std::string& text, std::string_view origin,
                                          GraphKernelFlags flags) {
  std::istringstream stream(text);
  const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
  std::map<std::string, std::optional<std::string>> given;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::size_t equals = words[i].find('=');
    const std::string name = words[i].substr(0, equals);
    std::optional<std::string> value;
    if (equals != std::string::npos) {
      value = words[i].substr(equals + 1);
    } else if (i + 1 < words.size() && !words[i + 1].starts_with("--")) {
      value = words[++i];
    }
    if (given.emplace(name, value).first->second != value) {
      throw std::invalid_argument(
          fmt::format("{}: {} is given twice, with different values. Give it once.", origin, name));
    }
    const auto bad_value = [&](const char* accepted) {
      return std::invalid_argument(
          fmt::format("{}: {} takes {}, not \"{}\".", origin, name, accepted, value.value_or("")));
    };
    if (name == "--opt_level") {
      const std::string level = value.value_or("");
      if (level.size() != 1 || level[0] < '0' || level[0] > '3') throw bad_value("0, 1, 2 or 3");
      flags.opt_level = level[0] - '0';
    } else if (name == "--dump_as_text") {
      const std::optional<bool> wanted = parse_bool(value.value_or("true"));
      if (!wanted) throw bad_value("true, false or no value");
      flags.dump_as_text = *wanted;
    } else {
      throw std::invalid_argument(
          fmt::format("{}: {} has no meaning here. The flags are --opt_level=0|1|2|3 and "
                      "--dump_as_text, with spaces between them.",
                      origin, name));
    }
  }
  return flags;
}

}  // namespace

GraphKernelFlags graph_kernel_flags(const std::string& given, std::string_view origin,
                                    const support::Environment& environment,
                                    GraphKernelFlags defaults) {
  return given.empty() ? parse_graph_kernel_flags(environment.graph_kernel_flags,
                                                  "MS_GRAPH_KERNEL_FLAGS", defaults)
                       : parse_graph_kernel_flags(given, origin, defaults);
}

}  // namespace aoe::plan
