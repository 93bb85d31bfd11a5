#include "converter/regions/windows.h"

#include <algorithm>
#include <limits>

namespace aoe::regions {
namespace {

Dims window_size(const NodeDef& node, const Values& values) {
  const std::string op = op_of(node);
  const Facts* filter =
      op.ends_with("Pool") ? nullptr : values.input(node, op.ends_with("QLinearConv") ? 3 : 1);
  const Dims shape = filter != nullptr ? fixed_shape(filter->shape).value_or(Dims{}) : Dims{};
  return shape.size() > 2 ? Dims(shape.begin() + 2, shape.end())
                          : attribute_or(node, "kernel_shape", Dims{});
}

}  // namespace

std::optional<std::vector<WindowAxis>> read_window(const NodeDef& node, const Values& values,
                                                   const Extents& image) {
  const std::string op = op_of(node);
  if (!op.ends_with("Conv") && !op.ends_with("Pool") && op != "ConvInteger") return std::nullopt;
  const Dims size = window_size(node, values);
  const std::size_t count = size.size();
  const Dims strides = attribute_or(node, "strides", Dims(count, 1));
  const Dims dilations = attribute_or(node, "dilations", Dims(count, 1));
  const Dims pads = attribute_or(node, "pads", Dims(2 * count, 0));
  if (count == 0 || image.size() != count + 2 || strides.size() != count ||
      dilations.size() != count || pads.size() != 2 * count || std::ranges::min(strides) < 1) {
    return std::nullopt;
  }
  const auto auto_pad = attribute_or<std::string>(node, "auto_pad", "NOTSET");
  const bool channels_last =
      integer_or(node, "channels_last", 0) != 0 || op.ends_with("NhwcMaxPool");
  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < count; ++i) {
    WindowAxis& axis = axes.emplace_back(WindowAxis{image[i + (channels_last ? 1 : 2)]});
    const std::int64_t span =
        (Extent(dilations[i]) * (size[i] - Extent(1)) + 1).constant().value_or(1);
    if (auto_pad.starts_with("SAME")) {
      axis.output = floor_divide(axis.input - 1, strides[i]) + 1;
      if (span == 1) continue;
      const Extent total = (axis.output - 1) * strides[i] + span - axis.input;
      axis.before = floor_divide(total + std::int64_t{auto_pad != "SAME_UPPER"}, 2);
      axis.after = total - axis.before;
      continue;
    }
    Extent slack = Extent(pads[i]) + pads[count + i] - span;
    // Rounding up adds no window that would start in the padding.
    if (integer_or(node, "ceil_mode", 0) != 0 && auto_pad == "NOTSET")
      slack = std::min((slack + strides[i] - 1).constant(), (pads[i] - Extent(1)).constant())
                  .value_or(0);
    axis.output = floor_divide(axis.input + slack, strides[i]) + 1;
  }
  return axes;
}

void pad_explicitly(NodeDef& node, const NodeWriter& out, const SizeSolver& sizes) {
  const std::string op = op_of(node);
  const Facts* image = out.values.input(node, 0);
  if ((op != "Conv" && op != "MaxPool") || node.outputs.size() != 1 || image == nullptr) return;
  const auto window = read_window(node, out.values, sizes.resolve(image->shape.value()));
  if (!window || std::ranges::none_of(*window, &WindowAxis::has_open_padding)) return;
  const Dims size = window_size(node, out.values);
  const Dims strides = attribute_or(node, "strides", Dims(size.size(), 1));
  // A window that is narrower than its stride would ask for negative padding.
  if (!std::ranges::equal(size, strides, std::greater_equal<>())) return;
  Extents pads(2 * (window->size() + 2));
  for (std::size_t i = 0; i < window->size(); ++i) {
    pads[2 + i] = (*window)[i].before;
    pads[4 + window->size() + i] = (*window)[i].after;
  }
  const host::Value fill = host::allocate(onnx::kFloat, {});
  fill.as<float>()[0] = op == "Conv" ? 0 : -std::numeric_limits<float>::infinity();
  const std::string number = out.values.add("padding");
  out.values.set_constant(number, host::tensor_of(fill));
  node.inputs[0] = out.add(
      "Pad", {node.inputs[0], out.list(pads), out.add("CastLike", {number, node.inputs[0]})});
  node.attributes.erase("auto_pad");
}

bool resize_channels_last(const NodeDef& node, const NodeWriter& out, const SizeSolver& sizes) {
  constexpr std::int64_t kLeastChannels = 8;
  const Facts* image = out.values.input(node, 0);
  if (op_of(node) != "Resize" || node.opset < 11 || node.attributes.contains("axes") ||
      attribute_or<std::string>(node, "coordinate_transformation_mode", "") ==
          "tf_crop_and_resize" ||
      !image->heavy || image->shape.value().size() != 4 ||
      sizes.resolve(image->shape.value()[1]).constant() < kLeastChannels) {
    return false;
  }
  NodeDef inner = node;
  inner.attributes["axes"].value = Dims{0, 3, 1, 2};
  inner.opset = std::max<std::int64_t>(node.opset, 18);
  inner.inputs[0] = out.add("Transpose", {node.inputs[0]}, {{"perm", {Dims{0, 2, 3, 1}}}});
  inner.inputs[1].clear();
  inner.outputs = {out.values.add(node.outputs[0])};
  out.take(inner);
  out.add("Transpose", {inner.outputs[0]}, {{"perm", {Dims{0, 3, 1, 2}}}}, node.outputs[0]);
  return true;
}

}  // namespace aoe::regions
