// Builds a kernel for a GPU: the loop IR's statements, run by every thread of a grid of blocks.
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

namespace aoe::kernels::gpu {

using ir::Expr;

inline constexpr std::int64_t kWarp = 32;
/// The widest load or store.
inline constexpr std::int64_t kVectorBytes = 16;

enum class Memory : std::uint8_t { Global, Block, Registers, Scalar };

/// A run-time scalar is an array too, whose every element is `pointer`.
struct Array {
  Expr pointer;
  graph::DType dtype = graph::DType::Float32;
  Memory memory = Memory::Global;

  Array operator+(const Expr& elements) const { return {pointer + elements, dtype, memory}; }
};

/// By `ValueId`: the inputs and outputs of a subgraph.
using Arguments = std::map<graph::ValueId, Array>;

/// An array at a byte offset in a scratch, or in a block's shared memory.
struct Placed {
  Array array;
  std::int64_t offset = 0;
};

struct Stage {
  runtime::Launch::Stage launch;
  /// The compiler must leave registers for this many blocks on a multiprocessor.
  std::int64_t resident_blocks = 1;
  std::vector<Placed> block_arrays;
  /// It sees the variables `block` and `thread`. Beyond the loop IR, a `Loop` with a `name` is
  /// unrolled, and a `Variable` with a `name` is (array, count) of elements of that dtype.
  std::vector<ir::Statement> body;
};

struct Program {
  runtime::Launch launch;
  std::vector<Array> buffers;
  std::vector<Placed> prepared;
  std::vector<Placed> shared;
  std::vector<Stage> stages;
  bool wide = false;      ///< Indices need 64 bits.
  bool in_place = false;  ///< An output may be an input.
};

/// A call of a function or macro of `prelude.cpp`.
Expr named(const std::string& name, ir::Type type, std::vector<Expr> operands);

/// A number is a `Float`, an `Int64`, or an `Index`, which has 32 bits where those will do.
class Code : ir::Builder {
 public:
  struct Grid {
    std::int64_t blocks = 1;
    std::int64_t threads = 1;
    std::int64_t resident_blocks = 1;
  };

  Code(const graph::Subgraph& subgraph, const target::Gpu& gpu);
  Program finish_program() &&;

  [[nodiscard]] const target::Gpu& gpu() const { return gpu_; }
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }

  /// Throws `std::invalid_argument` if it needs more blocks than a grid has.
  void launch(const std::string& name, const Grid& grid,
              const std::function<void(const Expr& block, const Expr& thread)>& body);
  /// The stages of `body` run once, and may read only constant inputs.
  void preparing(const Body& body);

  /// Memory that all stages see. If it is `prepared`, it is kept between calls.
  Array scratch(const std::string& name, graph::DType dtype, std::int64_t count,
                bool prepared = false);
  /// Shared memory of the stage being built.
  Array block_array(const std::string& name, graph::DType dtype, std::int64_t count);
  /// The block arrays that `body` takes are free again after it. It must end with a barrier.
  void borrowing(const Body& body);
  /// It stays in registers only if every loop that indexes it is unrolled.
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

  /// A `Float` or an `Int64`, by the array's dtype.
  static Expr read(const Array& from);
  /// Converts as `graph/operators.h` says.
  void write(const Array& to, const Expr& value);
  /// Moves `count` elements of one dtype in as few accesses as can be. Both sides must be aligned
  /// to that many, or to `kVectorBytes`. Unless `valid`, it reads nothing and writes zeros.
  void move(const Array& to, const Array& from, std::int64_t count, const Expr& valid = 1);
  /// Likewise from global to shared memory in one access, which lands by a later "await_copies".
  /// `from + offset` need not exist unless `valid`.
  void move_async(const Array& to, const Array& from, const Expr& offset, std::int64_t count,
                  const Expr& valid);

 private:
  Array fresh_array(const std::string& name, graph::DType dtype, Memory memory);
  /// The position among the kernel's buffers of the one that the array lies in.
  [[nodiscard]] std::optional<std::size_t> buffer_of(const Array& array) const;
  void require_alignment(const Array& array, std::int64_t bytes);
  void reach(std::int64_t index);

  target::Gpu gpu_;
  Program kernel_;
  Arguments arguments_;
  /// Outputs in whose gaps another may lie. The host could not realign one without undoing that.
  std::set<std::size_t> interleaved_;
  bool preparing_ = false;
  std::int64_t block_bytes_ = 0;
};

}  // namespace aoe::kernels::gpu
