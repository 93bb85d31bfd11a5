// Reads an interpreted model's named sizes from its inputs.
#pragma once

#include <span>

#include "runtime/om/contents.h"
#include "runtime/session/growing_value.h"

namespace aoe::runtime {

/// Returns a value for each symbol. An input that is not a tensor is the past of a decoder that has
/// seen no token yet, and is made empty. Throws `std::invalid_argument`, naming the inputs, if a
/// size is outside its range, or if two inputs disagree on one.
graph::Dims read_sizes(const om::Specialisation& specialisation, std::span<GrowingValue> inputs);

}  // namespace aoe::runtime
