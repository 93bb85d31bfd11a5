// The HTML report: page.html, whose script draws the JSON report that is inserted into it.
#include <nlohmann/json.hpp>
#include <string_view>

#include "tuner/report/report.h"
#include "tuner/report_page_text.h"

namespace aoe::tuner {

std::string to_html(const Report& report) {
  nlohmann::json data = nlohmann::json::parse(to_json(report));
  for (std::size_t i = 0; i < report.subgraphs.size(); ++i) {
    data["subgraphs"][i]["source"] = report.subgraphs[i].source;
  }
  // Only a "<" could end the script element. In JSON it occurs only in strings, so it can be
  // escaped.
  std::string text;
  for (const char c : data.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  constexpr std::string_view kPlace = "REPORT_JSON";
  std::string page(kReportPage);
  return page.replace(page.find(kPlace), kPlace.size(), text);
}

}  // namespace aoe::tuner
