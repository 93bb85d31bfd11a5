// Kernels keep images channels-last, and the tensors between instructions are row-major. So an
// image that passes from one region to another is stored transposed, which costs neither of them a
// copy.
#pragma once

#include <map>
#include <set>

#include "converter/regions/body.h"

namespace aoe::regions {

class StoredImages {
 public:
  StoredImages(const Body& body, Values& values);

  /// Whether the value comes from a convolution or a pooling, and still has its axes.
  [[nodiscard]] bool is_image(const std::string& name) const { return images_.contains(name); }
  /// A node that transposes an image into a new value.
  NodeDef storing(const std::string& name);
  /// Call this once a node from `storing` is part of a region.
  void note_stored(const NodeDef& node) { stored_[node.inputs[0]] = node.outputs[0]; }
  /// The nodes that transpose the stored images among `names` back, each once.
  [[nodiscard]] std::vector<NodeDef> restoring(const Names& names) const;

 private:
  Values& values_;
  std::set<std::string> images_;
  std::map<std::string, std::string> stored_;
};

}  // namespace aoe::regions
