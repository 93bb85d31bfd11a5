#include "converter/precision/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cmath>
#include <map>
#include <sstream>
#include <stdexcept>

#include "support/text.h"
#include "support/text_file.h"

namespace aoe::precision {
namespace {

constexpr std::array<std::string_view, 3> kModeNames{"must_keep_origin_dtype", "allow_fp32_to_bf16",
                                                     "allow_mix_precision"};

Mode parse_mode(const std::string& text) {
  const std::string name = boost::to_lower_copy(boost::trim_copy(text));
  if (const auto* found = std::ranges::find(kModeNames, name); found != kModeNames.end()) {
    return static_cast<Mode>(found - kModeNames.begin());
  }
  const std::map<std::string, Mode> ascend_modes{{"force_fp32", Mode::KeepDtype},
                                                 {"cube_fp16in_fp32out", Mode::BFloat16},
                                                 {"force_fp16", Mode::BFloat16},
                                                 {"allow_fp32_to_fp16", Mode::BFloat16},
                                                 {"allow_mix_precision_fp16", Mode::Mixed},
                                                 {"allow_mix_precision_bf16", Mode::Mixed}};
  if (const auto nearest = ascend_modes.find(name); nearest != ascend_modes.end()) {
    throw std::invalid_argument(
        fmt::format("--precision_mode {} is an Ascend mode that AOE lacks. The nearest is {}.",
                    name, name_of(nearest->second)));
  }
  throw std::invalid_argument(fmt::format("--precision_mode takes {}, {} or {}, not \"{}\".",
                                          kModeNames[0], kModeNames[1], kModeNames[2], text));
}

double parse_max_error(const std::string& text) {
  double value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error == std::errc{} && end == last && value > 0 && std::isfinite(value)) return value;
  throw std::invalid_argument(
      fmt::format("--max_error takes a positive relative error such as 0.01, not \"{}\".", text));
}

}  // namespace

std::string_view name_of(Mode mode) { return kModeNames.at(static_cast<std::size_t>(mode)); }

Request parse_request(const converter::ModelFlags& flags) {
  Request request;
  if (flags.precision_mode) request.mode = parse_mode(*flags.precision_mode);
  if (flags.max_error) request.max_error = parse_max_error(*flags.max_error);
  if (flags.precision_mode && !flags.given()) {
    throw std::invalid_argument(
        "--precision_mode goes only with --model or --singleop. A dump keeps the precision that "
        "it was recorded in.");
  }
  if (flags.max_error && request.mode != Mode::Mixed) {
    throw std::invalid_argument("--max_error goes only with --precision_mode allow_mix_precision.");
  }
  if (request.mode == Mode::Mixed && !(flags.model && flags.samples)) {
    throw std::invalid_argument(
        "--precision_mode allow_mix_precision measures a --model's error on real inputs. Give "
        "--samples a folder with one .npz file for each run.");
  }
  return request;
}

NodeNames read_kept_nodes(const std::string& file, std::span<const graph::Model> models) {
  NodeNames known;
  for (const graph::Model& model : models) {
    for (const graph::SourceNode& node : model.source_nodes) known.insert(node.name);
  }
  std::istringstream lines;
  try {
    lines.str(support::read_text_file(file));
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument(fmt::format("--keep_dtype {}.", cause.what()));
  }
  NodeNames kept;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    // A node's own name may have spaces at its ends, or start with "#".
    if (!known.contains(line)) boost::trim(line);
    if (known.contains(line)) {
      kept.insert(line);
    } else if (!line.empty() && !line.starts_with('#')) {
      throw std::invalid_argument(fmt::format(
          "--keep_dtype {}, line {}: the model has no node \"{}\". List node names, one a line.",
          file, number, support::escape_line(line)));
    }
  }
  return kept;
}

}  // namespace aoe::precision
