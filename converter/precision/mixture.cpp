#include "converter/precision/mixture.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

namespace aoe::precision {

Mixture uniform_mixture(const FormatLists& allowed, std::size_t activations, Format format) {
  Mixture mixture{.byte_shortcuts = std::vector<bool>(activations, true)};
  for (const std::vector<Format>& own : allowed) {
    mixture.formats.push_back(std::ranges::count(own, format) > 0 ? format : Format::Float32);
  }
  return mixture;
}

bool is_all_float32(const Mixture& mixture) {
  return std::ranges::count(mixture.formats, Format::Float32) == std::ssize(mixture.formats);
}

bool stays_in_bytes(const Activation& activation, std::size_t index, const Mixture& mixture) {
  const auto writes_bytes = [&](std::size_t l) {
    return info_of(mixture.formats[l]).multiplies_bytes();
  };
  const auto reads_bytes = [&](std::size_t l) {
    return info_of(mixture.formats[l]).input == InputRounding::Static;
  };
  return !activation.writers.empty() &&
         (!activation.has_shortcut || mixture.byte_shortcuts[index]) &&
         std::ranges::all_of(activation.writers, writes_bytes) &&
         std::ranges::all_of(activation.readers, reads_bytes);
}

std::string describe(const Mixture& mixture) {
  std::multimap<std::ptrdiff_t, std::string_view, std::greater<>> by_count;
  for (const FormatInfo& info : kFormats) {
    const std::ptrdiff_t count = std::ranges::count(mixture.formats, info.format);
    if (count > 0) by_count.emplace(count, info.name);
  }
  std::string text;
  for (const auto& [count, name] : by_count) {
    text += text.empty() ? fmt::format("{} layer{} in {}", count, count == 1 ? "" : "s", name)
                         : fmt::format(", {} in {}", count, name);
  }
  return text;
}

}  // namespace aoe::precision
