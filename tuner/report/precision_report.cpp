#include "tuner/report/precision_report.h"

#include <nlohmann/json.hpp>

namespace aoe::tuner {

std::string to_json(const PrecisionReport& report) {
  using Object = nlohmann::ordered_json;
  Object object;
  object["mode"] = report.mode;
  object["max_error"] = report.max_error ? Object(*report.max_error) : Object();
  object["error"] = report.error ? Object(*report.error) : Object();
  object["samples"] = report.held_out.size();
  object["held_out"] = report.held_out;
  object["choice"] = report.choice.empty() ? Object() : Object(report.choice);
  object["layers"] = Object::array();
  for (const PrecisionReport::Layer& layer : report.layers) {
    object["layers"].push_back({{"name", layer.name}, {"format", layer.format}});
  }
  object["mixtures"] = Object::array();
  for (const PrecisionReport::Mixture& mixture : report.mixtures) {
    object["mixtures"].push_back({{"description", mixture.description},
                                  {"ms", mixture.ms},
                                  {"speedup", mixture.speedup},
                                  {"error", mixture.error},
                                  {"chosen", mixture.chosen}});
  }
  return object.dump(-1, ' ', false, Object::error_handler_t::replace);
}

}  // namespace aoe::tuner
