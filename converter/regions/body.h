// A model's graph, a branch or a loop's body, once the shapes of its values are inferred.
#pragma once

#include <memory>
#include <vector>

#include "converter/regions/values.h"

namespace aoe::regions {

/// The size of a value's axis, which sets a symbol.
struct Definition {
  std::string value;
  std::size_t axis = 0;
  std::size_t symbol = 0;
};

struct Body;

/// A node that runs. Those that compute constants or shapes are gone.
struct RunNode {
  NodeDef def;
  bool fits_region = false;
  std::string why_not;  ///< Why it does not, if that is known.
  std::vector<Definition> definitions;
  std::vector<Body> bodies;
  std::vector<runtime::om::ShapedType> empty_scans;  ///< A loop's scan outputs after no iteration.
};

struct Body {
  SizeSolver sizes;
  Names parameters;
  std::vector<Definition> definitions;
  std::vector<RunNode> nodes;
  std::vector<runtime::om::SizeCheck> checks;
  Names results;
};

}  // namespace aoe::regions
