// The entry point of the ONNX front end: reads a file into a `graph::Model`.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/model.h"

namespace aoe::onnx {

/// A model input that is not a weight, as the file declares it.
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
  /// Builds the model for these input shapes. An input whose sizes are all declared may be left
  /// out. The models of one file share the memory of their weights, and may outlive this object.
  /// Throws `std::invalid_argument` if a shape is open or does not fit, or if a node is refused.
  [[nodiscard]] graph::Model read(const std::map<std::string, graph::Dims>& shapes = {}) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace aoe::onnx
