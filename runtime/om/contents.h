// What an .om file holds. docs/reference/formats.md describes its bytes. To read this folder:
//
//   file           reads and writes `Contents`, using the files below
//   container      the header, and the positions of the blobs
//   file_bytes     the file in memory, and its checksum
//   table          the JSON that describes everything but the blobs
//   interpreted_table  its part for a model with open sizes or host operators
//   check          verifies that a program stays within its memory
//   compatibility  verifies that this machine can run the code
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/metadata.h"
#include "runtime/om/file_bytes.h"
#include "runtime/om/interpreted.h"
#include "runtime/port.h"
#include "runtime/program.h"
#include "target/chip.h"

namespace aoe::runtime::om {

/// The latest version. Incremented when a reader of the earlier one would run a file wrongly.
inline constexpr std::uint64_t kVersion = 3;

/// What a kernel does with one of its buffers.
struct BufferUse {
  std::int64_t bytes = 0;
  std::int64_t alignment = 1;
  bool written = false;
  bool packed = false;  ///< The preparing stages may read it.
  bool used = false;    ///< The other stages may touch it.
  bool operator==(const BufferUse&) const = default;
};

/// A kernel that is not loaded yet.
struct StoredKernel {
  Constant library;
  std::int64_t prepared_bytes = 0;
  std::vector<BufferUse> buffers;
};

/// A distinct subgraph that every run computes. It is for display only.
struct SubgraphNote {
  std::string key;
  std::string op;
  std::string description;
  std::string tiling;
  std::string source;  ///< Where the tiling came from: "exact", "variant", "nearest" or "default".
  std::int64_t calls = 0;
};

/// The model at one set of input shapes, or at all that its open sizes allow.
struct Specialisation {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<SubgraphNote> subgraphs;
  /// The program has no scalars, and its kernels are not loaded: `kernels` below gives their
  /// indices in `Contents::kernels`.
  Program program;
  std::vector<std::size_t> kernels;
  std::shared_ptr<const Interpreted> interpreted;  ///< If it is set, `program` is empty.
};

/// How a conversion traded precision for speed.
struct ReducedPrecision {
  std::string mode;                 ///< The `--precision_mode`.
  std::optional<double> max_error;  ///< Set if the mode keeps within one, on real samples.
};

struct Contents {
  std::string producer;  ///< "aoe 0.1.0"
  std::string model;     ///< The name of the file that it was converted from.
  std::string soc_version;
  target::Isa isa = target::Isa::Avx2;
  target::Features extensions;  ///< What the kernels need beyond the features of `isa`.
  std::optional<target::GpuApi>
      api;          ///< If set, the kernels are images for a device, and `isa` does not apply.
  int threads = 1;  ///< The thread count that the tilings were chosen for.
  int opt_level = 2;
  std::optional<ReducedPrecision> precision;  ///< Empty if every layer keeps its own.
  onnx::Metadata metadata;
  std::vector<StoredKernel> kernels;
  /// At least one. They agree in the names and dtypes of their inputs and outputs.
  std::vector<Specialisation> specialisations;
  std::shared_ptr<const FileBytes> source;  ///< The file's bytes, if this was read from a file.

  /// The earliest version whose readers run it correctly. Those of version 1 do not check
  /// `features`.
  [[nodiscard]] std::uint64_t version() const {
    if (specialisations.front().interpreted) return 3;
    return target::Features{target::Feature::FastBFloat16Dot}.includes(extensions) ? 1 : 2;
  }
};

}  // namespace aoe::runtime::om
