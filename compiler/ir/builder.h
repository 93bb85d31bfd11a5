// Builds a program stage by stage. Nested callbacks become nested statements.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "compiler/ir/program.h"
#include "graph/graph.h"

namespace aoe::compiler::ir {

/// `count` indices from `begin`. `max_count` is a constant upper bound on `count`.
struct Range {
  Expr begin;
  Expr count;
  std::int64_t max_count = 0;
};

enum class Cache : std::uint8_t { L1, L2 };

class Builder {
 public:
  using Body = std::function<void()>;
  using IndexedBody = std::function<void(const Expr&)>;

  Builder(const graph::Subgraph& subgraph, int lanes, int threads = 1);

  [[nodiscard]] std::int64_t lanes() const { return lanes_; }
  /// The threads among which the tasks should be balanced.
  [[nodiscard]] std::int64_t threads() const { return threads_; }
  /// One register of float32, which is the type that `load` gives and `store` takes.
  [[nodiscard]] Type vector_type() const { return kFloat32.with_lanes(lanes_); }
  Program finish() &&;

  /// The pointer to an input or output of the subgraph, or the float of a run-time scalar.
  [[nodiscard]] Expr argument(graph::ValueId id) const { return arguments_.at(id); }
  /// Names a function of the run-time sizes, for use anywhere in the kernel. The size of scratch
  /// and the number of tasks may depend on these and on run-time sizes, but on no other variable.
  Expr derived(const std::string& name, const Expr& value);
  /// Scratch for `floats` floats that all tasks and stages share.
  Expr shared(const std::string& name, const Expr& floats);
  /// Like `shared`, but filled by preparing stages and kept between calls.
  Expr prepared(const std::string& name, std::int64_t floats);
  /// Scratch for one task of the stage being built.
  Expr local(const std::string& name, const Expr& floats);

  /// A `preparing` stage runs once, and may read only constant inputs and no run-time size.
  void stage(const std::string& name, const Expr& tasks, const IndexedBody& body,
             bool preparing = false);

  /// Names a value so that it is computed once. Names are made unique.
  Expr let(const std::string& name, const Expr& value);
  /// A variable that can be assigned to.
  Expr var(const std::string& name, const Expr& first_value);
  void assign(const Expr& target, const Expr& value);
  void loop(const std::string& name, const Expr& count, const IndexedBody& body);
  void loop(const std::string& name, const Expr& begin, const Expr& end, std::int64_t step,
            const IndexedBody& body);
  /// Covers `count` elements one vector at a time, and calls `body(first element, active lanes)`.
  /// If the count is constant, or the kernel has open sizes, it emits a loop over whole vectors and
  /// a tail. Otherwise it emits one loop over masked vectors.
  void vector_loop(const std::string& name, const Expr& count,
                   const std::function<void(const Expr&, const Expr&)>& body);
  void when(const Expr& condition, const Body& body, const Body& otherwise = {});
  /// Emits `body` as a separate function, so that a hot loop gets its own register allocation. The
  /// body must not assign to outer variables.
  void outlined(const std::string& name, const Body& body);
  /// Applies `stream_stores` to an output, in the stages built so far.
  void stream(graph::ValueId id, const std::vector<Expr>& inputs);
  /// Calls an intrinsic that returns nothing.
  void run(const Intrinsic& function, std::vector<Expr> operands);
  /// Tells the host that an index was out of range.
  void fault();

  /// The digits of `index` in a mixed radix, most significant first.
  std::vector<Expr> unflatten(const Expr& index, std::span<const std::int64_t> extents,
                              const std::string& name = "i");
  /// Block number `index` of `extent` indices cut into blocks of `size`.
  Range block(const std::string& name, const Expr& index, std::int64_t size, const Expr& extent);

  /// Converts a scalar to float32 and broadcasts it. A vector of float32 passes through.
  [[nodiscard]] Expr splat(const Expr& value) const;
  /// The vector 0, 1, 2, …
  [[nodiscard]] Expr iota() const { return call(Op::Iota, vector_type(), {}); }

  /// Loads `active` elements that are `stride` apart, and converts them to float32. The other lanes
  /// are zero, or unspecified if the stride is 0. Their memory is not touched.
  [[nodiscard]] Expr load(const Expr& pointer, const Expr& active, const Expr& stride = 1) const;
  [[nodiscard]] Expr load(const Expr& pointer) const { return load(pointer, lanes_); }
  /// Loads lanes `first` up to `end` of the vector at `pointer`. The other lanes are zero, and
  /// their memory is not touched.
  [[nodiscard]] Expr load_lanes(const Expr& pointer, std::int64_t first, std::int64_t end) const;
  /// Rounds or wraps the lanes to the pointer's element type. For int64, the lanes must be whole
  /// numbers of magnitude below 2³¹.
  void store(const Expr& pointer, const Expr& value, const Expr& active, const Expr& stride = 1);
  void store(const Expr& pointer, const Expr& value) { store(pointer, value, lanes_); }
  /// `value` in the first `active` lanes and `fill` in the others.
  [[nodiscard]] Expr keep_lanes(const Expr& value, const Expr& active, double fill) const;
  /// Lane `i` is lane `pick(i)` of `a` followed by `b`.
  [[nodiscard]] Expr shuffle(const Expr& a, const Expr& b,
                             const std::function<std::int64_t(std::int64_t)>& pick) const;
  void prefetch(const Expr& pointer, Cache into = Cache::L2);
  /// to[c * to_stride + r] = from[r * from_stride + c], for any number of rows and columns. Either
  /// one side is float32, or both have the same element type.
  void transpose(const Expr& to, const Expr& to_stride, const Expr& from, const Expr& from_stride,
                 const Expr& rows, const Expr& columns);

 protected:
  Expr fresh(const std::string& name, Type type);
  /// The block being built.
  std::vector<Statement>& statements() { return current_; }

 private:
  Expr scratch(const std::string& name, Binding::Source source, Expr& used_bytes,
               const Expr& floats);
  std::vector<Statement> collect(const Body& body);
  void emit_call(Op op, std::vector<Expr> operands, Type overload = kFloat32);

  std::int64_t lanes_;
  std::int64_t threads_;
  Program program_;
  std::map<graph::ValueId, Expr> arguments_;
  std::map<std::string, int> name_uses_;
  std::vector<Statement> current_;
  std::vector<std::pair<Expr, Expr>> addresses_;  ///< The named pointers in scope: (value, name).
  std::map<std::string, Expr> rounded_;           ///< The `AsStored` calls, by their names.
  Expr stage_local_bytes_;
};

}  // namespace aoe::compiler::ir
