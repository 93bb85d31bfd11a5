// What an ONNX file says about itself. An .om file keeps it for the programs that run the model.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace aoe::onnx {

struct Metadata {
  std::string producer_name;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::int64_t version = 0;
  std::map<std::string, std::string> properties;  ///< Such as class names, or a sample rate.
  std::vector<std::string> constant_inputs;       ///< The inputs that also have an initializer.

  bool operator==(const Metadata&) const = default;
};

}  // namespace aoe::onnx
