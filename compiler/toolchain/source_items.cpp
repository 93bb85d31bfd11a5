#include "compiler/toolchain/source_items.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "support/digest.h"

namespace aoe::toolchain {
namespace {

constexpr std::string_view kFunctionMark = "NOINLINE ";
constexpr std::string_view kExportPrefix = "aoe_";
/// `NOINLINE` is `static` and `noipa`, so gcc compiles such a function as if it were external.
constexpr std::string_view kSharedFunction = "__attribute__((noipa, visibility(\"hidden\"))) ";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// Returns the text with each identifier or number replaced by `replace(word)`.
template <class Replace>
std::string replace_words(std::string_view text, const Replace& replace) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) {
    std::size_t end = at;
    while (end < text.size() && is_word_character(text[end])) ++end;
    if (end == at) {
      result += text[at++];
    } else {
      result += replace(text.substr(at, end - at));
      at = end;
    }
  }
  return result;
}

/// An item ends with the first line after which no bracket and no `#if` is open.
std::vector<std::string_view> top_level_texts(std::string_view source) {
  std::vector<std::string_view> texts;
  std::ptrdiff_t depth = 0;
  for (std::size_t begin = 0, at = 0; at < source.size();) {
    const std::size_t end = std::min(source.find('\n', at), source.size() - 1) + 1;
    const std::string_view line = source.substr(at, end - at);
    for (const char c : line) depth += int{c == '{' || c == '('} - int{c == '}' || c == ')'};
    depth += int{line.starts_with("#if")} - int{line.starts_with("#endif")};
    const bool complete = line.starts_with('#') || line.find_first_of(";}") != std::string::npos ||
                          (begin != at && source[begin] == '#');
    at = end;
    if (line == "\n" && begin + 1 == end) {
      begin = end;
    } else if (end == source.size() || (depth == 0 && complete && !line.ends_with("\\\n"))) {
      texts.push_back(source.substr(begin, end - begin));
      begin = end;
    }
  }
  return texts;
}

/// The name that an item defines: the word before its first bracket or `=`.
std::string_view defined_name(std::string_view text) {
  std::string_view head = text.substr(0, text.find_first_of("([=;"));
  head = head.substr(0, head.find_last_not_of(' ') + 1);
  return head.substr(head.find_last_of(" *") + 1);
}

class Splitter {
 public:
  explicit Splitter(std::string_view tag) : tag_(tag) {}

  SourceItem item_of(std::string_view text) {
    const std::string_view name = defined_name(text);
    if (text.starts_with(kFunctionMark)) {
      text.remove_prefix(kFunctionMark.size());
      const std::string symbol = symbols_[name] = "function_" + digest_of(text, name);
      return {SourceItem::Kind::Function, symbol, "", std::string(kSharedFunction) + renamed(text)};
    }
    if (name.starts_with(kExportPrefix)) {
      const std::string symbol = symbols_[name] = fmt::format("{}_{}", name, tag_);
      return {SourceItem::Kind::Export, symbol, std::string(name), renamed(text)};
    }
    return {.text = replace_words(text, [&](std::string_view word) {
              helper_words_.insert(word);
              return symbol_of(word);
            })};
  }

 private:
  [[nodiscard]] std::string_view symbol_of(std::string_view word) const {
    const auto found = symbols_.find(word);
    return found == symbols_.end() ? word : found->second;
  }
  [[nodiscard]] std::string renamed(std::string_view text) const {
    return replace_words(text, [&](std::string_view word) { return symbol_of(word); });
  }

  /// Generators number variables across the whole source: `sum`, `sum_1`. Here they are numbered in
  /// the order of their first use instead.
  [[nodiscard]] std::string digest_of(std::string_view function, std::string_view name) const {
    std::unordered_map<std::string_view, std::string> variables;
    return support::digest(replace_words(function, [&](std::string_view word) -> std::string_view {
      if (word == name) return "@";
      if (symbols_.contains(word)) return symbol_of(word);
      if (is_digit(word[0]) || word[0] == '_' || helper_words_.contains(word)) return word;
      std::string& variable = variables[word];
      if (variable.empty()) {
        const std::size_t last = word.find_last_not_of("0123456789");
        variable =
            fmt::format("{}@{}", word[last] == '_' ? word.substr(0, last) : word, variables.size());
      }
      return variable;
    }));
  }

  std::string_view tag_;
  std::unordered_map<std::string_view, std::string> symbols_;
  std::unordered_set<std::string_view> helper_words_;
};

}  // namespace

std::vector<SourceItem> split_source(std::string_view source, std::string_view tag) {
  Splitter splitter(tag);
  std::vector<SourceItem> items;
  for (const std::string_view text : top_level_texts(source)) {
    items.push_back(splitter.item_of(text));
  }
  return items;
}

}  // namespace aoe::toolchain
