// Reading an ONNX model. Protobuf stays behind this header.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/model.h"

namespace aoe::onnx {

/// An input that the user gives, as the model declares it.
struct DeclaredInput {
  std::string name;
  graph::Dims shape;  ///< -1 where the size is left open.
};

class OnnxFile {
 public:
  /// Throws `std::invalid_argument`, naming the file and the cause, unless it is a whole model
  /// whose operators are all supported.
  explicit OnnxFile(const std::filesystem::path& path);

  [[nodiscard]] std::vector<DeclaredInput> inputs() const;
  /// The model for these input shapes. An input whose sizes are all declared may be left out.
  /// Models of one file share their weights' memory, and may outlive it. Throws
  /// `std::invalid_argument` on a shape that is open or does not fit, or a node that is refused.
  [[nodiscard]] graph::Model read(const std::map<std::string, graph::Dims>& shapes = {}) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace aoe::onnx
