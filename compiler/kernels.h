// The generators: subgraph → space, and subgraph + tiling → source. All are pure functions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "search/space.h"
#include "target/chip.h"

namespace aoe::kernels {

/// Goes up when a stored tiling comes to mean different code.
inline constexpr int kGeneratorVersion = 1;

struct Target {
  target::Chip chip;
  int threads = 1;
  bool winograd = true;
  bool tf32 = false;  ///< Whether a GPU may round float32 operands to TF32, for its tensor cores.
};

struct Source {
  std::string header;  ///< A comment that gives the subgraph and the tiling.
  /// Header-free C that follows `runtime/abi.h`; for a GPU, CUDA C or OpenCL C that follows
  /// `runtime/device/launch.h`. Tilings may share one.
  std::string body;
  std::int64_t prepared_bytes = 0;
  /// For each buffer, whether a stage that runs in every call uses it.
  std::vector<bool> used;
  std::string tiling;  ///< Its knobs by name, as the bank holds them.
  /// The relative error that TF32 may add, beyond the reference's own tolerance.
  double tolerance = 0;
  bool bfloat16_pairs = false;  ///< Whether it needs `Chip::bfloat16_pairs`.

  [[nodiscard]] std::string text() const { return header + body; }
};

/// Why no generator takes the subgraph, or nothing if one does.
std::optional<std::string> unsupported(const graph::Subgraph& subgraph, const Target& target);
/// Likewise on any CPU.
std::optional<std::string> unsupported(const graph::Subgraph& subgraph);
/// The space keeps its own copies of the arguments.
search::Space make_space(const graph::Subgraph& subgraph, const Target& target);
/// Like `search::parse_tiling`, but far quicker than making the space if `text` gives every knob.
std::optional<search::Tiling> read_tiling(const graph::Subgraph& subgraph, const Target& target,
                                          std::string_view text);
Source generate(const graph::Subgraph& subgraph, const Target& target,
                const search::Tiling& tiling);

bool uses_winograd(const search::Space& space, const search::Tiling& tiling);
/// What is worth using untimed of another subgraph's tiling, which has been refitted to `space`:
/// all of it if the family expects it to be as fast as the default, or else the knobs that leave
/// the default's estimate as it is and mean the same in it. Nothing if there are none, or if the
/// family has no estimate.
std::optional<search::Tiling> carry_tiling(const graph::Subgraph& subgraph, const Target& target,
                                           const search::Space& space,
                                           const search::Tiling& tiling);
/// The share of `graph::flops` that the space's cheapest algorithm performs. On tensor cores, it
/// is the share of multiply-adds that would take as long.
double least_work_share(const search::Space& space);

/// A kernel of `threads` tasks that each do `kPeakFlopsPerTask` in independent multiply-adds on
/// registers. Its one buffer holds `threads * 64` floats. A GPU has a task for each multiprocessor.
Source peak_kernel(const Target& target);
inline constexpr double kPeakFlopsPerTask = 192 * 1024 * 1024;
/// Of all its tasks.
double peak_flops(const Target& target);

/// What a good kernel might reach, for planning before anything is measured.
struct Rates {
  double flops_per_s = 0;
  double bytes_per_s = 0;
};
Rates typical_rates(const Target& target);

}  // namespace aoe::kernels
