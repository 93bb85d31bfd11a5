#include "converter/regions/shape_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "converter/regions/operands.h"
#include "converter/regions/windows.h"
#include "frontend/decompositions/axes.h"

namespace aoe::regions {
namespace {

/// Exporters write a number at least this large for "to the end".
constexpr std::int64_t kFarIndex = (std::int64_t{1} << 31) - 1;

class Adviser {
 public:
  Adviser(NodeDef& node, Values& values, const SizeSolver& sizes)
      : node_(node),
        values_(values),
        sizes_(sizes),
        x_(sizes.resolve(values[node.inputs[0]].shape.value())) {}

  ShapeAdvice advise() && {
    static const std::map<std::string, void (Adviser::*)()> rules{
        {"CenterCropPad", &Adviser::by_any_axis},
        {"Concat", &Adviser::concat},
        {"ConstantOfShape", &Adviser::constant_of_shape},
        {"Expand", &Adviser::expand},
        {"Gather", &Adviser::gather},
        {"GatherElements", &Adviser::gather_elements},
        {"Pad", &Adviser::pad},
        {"Range", &Adviser::range},
        {"Reshape", &Adviser::reshape},
        {"Resize", &Adviser::resize},
        {"Slice", &Adviser::slice},
        {"SpaceToDepth", &Adviser::space_to_depth},
        {"Split", &Adviser::split},
        {"Squeeze", &Adviser::squeeze},
        {"Upsample", &Adviser::resize}};
    if (const auto rule = rules.find(op_of(node_)); rule != rules.end()) (this->*rule->second)();
    if (const auto window = read_window(node_, values_, x_)) {
      for (const WindowAxis& axis : *window) {
        advice_.sizes.push_back(axis.output);
        advice_.positive.insert(advice_.positive.end(), {axis.input, axis.output});
        advice_.needs_host = advice_.needs_host || axis.has_open_padding();
      }
    }
    return std::move(advice_);
  }

 private:
  /// The elements of an input that is a short list, some of which may be unknown.
  [[nodiscard]] std::optional<PartialExtents> list(std::size_t input) const {
    const Facts* facts = values_.input(node_, input);
    const auto count =
        facts != nullptr ? product_of(facts->shape.value()).constant() : std::nullopt;
    if (!count || *count > kMostFollowedElements) return std::nullopt;
    PartialExtents all = facts->elements.value_or(PartialExtents(*count));
    for (std::optional<Extent>& element : all) {
      if (element) element = sizes_.resolve(*element);
    }
    return all;
  }

  /// The same for a list that is the attribute `name` before the opset `since`.
  [[nodiscard]] std::optional<PartialExtents> list(std::size_t input, const char* name,
                                                   std::int64_t since) const {
    if (node_.opset >= since) return list(input);
    const Dims all = attribute_or(node_, name, Dims{});
    return PartialExtents(all.begin(), all.end());
  }

  [[nodiscard]] bool has(std::size_t input) const { return values_.input(node_, input) != nullptr; }
  [[nodiscard]] std::size_t axis_at(std::int64_t axis) const {
    return frontend::wrap_axis(axis, x_.size());
  }
  [[nodiscard]] bool is_open(std::size_t axis) const { return !x_[axis].constant(); }
  [[nodiscard]] PartialExtents input_shape() const { return {x_.begin(), x_.end()}; }

  /// The axes that an input lists, or else `otherwise`. Returns nothing if they are not constant.
  [[nodiscard]] std::optional<Dims> axes(std::size_t input, const Dims& otherwise) const {
    return has(input) ? values_.integers(node_, input) : otherwise;
  }

  void by_any_axis() { advice_.needs_host = !fixed_shape(x_); }

  void concat() {
    const std::size_t axis = axis_at(integer_or(node_, "axis", 0));
    Extent total;
    for (const std::string& name : node_.inputs) {
      if (name.empty() || values_[name].shape.value().size() != x_.size()) return;
      total = total + values_[name].shape.value()[axis];
    }
    advice_.sizes.push_back(sizes_.resolve(total));
  }

  void constant_of_shape() {
    advice_.needs_host = true;
    advice_.shape = list(0);
  }

  void expand() {
    const std::optional<PartialExtents> target = list(1);
    if (!target) return;
    const PartialExtents whole = broadcast_shape(input_shape(), *target);
    const auto settled = [](const std::optional<Extent>& own, const std::optional<Extent>& size) {
      return size && own &&
             (own == Extent(1) || own == size || (own->constant() && size->constant()));
    };
    const PartialExtents own = input_shape();
    advice_.shape = whole;
    // An expanded constant would be stored, for one size.
    advice_.needs_host = values_[node_.inputs[0]].is_constant() ||
                         !std::equal(own.rbegin(), own.rend(), whole.rbegin(), settled) ||
                         !std::equal(target->rbegin(), target->rend(), whole.rbegin(), settled);
    advice_.typical.assign(whole.size(), 0);
    for (std::size_t i = 1; i <= std::min(own.size(), whole.size()); ++i)
      advice_.typical[whole.size() - i] = sizes_.typical(x_[own.size() - i]);
  }

  /// A constant index into an open axis becomes a view, which is sure only for the first and last.
  void gather() {
    const std::size_t axis = axis_at(integer_or(node_, "axis", 0));
    const std::optional<Dims> indices = is_open(axis) ? values_.integers(node_, 1) : std::nullopt;
    if (!indices) return;
    if (*indices == Dims{0} || *indices == Dims{-1}) return advice_.positive.push_back(x_[axis]);
    advice_.needs_host = true;
    const Extents& taken = values_[node_.inputs[1]].shape.value();
    PartialExtents& shape = advice_.shape.emplace(input_shape());
    shape.insert(shape.erase(shape.begin() + axis), taken.begin(), taken.end());
  }

  void gather_elements() {
    if (!has(1)) return;
    const Extents shape = sizes_.resolve(values_[node_.inputs[1]].shape.value());
    const std::size_t along = axis_at(integer_or(node_, "axis", 0));
    advice_.shape.emplace(shape.begin(), shape.end());
    for (std::size_t axis = 0; axis < std::min(shape.size(), x_.size()); ++axis) {
      const bool sliced = axis != along && shape[axis] != x_[axis];
      if (sliced && (is_open(axis) || !shape[axis].constant())) advice_.needs_host = true;
    }
  }

  void pad() {
    const std::optional<PartialExtents> pads = list(1, "pads", 11);
    const std::optional<Dims> padded = axes(3, graph::all_axes(x_.size()));
    if (!pads || !padded || pads->size() != 2 * padded->size()) return;
    PartialExtents& shape = advice_.shape.emplace(input_shape());
    for (std::size_t i = 0; i < padded->size(); ++i) {
      const std::size_t axis = axis_at((*padded)[i]);
      for (const std::optional<Extent>& amount : {(*pads)[i], (*pads)[padded->size() + i]}) {
        std::optional<Extent>& size = shape[axis];
        size = amount && size ? std::optional(*size + *amount) : std::nullopt;
        const bool fixed = amount && amount->constant() && !is_open(axis);
        const bool by_value = attribute_or<std::string>(node_, "mode", "constant") == "constant";
        if (!fixed && amount != Extent(0) &&
            !(by_value && amount && sizes_.is_nonnegative(*amount)))
          advice_.needs_host = true;
      }
    }
  }

  void range() {
    advice_.needs_host = true;
    advice_.shape.emplace(1);
    const auto number = [&](std::size_t input) {
      const std::optional<PartialExtents> all = list(input);
      return all && all->size() == 1 ? all->front() : std::nullopt;
    };
    const auto start = number(0);
    const auto limit = number(1);
    const std::int64_t step = number(2).value_or(0).constant().value_or(0);
    if (!start || !limit || step <= 0) return;
    const Extent count = floor_divide(*limit - *start + (step - 1), step);
    advice_.typical = {sizes_.typical(count)};
    if (sizes_.is_nonnegative(*limit - *start)) advice_.shape = PartialExtents{count};
  }

  void reshape() {
    std::optional<PartialExtents> wanted = list(1);
    if (!wanted) return;
    PartialExtents& shape = *wanted;
    for (std::size_t axis = 0; axis < shape.size() && integer_or(node_, "allowzero", 0) == 0;
         ++axis) {
      if (shape[axis] == Extent(0))
        shape[axis] = axis < x_.size() ? std::optional(x_[axis]) : std::nullopt;
    }
    const Extent count = product_of(x_);
    const auto rest = std::ranges::find(shape, std::optional<Extent>(-1));
    if (rest != shape.end()) *rest = 1;
    const std::optional<Extents> others = Facts{.elements = shape}.known_elements();
    advice_.needs_host = true;
    if (rest != shape.end()) {
      rest->reset();
      const Extent divisor = others ? product_of(*others) : 0;
      advice_.typical.assign(
          shape.size(), sizes_.typical(count) / std::max<std::int64_t>(sizes_.typical(divisor), 1));
      if (divisor != 0) *rest = exact_divide(count, divisor);
    }
    advice_.shape = shape;
    const std::optional<Extents> known = Facts{.elements = shape}.known_elements();
    const auto is_size = [&](const Extent& size) { return sizes_.is_nonnegative(size); };
    if (!known || product_of(*known) != count || !std::ranges::all_of(*known, is_size)) return;
    advice_.needs_host = false;
    // The shape no longer has a -1, which an empty tensor would leave undecided.
    node_.inputs[1] = values_.add_sizes(*known);
    node_.attributes["allowzero"].value = std::int64_t{1};
    node_.opset = std::max<std::int64_t>(node_.opset, 14);
  }

  void resize() {
    const std::size_t scales_input = op_of(node_) == "Resize" && node_.opset > 10 ? 2 : 1;
    const Dims listed = attribute_or(node_, "axes", graph::all_axes(x_.size()));
    PartialExtents& shape = advice_.shape.emplace(input_shape());
    advice_.typical = evaluate_all(x_, sizes_.typical_point());
    for (const std::int64_t axis : listed) shape[axis_at(axis)].reset();
    const bool stretches =
        attribute_or<std::string>(node_, "keep_aspect_ratio_policy", "stretch") == "stretch";
    const bool crops = attribute_or<std::string>(node_, "coordinate_transformation_mode", "") ==
                       "tf_crop_and_resize";
    if (const auto given = list(3); given && given->size() == listed.size()) {
      for (std::size_t i = 0; i < listed.size() && stretches; ++i)
        shape[axis_at(listed[i])] = (*given)[i];
    } else if (const Facts* scales = values_.input(node_, scales_input);
               scales != nullptr && scales->is_constant() && scales->type == onnx::kFloat &&
               !crops) {
      const host::Value all = values_.contents(node_.inputs[scales_input]);
      for (std::size_t i = 0; i < std::min(listed.size(), all.as<float>().size()); ++i) {
        // Other scales are rounded in ways that no expression follows.
        constexpr std::int64_t kSteps = 64;
        const double steps = all.as<float>()[i] * double{kSteps};
        const std::size_t axis = axis_at(listed[i]);
        if (steps > 0 && steps < 0x1p30 && steps == std::floor(steps))
          shape[axis] = floor_divide(x_[axis] * std::llround(steps), kSteps);
        if (steps > 0 && steps < kSteps)
          advice_.typical[axis] =
              std::llround(steps / kSteps * static_cast<double>(advice_.typical[axis]));
      }
    }
    // The rule's tables fit one size.
    for (std::size_t axis = 0; axis < x_.size(); ++axis) {
      const std::optional<Extent>& size = shape[axis];
      const bool open = is_open(axis) || (size && !size->constant());
      if (open && size != x_[axis]) advice_.needs_host = true;
    }
  }

  /// A start or an end as a position in the axis, if that is the same expression at every size.
  [[nodiscard]] std::optional<Extent> position(const std::optional<Extent>& index,
                                               const Extent& size) const {
    if (!index) return std::nullopt;
    if (index->constant() >= kFarIndex) return size;
    if (index->constant() && index->constant() <= -kFarIndex) return 0;
    if (sizes_.is_nonnegative(*index)) {
      if (sizes_.is_nonnegative(size - *index)) return index;
      return sizes_.is_nonnegative(*index - size) ? std::optional(size) : std::nullopt;
    }
    if (sizes_.is_nonnegative(-1 - *index) && sizes_.is_nonnegative(size + *index))
      return size + *index;
    return std::nullopt;
  }

  [[nodiscard]] std::int64_t typical_position(const std::optional<Extent>& index,
                                              const Extent& size, std::int64_t otherwise) const {
    const std::int64_t most = std::max<std::int64_t>(sizes_.typical(size), 0);
    const std::int64_t at = index ? sizes_.typical(*index) : otherwise;
    return std::clamp<std::int64_t>(at < 0 ? at + most : at, 0, most);
  }

  void slice() {
    const auto starts = list(1, "starts", 10);
    const auto ends = list(2, "ends", 10);
    if (!starts || !ends) return;
    const auto sliced = axes(3, attribute_or(node_, "axes", graph::all_axes(starts->size())));
    const auto steps = axes(4, Dims(starts->size(), 1));
    advice_.needs_host = true;
    advice_.shape.emplace(x_.size());
    if (!sliced || !steps || ends->size() != starts->size() || sliced->size() != starts->size() ||
        steps->size() != starts->size()) {
      return;
    }
    PartialExtents& shape = advice_.shape.emplace(input_shape());
    advice_.typical.assign(x_.size(), 0);
    bool varies = false;
    std::array<Extents, 4> fixed;  // The starts, ends, axes and steps on axes that are not open.
    for (std::size_t i = 0; i < sliced->size(); ++i) {
      const std::size_t axis = axis_at((*sliced)[i]);
      const auto& start = (*starts)[i];
      const auto& end = (*ends)[i];
      const std::int64_t step = (*steps)[i];
      const Extent& size = x_[axis];
      const auto first = position(start, size);
      const auto last = position(end, size);
      shape[axis].reset();
      advice_.typical[axis] =
          std::abs(typical_position(end, size, kFarIndex) - typical_position(start, size, 0));
      if (first && last && step > 0 && step < kFarIndex && sizes_.is_nonnegative(*last - *first))
        shape[axis] = floor_divide(*last - *first + (step - 1), step);
      if (step == -1 && start == Extent(-1) && end && end->constant().value_or(0) <= -kFarIndex)
        shape[axis] = size;
      if (step == 1 && shape[axis] == size) continue;
      if (is_open(axis) || !start || !start->constant() || !end || !end->constant()) {
        varies = true;
        continue;
      }
      if (step > 0)
        shape[axis] = typical_position(end, size, 0) <= typical_position(start, size, 0)
                          ? 0
                          : (advice_.typical[axis] - 1) / step + 1;
      const std::array<Extent, 4> operands{*start, *end, static_cast<std::int64_t>(axis), step};
      for (std::size_t k = 0; k < fixed.size(); ++k) fixed.at(k).push_back(operands.at(k));
    }
    if (varies) return;
    // What is left is the same at every size.
    advice_ = {};
    node_.inputs.resize(1);
    node_.attributes.clear();
    node_.opset = 13;
    if (fixed[0].empty()) node_.op = {"", "Identity", ""};
    for (std::size_t k = 0; k < fixed.size() && !fixed[0].empty(); ++k)
      node_.inputs.push_back(values_.add_sizes(fixed.at(k)));
  }

  void space_to_depth() {
    const std::int64_t block = integer_or(node_, "blocksize", 0);
    for (std::size_t axis = 2; axis < x_.size() && block > 0; ++axis) {
      const Extent blocks = floor_divide(x_[axis], block);
      advice_.sizes.push_back(blocks);
      advice_.equal.emplace_back(x_[axis], blocks * block);
    }
  }

  void split() { advice_.needs_host = is_open(axis_at(integer_or(node_, "axis", 0))); }

  void squeeze() {
    const std::optional<Dims> listed = axes(1, attribute_or(node_, "axes", Dims{}));
    if (!listed) return;
    // Without a list, the rank depends on whether an open size is 1.
    if (listed->empty()) by_any_axis();
    for (const std::int64_t axis : *listed) advice_.equal.emplace_back(x_[axis_at(axis)], 1);
  }

  NodeDef& node_;
  Values& values_;
  const SizeSolver& sizes_;
  Extents x_;  ///< The first input's shape.
  ShapeAdvice advice_;
};

}  // namespace

ShapeAdvice advise(NodeDef& node, Values& values, const SizeSolver& sizes) {
  if (values.input(node, 0) == nullptr) return {};
  return Adviser(node, values, sizes).advise();
}

}  // namespace aoe::regions
