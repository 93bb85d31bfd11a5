#include "tuner/user/time_pattern.h"

#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
// Unlike std::regex, it does not recurse, and so cannot overflow the stack on a long output.
#include <boost/regex.hpp>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace aoe::tuner {

struct TimePattern::Compiled {
  boost::regex regex;
};

TimePattern::TimePattern(const std::string& pattern) try
    : compiled_(std::make_shared<const Compiled>(Compiled{
          boost::regex(boost::replace_all_copy(pattern, "(?P<", "(?<"), boost::regex::no_mod_s)})) {
  if (compiled_->regex.mark_count() == 0) {
    throw std::invalid_argument("it has no group. Put the number in parentheses: ([0-9.]+)");
  }
} catch (const boost::regex_error& error) {
  const std::string cause = error.what();
  throw std::invalid_argument("it is no regular expression: " + cause.substr(0, cause.find('.')));
}

std::optional<double> TimePattern::find_in(const std::string& output) const {
  std::optional<std::string> group;
  try {
    for (boost::sregex_iterator match(output.begin(), output.end(), compiled_->regex), end;
         match != end; ++match) {
      group = boost::trim_copy(match->str(1));
    }
  } catch (const std::runtime_error&) {
    return std::nullopt;  // Matching took too long.
  }
  if (!group) return std::nullopt;
  double number = 0;
  const auto [end, error] = std::from_chars(group->data(), group->data() + group->size(), number);
  // A full stop may end the sentence, but anything else, such as a decimal comma, would be misread.
  const std::string_view rest = end;
  return error == std::errc{} && (rest.empty() || rest == ".") ? number : NAN;
}

}  // namespace aoe::tuner
