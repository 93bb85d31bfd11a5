// Builds a GPU kernel in the loop IR. Every thread of a grid of blocks runs a stage's statements.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "graph/graph.h"
#include "runtime/device/launch.h"

namespace aoe::compiler::gpu {

using ir::Expr;

inline constexpr std::int64_t kWarp = 32;
/// The size of the widest load or store.
inline constexpr std::int64_t kVectorBytes = 16;

enum class Memory : std::uint8_t { Global, Block, Registers, Scalar };

/// A typed pointer into one of the memories. For a run-time scalar, `pointer` is the value itself.
struct Array {
  Expr pointer;
  graph::DType dtype = graph::DType::Float32;
  Memory memory = Memory::Global;

  Array operator+(const Expr& elements) const { return {pointer + elements, dtype, memory}; }
};

/// The array for each input and output of a subgraph.
using Arguments = std::map<graph::ValueId, Array>;

/// An array at a byte offset in a scratch, or in a block's shared memory.
struct PlacedArray {
  Array array;
  std::int64_t offset = 0;
};

struct GpuStage {
  runtime::Launch::Stage launch;
  /// The compiler must leave registers for this many blocks on a multiprocessor.
  std::int64_t resident_blocks = 1;
  std::vector<PlacedArray> block_arrays;
  /// The body may use the variables `block` and `thread`. It extends the loop IR in two ways. A
  /// `Loop` that has a `name` is unrolled. A `Variable` that has a `name` declares an array: its
  /// operands are the array and its length, and the name is its dtype.
  std::vector<ir::Statement> body;
};

struct GpuProgram {
  runtime::Launch launch;
  std::vector<Array> buffers;
  std::vector<PlacedArray> prepared;
  std::vector<PlacedArray> shared;
  std::vector<GpuStage> stages;
  bool wide = false;      ///< Whether indices need 64 bits.
  bool in_place = false;  ///< Whether an output may alias an input.
};

/// A call of a function or macro of `prelude.cpp`.
Expr named(const std::string& name, ir::Type type, std::vector<Expr> operands);

/// Values are scalars of `ir::kFloat32`, `ir::kInt64` or `ir::kIndex`.
class DeviceBuilder : ir::Builder {
 public:
  struct Grid {
    std::int64_t blocks = 1;
    std::int64_t threads = 1;
    std::int64_t resident_blocks = 1;
  };

  DeviceBuilder(const graph::Subgraph& subgraph, const target::Gpu& gpu);
  GpuProgram finish_program() &&;

  [[nodiscard]] const target::Gpu& gpu() const { return gpu_; }
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }

  /// Adds a stage. Throws `std::invalid_argument` if it needs more blocks than a grid can have.
  void launch(const std::string& name, const Grid& grid,
              const std::function<void(const Expr& block, const Expr& thread)>& body);
  /// The stages that `body` adds run only once, and may read only constant inputs.
  void preparing(const Body& body);

  /// Global memory that all stages can use. If it is `prepared`, it is kept between calls.
  Array scratch(const std::string& name, graph::DType dtype, std::int64_t count,
                bool prepared = false);
  /// An array in the shared memory of the stage being built.
  Array block_array(const std::string& name, graph::DType dtype, std::int64_t count);
  /// Frees the block arrays that `body` allocates when it returns. `body` must end with a barrier.
  void with_temporary_arrays(const Body& body);
  /// A thread's own array. It stays in registers only if every loop that indexes it is unrolled.
  Array registers(const std::string& name, graph::DType dtype, std::int64_t count);

  using Builder::assign;
  using Builder::let;
  using Builder::loop;
  using Builder::unflatten;
  using Builder::var;
  using Builder::when;
  void unrolled(const std::string& name, std::int64_t count, const IndexedBody& body);
  void run(const std::string& name, std::vector<Expr> operands);
  void barrier() { run("BARRIER", {}); }
  void report_fault();

  /// Reads the first element as float32 or int64, according to the array's dtype.
  static Expr read(const Array& from);
  /// Writes the first element, and converts the value as `graph/operators.def` specifies.
  void write(const Array& to, const Expr& value);
  /// Copies `count` elements of one dtype in as few accesses as possible. Both sides must be
  /// aligned to the size of the copy, or to `kVectorBytes`. Unless `valid`, it reads nothing and
  /// writes zeros.
  void move(const Array& to, const Array& from, std::int64_t count, const Expr& valid = 1);
  /// Starts an asynchronous copy from global to shared memory in one access. A later "await_copies"
  /// waits for it. Unless `valid`, `from + offset` need not exist.
  void move_async(const Array& to, const Array& from, const Expr& offset, std::int64_t count,
                  const Expr& valid);

 private:
  Array fresh_array(const std::string& name, graph::DType dtype, Memory memory);
  /// The index of the kernel's buffer that contains the array, if any.
  [[nodiscard]] std::optional<std::size_t> buffer_of(const Array& array) const;
  void require_alignment(const Array& array, std::int64_t bytes);
  void note_index(std::int64_t index);

  target::Gpu gpu_;
  GpuProgram kernel_;
  Arguments arguments_;
  /// The outputs that another output may be interleaved with. These must not require alignment,
  /// because the host's aligning copy would overwrite the other output.
  std::set<std::size_t> interleaved_;
  bool preparing_ = false;
  std::int64_t block_bytes_ = 0;
};

}  // namespace aoe::compiler::gpu
