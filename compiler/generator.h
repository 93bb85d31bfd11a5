// Turns a subgraph into a space of tilings, and a tiling into source code.
//
// A guide to this folder:
//
//   family.h    the interface of a family: the generator for one kind of operator
//   analysis/   what the CPU and GPU families both need to know about an operator
//   ir/         the typed loop IR, its builder, and the printer for C
//   cpu/, gpu/  the families; each folder's family.cpp chooses among them
//   plan/       a whole graph as a program of kernels
//   toolchain/  runs the C compiler, and caches what it builds
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "search/space.h"
#include "target/chip.h"

namespace aoe::compiler {

/// Increase this when a stored tiling comes to mean different code.
inline constexpr int kGeneratorVersion = 1;

/// The chip to generate for, and which algorithms are allowed on it.
struct Target {
  target::Chip chip;
  int threads = 1;
  bool winograd = true;
  /// Allows TF32 in every GPU contraction. Only tests set it: a model's contractions have the
  /// attribute `tf32` instead.
  bool tf32 = false;
};

/// The bank keeps a best record in each class, because a user may rule out the less accurate ones.
enum class AccuracyClass : std::uint8_t { Direct, Winograd, InnerProduct };

/// What the users of a kernel need to know about its tiling.
struct TilingProperties {
  AccuracyClass accuracy = AccuracyClass::Direct;
  /// The relative error that TF32 may add, beyond the reference's own tolerance.
  double tolerance = 0;
  /// The features that the kernel needs beyond those of the chip's `Isa`.
  target::Features extensions;
  /// Whether the result may overwrite an operand of the epilogue that has the same type.
  bool epilogue_in_place = false;
};

struct Source {
  std::string header;  ///< A comment that names the subgraph and the tiling.
  /// For a CPU, C without headers that follows `runtime/abi.h`. For a GPU, CUDA C or OpenCL C that
  /// follows `runtime/device/launch.h`. Different tilings may have the same body.
  std::string body;
  std::int64_t prepared_bytes = 0;
  /// For each buffer, whether any stage other than a preparing one uses it.
  std::vector<bool> used;
  std::string tiling;  ///< The knobs by name, as the bank stores them.
  TilingProperties properties;

  [[nodiscard]] std::string text() const { return header + body; }
};

/// Generates the kernels of one subgraph for one target. It analyses the subgraph once, so keep it
/// for as long as there are tilings to ask about. Copies are cheap, and it is thread-safe.
class KernelGenerator {
 public:
  /// Throws `std::invalid_argument`, with the reason, if no family supports the subgraph.
  KernelGenerator(graph::Subgraph subgraph, Target target);

  [[nodiscard]] const graph::Subgraph& subgraph() const;
  [[nodiscard]] const Target& target() const;

  /// The first call takes milliseconds, because it ranks the starting tilings by their estimates.
  /// A copy of the space stays valid after the generator is gone.
  [[nodiscard]] const search::Space& space() const;
  /// Like `search::parse_tiling`, but does not need `space()` if the text gives every knob.
  [[nodiscard]] std::optional<search::Tiling> parse_tiling(std::string_view text) const;

  [[nodiscard]] Source generate(const search::Tiling& tiling) const;
  [[nodiscard]] TilingProperties properties(const search::Tiling& tiling) const;

  /// The time that the space's cheapest algorithm needs for its multiply-adds, as a share of what
  /// `graph::flops` would take at the chip's float32 peak.
  [[nodiscard]] double least_work_share() const;

  /// Takes another subgraph's tiling, refitted to this space, and returns one to use untimed. That
  /// is the same tiling, if it is estimated to be as fast as the default. Otherwise it is the
  /// default, plus each of the tiling's knob values that does not worsen the estimate. Returns
  /// nothing if there is no such value, or if the family has no estimate.
  [[nodiscard]] std::optional<search::Tiling> transfer_tiling(const search::Tiling& tiling) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Why no family supports the subgraph, or nothing if one does.
std::optional<std::string> unsupported(const graph::Subgraph& subgraph, const Target& target);
/// The same for CPUs, which all support the same subgraphs.
std::optional<std::string> unsupported(const graph::Subgraph& subgraph);

}  // namespace aoe::compiler
