// A model whose sizes or control are known only when it runs: host operators, and regions of
// kernels between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/extent.h"
#include "runtime/host/value.h"
#include "runtime/program.h"

namespace aoe::runtime::om {

using graph::Extent;
using graph::Extents;

/// The number of a value in a run.
using Slot = std::size_t;
/// For an input or output that a node leaves out.
inline constexpr Slot kNoSlot = 0;

/// A size of an input, or one that depends on data.
struct Symbol {
  std::string name;
  std::int64_t least = 0;
  std::int64_t most = graph::kMaxElements;
  std::int64_t typical = 1;  ///< What the kernels were chosen for.
};

/// Sets a symbol from the shape of a value.
struct SizeBinding {
  Slot slot = kNoSlot;
  std::size_t axis = 0;
  std::size_t symbol = 0;
};

/// What a node requires of the sizes.
struct SizeCheck {
  Extent size;
  Extent other;
  bool at_least = false;  ///< `size` may also be greater than `other`.
  std::string node;       ///< For the message: `Conv node "stem"`.
};

struct ShapedType {
  host::ElementType type = 0;
  Extents shape;
};

/// An output of a region that is one of its inputs with more rows after it, such as a decoder's
/// keys. The kernels write only the new rows, into a buffer that may have room for more.
struct Append {
  std::size_t input = 0;
  std::size_t output = 0;
  std::size_t axis = 0;
  std::size_t spare = 0;  ///< The symbol for the number of unused rows.
};

/// How a region's program depends on the symbols. Each number is a position in `extents`.
struct RegionSizes {
  struct OpenStep {
    std::vector<std::size_t> sizes;
    /// In bytes, for each buffer. One in the arena counts from the start of its block.
    std::vector<std::size_t> offsets;
    std::size_t written = 0;  ///< The elements of all its outputs. If that is 0, it is skipped.
  };
  /// A block starts after those that are `below` it, which are in use at the same time.
  struct ArenaBlock {
    std::size_t bytes = 0;
    std::vector<std::size_t> below;  ///< Earlier blocks.
  };
  struct Scalar {
    std::size_t size = 0;
    bool reciprocal = false;
  };

  Extents extents;
  std::vector<OpenStep> steps;
  std::vector<ArenaBlock> blocks;
  std::vector<Scalar> scalars;
};

struct Region {
  std::vector<ShapedType> inputs;
  std::vector<ShapedType> outputs;
  std::vector<Append> appends;
  RegionSizes sizes;
  /// As in `Specialisation`. The steps' offsets and sizes are replaced by those of `sizes`.
  Program program;
  std::vector<std::size_t> kernels;
};

struct Instruction;

/// The model's graph, a branch, or a loop's body.
struct Block {
  std::vector<Slot> parameters;
  std::vector<SizeBinding> bindings;
  std::vector<SizeCheck> checks;
  std::vector<Instruction> instructions;
  std::vector<Slot> results;
};

struct Instruction {
  enum class Kind : std::uint8_t {
    Host,    ///< Runs `node`.
    Sizes,   ///< Makes a tensor of `types[0]` that holds `elements`.
    Region,  ///< Runs `region`.
    If,      ///< As in ONNX. `blocks` are the then and else branches.
    Loop,    ///< As in ONNX. `types` are those of the scan outputs after no iteration.
  };
  Kind kind = Kind::Host;
  /// Besides a host operator's attributes, it has the names for messages.
  onnx::NodeDef node;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<ShapedType> types;
  Extents elements;
  std::size_t region = 0;
  std::vector<Block> blocks;
  /// These three follow the instruction, in this order.
  std::vector<SizeBinding> bindings;
  std::vector<SizeCheck> checks;
  std::vector<Slot> releases;
};

/// An output that is meant to be an input of the next run, by their positions.
struct CachedPair {
  std::size_t input = 0;
  std::size_t output = 0;
};

struct Interpreted {
  std::vector<Symbol> symbols;
  /// For each input, its sizes, which are constants or symbols. Empty if it may have any rank.
  std::vector<std::optional<Extents>> input_shapes;
  std::vector<host::Value> constants;  ///< For each slot. Those of other values are empty.
  std::vector<Region> regions;
  Block main;
  std::vector<CachedPair> cached;
};

}  // namespace aoe::runtime::om
