// The entry point of the ONNX front end: reads a file into a `graph::Model`.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/metadata.h"
#include "frontend/onnx/prepare.h"
#include "graph/model.h"

namespace aoe::onnx {

/// A model input that is not a weight, as the file declares it.
struct DeclaredInput {
  std::string name;
  graph::Dims shape;  ///< -1 where the size is left open.
};

/// Whether a size with this name is the same wherever the name is used.
inline bool is_size_name(const std::string& name) {
  // Some exporters call every open size the same.
  return !name.empty() && name != "?" && name != "None" && name != "-1";
}

class OnnxFile {
 public:
  /// Throws `std::invalid_argument`, naming the file and the cause, unless it is a whole model
  /// whose operators are all supported.
  explicit OnnxFile(const std::filesystem::path& path, OtherOperators others = nullptr);

  [[nodiscard]] std::vector<DeclaredInput> inputs() const;
  [[nodiscard]] const ModelDef& definition() const;
  [[nodiscard]] const Metadata& metadata() const;
  /// The shape of each input, with -1 for the sizes that stay open, or nothing if its rank does. A
  /// size that is given for a name applies to every use of that name. Throws like `read`.
  [[nodiscard]] std::vector<std::optional<Dims>> resolve(
      const std::map<std::string, Dims>& shapes) const;
  /// The message of an error in this file.
  [[nodiscard]] std::string in_file(const std::exception& cause) const;
  /// Builds the model for these input shapes. An input whose sizes are all declared may be left
  /// out. The models of one file share the memory of their weights, and may outlive this object.
  /// Throws `std::invalid_argument` if a shape is open or does not fit, or if a node is refused,
  /// and `NeedsHost` like `translate`.
  [[nodiscard]] graph::Model read(const std::map<std::string, graph::Dims>& shapes = {}) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace aoe::onnx
