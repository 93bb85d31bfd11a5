#include "converter/input_shapes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <stdexcept>
#include <string_view>

#include "support/text.h"

namespace aoe::converter {
namespace {

using onnx::DeclaredInput;

constexpr std::int64_t kOpen = -1;
constexpr std::size_t kMostSpecialisations = 100;

/// A flag as it was typed, and an example of what it takes.
struct ShapeFlag {
  std::string_view name;
  std::string_view text;
  std::string_view example;

  [[noreturn]] void refuse(std::string_view fault) const {
    throw std::invalid_argument(
        fmt::format(R"({} "{}": {}. An example: {} "{}")", name, text, fault, name, example));
  }
};

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

/// A separator at the end is allowed.
std::vector<std::string_view> parts_of(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (text = without_spaces(text); !text.empty();) {
    const std::size_t end = std::min(text.find(separator), text.size());
    parts.push_back(without_spaces(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::int64_t size_in(const ShapeFlag& flag, std::string_view word, std::int64_t least) {
  const auto size = support::parse_integer<std::int64_t>(without_spaces(word));
  if (!size || *size < least || *size > graph::kMaxElements) {
    flag.refuse(fmt::format("\"{}\" is not a size", word));
  }
  return size.value_or(0);
}

/// The sizes of an input. A range, such as 1~512, is an open size, and goes into `ranges`.
graph::Dims pattern_in(const ShapeFlag& flag, const std::string& input, std::string_view text,
                       SizeRanges& ranges) {
  graph::Dims sizes;
  for (const std::string_view word : parts_of(text, ',')) {
    const std::size_t tilde = word.find('~');
    if (tilde == std::string_view::npos) {
      sizes.push_back(size_in(flag, word, kOpen));
      continue;
    }
    SizeRange range{size_in(flag, word.substr(0, tilde), 0),
                    size_in(flag, word.substr(tilde + 1), kOpen)};
    if (range.most == kOpen) range.most = graph::kMaxElements;
    if (range.most < range.least)
      flag.refuse(fmt::format("the range {} ends before it starts", word));
    if (range.most > range.least) ranges[{input, sizes.size()}] = range;
    sizes.push_back(range.most > range.least ? kOpen : range.least);
  }
  return sizes;
}

/// Takes the next "name:sizes" off the front of `text`. An input's name may hold any character, so
/// the model's own names are matched first, as they are.
std::pair<std::string, std::string_view> take_entry(const ShapeFlag& flag, std::string_view& text,
                                                    const std::set<std::string_view>& names) {
  const auto sizes_after = [&](std::size_t colon) {
    return text.substr(colon + 1, text.find(';', colon) - colon - 1);
  };
  std::size_t colon = text.find(':');
  while (colon != std::string_view::npos &&
         !(names.contains(text.substr(0, colon)) &&
           sizes_after(colon).find(':') == std::string_view::npos)) {
    colon = text.find(':', colon + 1);
  }
  const bool exact = colon != std::string_view::npos;
  if (!exact) colon = text.substr(0, text.find(';')).rfind(':');
  if (colon == std::string_view::npos) flag.refuse("each input needs a name, a colon and sizes");
  const std::string_view name = text.substr(0, colon);
  const std::string_view sizes = sizes_after(colon);
  text.remove_prefix(std::min(colon + sizes.size() + 2, text.size()));
  return {std::string(exact ? name : without_spaces(name)), sizes};
}

/// The inputs that `--input_shape` names, in its order. With `with_the_others`, the model's other
/// inputs that have open sizes follow.
std::vector<DeclaredInput> patterns_for(const ModelFlags& flags,
                                        const std::vector<DeclaredInput>& declared,
                                        bool with_the_others, SizeRanges& ranges) {
  const std::string text = flags.input_shape.value_or("");
  const ShapeFlag flag{"--input_shape", text, "image:1,3,224,224;mask:1,128"};
  std::vector<DeclaredInput> patterns;
  std::set<std::string_view> declared_names;
  for (const DeclaredInput& input : declared) declared_names.insert(input.name);
  std::set<std::string> given;
  for (std::string_view rest = text; !without_spaces(rest).empty();) {
    const auto [name, sizes] = take_entry(flag, rest, declared_names);
    if (!declared_names.contains(name)) {
      std::vector<std::string> names;
      names.reserve(declared.size());
      for (const DeclaredInput& input : declared) names.push_back('"' + input.name + '"');
      throw std::invalid_argument(
          fmt::format("--input_shape names \"{}\", and the model's inputs are: {}.", name,
                      fmt::join(names, ", ")));
    }
    if (!given.insert(name).second) flag.refuse(fmt::format("it names \"{}\" twice", name));
    patterns.push_back({name, pattern_in(flag, name, sizes, ranges)});
  }
  if (flags.input_shape && patterns.empty()) flag.refuse("it is empty");
  for (const DeclaredInput& input : declared) {
    if (with_the_others && !given.contains(input.name) &&
        std::ranges::count(input.shape, kOpen) > 0)
      patterns.push_back(input);
  }
  return patterns;
}

std::string as_typed(const std::vector<DeclaredInput>& patterns) {
  std::vector<std::string> entries;
  entries.reserve(patterns.size());
  for (const auto& input : patterns) {
    entries.push_back(fmt::format("{}:{}", input.name, fmt::join(input.shape, ",")));
  }
  return fmt::format("\"{}\"", fmt::join(entries, ";"));
}

InputShapes filled(const std::vector<DeclaredInput>& patterns, const graph::Dims& sizes) {
  InputShapes shapes;
  std::size_t next = 0;
  for (const DeclaredInput& input : patterns) {
    for (std::int64_t& size : shapes[input.name] = input.shape) {
      if (size == kOpen) size = sizes[next++ % sizes.size()];
    }
  }
  return shapes;
}

std::vector<graph::Dims> groups_in(const ShapeFlag& flag, char separator, std::ptrdiff_t each,
                                   const std::vector<DeclaredInput>& patterns) {
  std::vector<graph::Dims> groups;
  for (const std::string_view part : parts_of(flag.text, separator)) {
    graph::Dims sizes;
    // A decoder's first step has a past of size 0.
    for (const std::string_view word : parts_of(part, ','))
      sizes.push_back(size_in(flag, word, flag.name == "--dynamic_dims" ? 0 : 1));
    if (std::ssize(sizes) != each) {
      flag.refuse(fmt::format("\"{}\" has {} sizes, and needs {}, for the shapes {}", part,
                              sizes.size(), each, as_typed(patterns)));
    }
    if (std::ranges::count(groups, sizes) == 0) groups.push_back(std::move(sizes));
    if (groups.size() > kMostSpecialisations) {
      flag.refuse(fmt::format("it has more than {} entries", kMostSpecialisations));
    }
  }
  if (groups.empty()) flag.refuse("it is empty");
  return groups;
}

/// For each specialisation, the values that replace the -1s of `patterns`, in order.
std::vector<graph::Dims> dynamic_sizes(const ModelFlags& flags,
                                       const std::vector<DeclaredInput>& patterns) {
  std::ptrdiff_t total = 0;
  for (const DeclaredInput& input : patterns) {
    const std::ptrdiff_t open = std::ranges::count(input.shape, kOpen);
    total += open;
    if (open == 0) continue;
    const bool fits = flags.dynamic_batch_size ? open == 1 && input.shape[0] == kOpen
                                               : open == 2 || !flags.dynamic_image_size;
    if (fits) continue;
    throw std::invalid_argument(fmt::format(
        "{}, and the shapes are {}. Give the other sizes in --input_shape, or use --dynamic_dims.",
        flags.dynamic_batch_size ? "--dynamic_batch_size fills a -1 only in an input's first axis"
                                 : "--dynamic_image_size fills two -1s in an input",
        as_typed(patterns)));
  }
  if (total == 0) {
    throw std::invalid_argument(
        "no size is left open for a --dynamic flag to fill. Export the model with dynamic axes, "
        "and write -1 for them in --input_shape.");
  }
  if (flags.dynamic_batch_size) {
    return groups_in({"--dynamic_batch_size", *flags.dynamic_batch_size, "1,4,8"}, ',', 1,
                     patterns);
  }
  if (flags.dynamic_image_size) {
    return groups_in({"--dynamic_image_size", *flags.dynamic_image_size, "224,224;480,640"}, ';', 2,
                     patterns);
  }
  return groups_in({"--dynamic_dims", flags.dynamic_dims.value_or(""), "1,64;1,128;8,128"}, ';',
                   total, patterns);
}

}  // namespace

RequestedShapes input_shapes(const ModelFlags& flags, const std::vector<DeclaredInput>& declared) {
  const int dynamic = int{flags.dynamic_batch_size.has_value()} +
                      int{flags.dynamic_image_size.has_value()} +
                      int{flags.dynamic_dims.has_value()};
  if (dynamic > 1) {
    throw std::invalid_argument(
        "give only one of --dynamic_batch_size, --dynamic_image_size and --dynamic_dims. The last "
        "can say all that the others can.");
  }
  RequestedShapes requested;
  const std::vector<DeclaredInput> patterns =
      patterns_for(flags, declared, dynamic == 1, requested.ranges);
  if (dynamic == 1 && !requested.ranges.empty()) {
    throw std::invalid_argument(
        "--input_shape has a range, which keeps a size open, and a --dynamic flag lists fixed "
        "sizes. "
        "Leave out that flag, or write -1 for the range.");
  }
  for (const graph::Dims& sizes :
       dynamic == 1 ? dynamic_sizes(flags, patterns) : std::vector(1, graph::Dims{kOpen}))
    requested.shapes.push_back(filled(patterns, sizes));
  return requested;
}

}  // namespace aoe::converter
