#include "frontend/t1/text_template.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/t1/tokens.h"

namespace aoe::t1 {

TextTemplate::TextTemplate(const std::string& field, const std::string& text, const Names& names) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::size_t end = text[at] == '{' ? text.find_first_of("{}", at + 1) : std::string::npos;
    const bool closed = end != std::string::npos && text[end] == '}';
    const std::string name = closed ? text.substr(at + 1, end - at - 1) : "";
    const auto known = std::ranges::find(names, name);
    const char before = at > 0 ? text[at - 1] : ' ';
    if (!is_identifier(name) || (before == '$' && known == names.end())) {
      between_.back() += text[at];
    } else if (before == '{' && text[end + 1] == '}') {
      between_.back() += name;
      at = end;
    } else if (known != names.end()) {
      reads_.push_back(static_cast<std::size_t>(known - names.begin()));
      between_.emplace_back();
      at = end;
    } else {
      throw std::invalid_argument(fmt::format(
          "{0} has {{{1}}}, but {1} is not one of {2}. To keep the braces, write {{{{{1}}}}}",
          field, name, fmt::join(names, ", ")));
    }
  }
}

std::string TextTemplate::fill(std::span<const Value> values) const {
  std::string text = between_.front();
  for (std::size_t i = 0; i < reads_.size(); ++i) {
    text += values[reads_[i]].spelling() + between_[i + 1];
  }
  return text;
}

std::vector<std::string> fill_all(std::span<const TextTemplate> templates,
                                  std::span<const Value> values) {
  std::vector<std::string> texts;
  for (const TextTemplate& one : templates) texts.push_back(one.fill(values));
  return texts;
}

}  // namespace aoe::t1
