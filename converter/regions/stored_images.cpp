#include "converter/regions/stored_images.h"

#include <algorithm>

namespace aoe::regions {
namespace {

/// Moves the second axis to the end, or the last one to the second place.
NodeDef transpose(const std::string& from, const std::string& to, std::size_t rank, bool back) {
  constexpr std::int64_t kOpset = 13;
  Dims order = graph::all_axes(rank);
  std::rotate(order.begin() + 1, back ? order.end() - 1 : order.begin() + 2, order.end());
  NodeDef node;
  node.op = {"", "Transpose", ""};
  node.opset = kOpset;
  node.inputs = {from};
  node.outputs = {to};
  node.attributes["perm"].value = order;
  return node;
}

}  // namespace

StoredImages::StoredImages(const Body& body, Values& values) : values_(values) {
  for (const RunNode& node : body.nodes) {
    const std::string op = op_of(node.def);
    if (!node.fits_region || op == "Transpose" || op == "Reshape" || op == "MatMul") continue;
    for (const std::string& name : node.def.outputs) {
      if (name.empty()) continue;
      const Extents shape = body.sizes.resolve(values[name].shape.value());
      if (shape.size() < 3 || shape.size() > 4 || shape[1].constant().value_or(0) < 2) continue;
      const auto passes_on = [&](const std::string& input) {
        return is_image(input) && values[input].shape.value().size() == shape.size();
      };
      if (op.ends_with("Conv") || op.ends_with("Pool") || op == "ConvTranspose" ||
          std::ranges::any_of(node.def.inputs, passes_on)) {
        images_.insert(name);
      }
    }
  }
}

NodeDef StoredImages::storing(const std::string& name) {
  const std::string stored = values_.add(name);
  Extents shape = values_[name].shape.value();
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  values_[stored] = {values_[name].type, shape};
  return transpose(name, stored, shape.size(), false);
}

std::vector<NodeDef> StoredImages::restoring(const Names& names) const {
  std::vector<NodeDef> nodes;
  for (const auto& [name, stored] : stored_) {
    if (std::ranges::count(names, name) > 0)
      nodes.push_back(transpose(stored, name, values_[name].shape.value().size(), true));
  }
  return nodes;
}

}  // namespace aoe::regions
