// The output types of the operators that move elements or make them from shapes.
#include <algorithm>

#include "frontend/onnx/ops/shape_arithmetic.h"
#include "runtime/host/inference/query.h"

namespace aoe::host {
namespace {

bool is_size(int64_t size) { return size >= 0 && size <= graph::kMaxElements; }

void infer_reshape(Query& q) {
  const Dims wanted = q.sizes(1);
  const bool zero_is_size = q.flag("allowzero");
  Dims shape = wanted;
  if (!zero_is_size) std::ranges::replace(shape, int64_t{0}, kOpen);
  q.set(shape);
  if (!q.known(1)) return;
  const Dims old = q.shape(0);
  if (open_product(old) != kOpen) return q.set(onnx::reshaped(old, wanted, zero_is_size));
  for (std::size_t axis = 0; axis < std::min(old.size(), shape.size()); ++axis) {
    if (wanted[axis] == 0 && !zero_is_size) shape[axis] = old[axis];
  }
  q.set(shape);
}

void infer_flatten(Query& q) {
  q.set({kOpen, kOpen});
  const Dims shape = q.shape(0);
  int64_t axis = q.integer("axis", 1);
  if (axis != std::ssize(shape)) axis = wrap_axis(axis, shape.size());
  q.set({open_product(shape, 0, axis), open_product(shape, axis)});
}

void infer_squeeze(Query& q) {
  Dims shape = q.shape(0);
  if (const std::optional<Dims> axes = q.known_list("axes", 1, 13)) {
    for (const int64_t axis : wrap_axes(*axes, shape.size())) shape[axis] = INT64_MIN;
    std::erase(shape, INT64_MIN);
  } else if (q.given(1)) {
    shape.assign(shape.size() - std::min(q.length(1), shape.size()), kOpen);
  } else if (open_product(shape) != kOpen) {
    std::erase(shape, 1);
  } else {
    return;
  }
  q.set(shape);
}

void infer_unsqueeze(Query& q) {
  Dims shape = q.shape(0);
  std::optional<Dims> axes = q.known_list("axes", 1, 13);
  if (!axes) return q.set(Dims(shape.size() + q.length(1), kOpen));
  axes = wrap_axes(*axes, shape.size() + axes->size());
  std::ranges::sort(*axes);
  for (const int64_t axis : *axes) shape.insert(shape.begin() + axis, 1);
  q.set(shape);
}

void infer_transpose(Query& q) {
  const Dims shape = q.has("perm") ? q.shape(0, q.integers("perm").size()) : q.shape(0);
  if (!q.has("perm")) return q.set({shape.rbegin(), shape.rend()});
  Dims permuted;
  for (const int64_t axis : wrap_axes(q.integers("perm"), shape.size()))
    permuted.push_back(shape[axis]);
  q.set(permuted);
}

void infer_slice(Query& q) {
  Dims shape = q.shape(0);
  q.set(Dims(shape.size(), kOpen));
  const std::optional<Dims> starts = q.known_list("starts", 1, 10);
  const std::optional<Dims> ends = q.known_list("ends", 2, 10);
  std::optional<Dims> axes = q.known_list("axes", 3, 10);
  if (!axes && q.given(3)) return;
  if (!axes) axes = axis_range(0, starts ? starts->size() : q.length(1));
  const std::optional<Dims> steps = q.given(4) ? q.known(4) : Dims(axes->size(), 1);
  const auto complete = [&](const std::optional<Dims>& list) {
    return list && list->size() == axes->size();
  };
  for (std::size_t i = 0; i < axes->size(); ++i) {
    int64_t& size = shape[wrap_axis((*axes)[i], shape.size())];
    size = size != kOpen && complete(starts) && complete(ends) && complete(steps)
               ? onnx::slice_range(size, (*starts)[i], (*ends)[i], (*steps)[i]).count
               : kOpen;
  }
  q.set(shape);
}

void infer_split(Query& q) {
  Dims shape = q.shape(0);
  int64_t& size = shape[wrap_axis(q.integer("axis", 0), shape.size())];
  std::optional<Dims> sizes = q.known_list("split", 1, 13);
  if (!sizes && !q.given(1) && size != kOpen)
    sizes = onnx::equal_parts(size, std::ssize(q.outputs), q.opset);
  for (std::size_t i = 0; i < q.outputs.size(); ++i) {
    size = sizes && i < sizes->size() ? (*sizes)[i] : kOpen;
    q.set(shape, i);
  }
}

void infer_concat(Query& q) {
  const auto ranked = std::ranges::find_if(q.inputs, [](auto& x) { return x.shape.has_value(); });
  Dims shape = q.shape(ranked - q.inputs.begin());
  const int64_t axis = wrap_axis(q.integer("axis"), shape.size());
  int64_t total = 0;
  for (std::size_t i = 0; i < q.inputs.size(); ++i) {
    if (q.type(i) != 0) q.set_type(q.type(i));
    const Dims part = q.shape(i, shape.size());
    total = total == kOpen || part[axis] == kOpen ? kOpen : total + part[axis];
    for (int64_t k = 0; k < std::ssize(shape); ++k) {
      // An empty part may have any shape.
      if (k != axis && std::min(shape[k], part[k]) >= 0 && shape[k] != part[k]) return;
      shape[k] = std::max(shape[k], part[k]);
    }
  }
  shape[axis] = total;
  q.set(shape);
}

void infer_tile(Query& q) {
  Dims shape = q.shape(0);
  const Dims times = q.known(1).value_or(Dims(shape.size(), kOpen));
  for (std::size_t axis = 0; axis < std::min(shape.size(), times.size()); ++axis)
    shape[axis] = open_product({shape[axis], times[axis]});
  q.set(shape);
}

void infer_pad(Query& q) {
  Dims shape = q.shape(0);
  q.set(Dims(shape.size(), kOpen));
  const std::optional<Dims> pads = q.known_list("pads", 1, 11);
  const std::optional<Dims> axes = q.given(3) ? q.known(3) : axis_range(0, shape.size());
  if (!axes || (pads && pads->size() != 2 * axes->size())) return;
  for (std::size_t i = 0; i < axes->size(); ++i) {
    int64_t& size = shape[wrap_axis((*axes)[i], shape.size())];
    if (size == kOpen || !pads || __builtin_add_overflow(size, (*pads)[i], &size) ||
        __builtin_add_overflow(size, (*pads)[axes->size() + i], &size)) {
      size = kOpen;
    }
  }
  q.set(shape);
}

void infer_resize(Query& q) {
  Dims shape = q.shape(0);
  const Dims axes = wrap_axes(q.integers("axes", axis_range(0, shape.size())), shape.size());
  const std::size_t scales_at = q.opset < 11 ? 1 : 2;
  std::vector<double> scales = q.has("scales") ? q.reals("scales") : std::vector<double>{};
  if (q.call().has(scales_at)) scales = q.call().reals(scales_at);
  const bool stretches =
      !q.has("keep_aspect_ratio_policy") || q.text("keep_aspect_ratio_policy") == "stretch";
  const bool crops = q.has("coordinate_transformation_mode") &&
                     q.text("coordinate_transformation_mode") == "tf_crop_and_resize";
  const Dims sizes = stretches ? q.known(3).value_or(Dims{}) : Dims{};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    int64_t& size = shape[axes[i]];
    // Any other product depends on how it is rounded.
    const bool whole = scales.size() == axes.size() && !crops && is_size(size) && size < 4096 * 4 &&
                       scales[i] >= 1 && scales[i] < 1024 &&
                       scales[i] == static_cast<int>(scales[i]);
    size = whole ? size * static_cast<int>(scales[i]) : kOpen;
    if (sizes.size() == axes.size()) size = sizes[i];
  }
  q.set(shape);
}

void infer_gather(Query& q) {
  Dims shape = q.shape(0);
  const Dims indices = q.shape(1);
  const auto at = shape.erase(shape.begin() + wrap_axis(q.integer("axis", 0), shape.size()));
  shape.insert(at, indices.begin(), indices.end());
  q.set(shape);
}

void infer_gather_nd(Query& q) {
  const Dims data = q.shape(0);
  Dims shape = q.shape(1);
  const int64_t batch = q.integer("batch_dims", 0);
  if (shape.empty() || !is_size(shape.back()) || !is_size(batch)) return;
  const int64_t indexed = batch + shape.back();
  if (indexed > std::ssize(data)) return;
  shape.pop_back();
  shape.insert(shape.end(), data.begin() + indexed, data.end());
  q.set(shape);
}

void infer_one_hot(Query& q) {
  q.set_type(q.type(2));
  Dims shape = q.shape(0);
  const int64_t depth = q.call().has(1) ? cast(q.call().input(1), kInt64).elements() : 0;
  shape.insert(shape.begin() + wrap_axis(q.integer("axis", -1), shape.size() + 1),
               depth == 1 ? cast(q.call().input(1), kInt64).as<int64_t>()[0] : kOpen);
  q.set(shape);
}

/// The shape of an output that keeps some slices along an axis, or some of all the elements.
Dims some_slices(Query& q) {
  if (!q.has("axis")) return {kOpen};
  Dims shape = q.shape(0);
  shape[wrap_axis(q.integer("axis"), shape.size())] = kOpen;
  return shape;
}

void infer_unique(Query& q) {
  for (std::size_t i = 1; i < q.outputs.size(); ++i) q.outputs[i] = {kInt64, Dims{kOpen}};
  q.set(some_slices(q));
}

void infer_center_crop_pad(Query& q) {
  Dims shape = q.shape(0);
  const Dims axes = wrap_axes(q.integers("axes", axis_range(0, shape.size())), shape.size());
  Dims sizes = q.known(1).value_or(Dims{});
  sizes.resize(axes.size(), kOpen);
  for (std::size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  q.set(shape);
}

void infer_shape(Query& q) {
  q.set_type(kInt64);
  q.set({kOpen});
  q.set({std::ssize(
      onnx::shape_part(q.shape(0), q.integer("start", 0), q.integer("end", INT64_MAX)))});
}

template <ElementType kType>
void infer_scalar(Query& q) {
  q.set_type(kType);
  q.set({});
}

}  // namespace

void add_movement_inferences(Inferences& table) {
  table["CenterCropPad"] = infer_center_crop_pad;
  table["Compress"] = [](Query& q) { q.set(some_slices(q)); };
  table["Concat"] = infer_concat;
  table["ConstantOfShape"] = [](Query& q) {
    q.set_type(q.has("value") ? q.tensor("value").type : kFloat);
    q.set(q.sizes(0));
  };
  table["Expand"] = [](Query& q) { q.set(open_broadcast(q.shape(0), q.sizes(1))); };
  table["Flatten"] = infer_flatten;
  table["Gather"] = infer_gather;
  table["GatherElements"] = [](Query& q) { q.set(q.shape(1)); };
  table["GatherND"] = infer_gather_nd;
  table["NonZero"] = [](Query& q) {
    q.set_type(kInt64);
    q.set({kOpen, kOpen});
    q.set({std::ssize(q.shape(0)), kOpen});
  };
  table["OneHot"] = infer_one_hot;
  table["OptionalHasElement"] = infer_scalar<kBool>;
  table["Pack"] = table["Unpack"] = [](Query& q) {
    q.set_type(q.integer("output_type", kUint8));
    Dims shape = q.shape(0);
    shape[wrap_axis(q.integer("axis", -1), shape.size())] = q.known_size(1);
    q.set(shape);
  };
  table["Pad"] = infer_pad;
  table["Range"] = [](Query& q) {
    q.set_type(std::max({q.type(0), q.type(1), q.type(2)}));
    q.set({kOpen});
  };
  table["Reshape"] = infer_reshape;
  table["Resize"] = table["Upsample"] = infer_resize;
  table["SequenceLength"] = table["Size"] = infer_scalar<kInt64>;
  table["Shape"] = infer_shape;
  table["Slice"] = infer_slice;
  table["Split"] = infer_split;
  table["Squeeze"] = infer_squeeze;
  table["Tile"] = infer_tile;
  table["Transpose"] = infer_transpose;
  table["Unique"] = infer_unique;
  table["Unsqueeze"] = infer_unsqueeze;
}

}  // namespace aoe::host
