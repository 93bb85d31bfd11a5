// The words of which keys are made. `names.cpp` also has the names for people of `graph/key.h`.
#pragma once

#include <string>
#include <vector>

#include "graph/tensor.h"

namespace aoe::graph {

/// "add+relu". Of a long list it names only the first few.
std::string join_names(std::vector<std::string> names);
/// A dtype as a family's name abbreviates it: "f32", "bf16", "i64".
std::string dtype_word(DType dtype);

}  // namespace aoe::graph
