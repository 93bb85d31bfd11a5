#include "runtime/session/input_sizes.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace aoe::runtime {

graph::Dims read_sizes(const om::Specialisation& specialisation, std::span<GrowingValue> inputs) {
  const om::Interpreted& model = *specialisation.interpreted;
  graph::Dims sizes(model.symbols.size(), -1);
  std::vector<std::size_t> sources(sizes.size());
  const auto in_words = [&](std::size_t input) {
    return fmt::format("\"{}\" {}", specialisation.inputs[input].name,
                       bracketed(inputs[input].value.shape));
  };
  const auto read = [&](std::size_t input) {
    const std::optional<om::Extents>& shape = model.input_shapes[input];
    for (std::size_t axis = 0; shape && axis < shape->size(); ++axis) {
      const std::optional<std::size_t> number = (*shape)[axis].as_symbol();
      if (!number) continue;
      const om::Symbol& symbol = model.symbols[*number];
      const std::int64_t size = inputs[input].value.shape.at(axis);
      if (size < symbol.least || size > symbol.most) {
        throw std::invalid_argument(fmt::format(
            "axis {} of the input {} is outside the range {}~{} that --input_shape gave it.", axis,
            in_words(input), symbol.least, symbol.most));
      }
      if (sizes[*number] >= 0 && sizes[*number] != size) {
        throw std::invalid_argument(fmt::format(
            "the inputs {} and {} disagree on the size \"{}\": it is {} and {}.",
            in_words(sources[*number]), in_words(input), symbol.name, sizes[*number], size));
      }
      sizes[*number] = size;
      sources[*number] = input;
    }
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].value.type != 0) read(i);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].value.type != 0) continue;
    graph::Dims shape;
    for (const om::Extent& extent : model.input_shapes[i].value_or(om::Extents{})) {
      // A size that no other input has is the batch if it comes first, and otherwise the tokens.
      const std::int64_t size = extent.evaluate(sizes);
      shape.push_back(size >= 0 ? size : std::int64_t{shape.empty()});
    }
    host::Value& value = inputs[i].value;
    value = host::allocate(find_element_type(specialisation.inputs[i].dtype)->onnx_type, shape);
    std::fill_n(value.data.get(), value.bytes(), 0);
    read(i);
  }
  return sizes;
}

}  // namespace aoe::runtime
