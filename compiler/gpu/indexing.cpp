// Embedding and its gradient, `take`, `argmax` and `cumsum`.
#include <algorithm>
#include <utility>

#include "compiler/gpu/elements.h"
#include "compiler/gpu/values.h"
#include "graph/analysis/integers.h"

namespace aoe::compiler::gpu {
namespace {

/// Copies operand 0's element at `at`, with `index` along `axis`. Reports a fault if that is out of
/// range.
void look_up(const Element& e, Position at, std::size_t axis, const Expr& index) {
  const graph::ValueId table = graph::heavy_node(e.subgraph)->inputs[0];
  at[axis] = ir::cast(ir::kIndex, index);
  e.code.when(
      ir::inside(index, e.subgraph.type(table).shape[axis]),
      [&] { e.finish(0, DeviceBuilder::read(e.operand(0, at))); },
      [&] {
        e.code.report_fault();
        e.finish(0, 0);
      });
}

void argmax_element(const Element& e, std::size_t axis, bool last) {
  const std::int64_t extent = e.groups.work.terms;
  const auto x = [&](const Position& digits) {
    Position at = e.position;
    at[axis] = digits[0];
    return e.code.let("x", DeviceBuilder::read(e.operand(0, at)));
  };
  const bool floats = graph::is_float(e.operand(0, e.position).dtype);
  const Expr best =
      e.reduce(Reduction::Max, floats ? graph::DType::Float32 : graph::DType::Int64, x);
  const auto ranked = [&](const Expr& index) { return last ? index : Expr{extent - 1} - index; };
  const Expr winner = e.reduce(Reduction::Max, graph::DType::Int64, [&](const Position& digits) {
    const Expr value = x(digits);
    return ir::select(ir::either(ir::equal(value, best), is_nan(value)), ranked(digits[0]), -1);
  });
  e.finish(0, ranked(ir::cast(ir::kIndex, winner)));
}

/// Each lane sums its own segment of the line, adds up the totals of the earlier lanes, and then
/// goes over its segment again to write the results.
void cumsum_element(const Element& e, std::size_t axis, graph::DType dtype) {
  DeviceBuilder& code = e.code;
  const std::int64_t extent = e.groups.work.terms;
  const std::int64_t each = ir::ceil_div(extent, e.groups.lanes);
  const Array total = code.registers("total", dtype, 1);
  const auto walk = [&](const Expr& writes) {
    const Expr begin = e.member.lane * each;
    code.loop("i", begin, ir::min(begin + each, extent), 1, [&](const Expr& i) {
      Position at = e.position;
      at[axis] = i;
      accumulate(code, Reduction::Sum, total,
                 converted(DeviceBuilder::read(e.operand(0, at)), dtype));
      code.when(writes, [&] { code.write(e.result(0, at), DeviceBuilder::read(total)); });
    });
  };
  code.write(total, 0);
  if (e.groups.lanes > 1) {
    const Array exchange = code.block_array("board", dtype, e.groups.threads);
    walk(0);
    code.move(exchange + e.member.thread_of(e.member.lane), total, 1);
    code.barrier();
    code.write(total, 0);
    code.loop("other", e.member.lane, [&](const Expr& other) {
      accumulate(code, Reduction::Sum, total,
                 DeviceBuilder::read(exchange + e.member.thread_of(other)));
    });
  }
  walk(e.member.live);
}

/// Rows that have the same id are chained into a linked list, in order. Summing along the list
/// needs no atomics, and gives the same bits every time.
class EmbeddingGradFamily final : public GpuFamily {
 public:
  EmbeddingGradFamily(graph::Subgraph subgraph, const Target& target)
      : subgraph_(std::move(subgraph)), gpu_(gpu_of(target)) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    return {ThreadGroups::knobs(gpu_, {}, false).front()};
  }
  [[nodiscard]] std::vector<search::Tiling> starts() const override { return {{256}}; }

  void emit(DeviceBuilder& code, const Arguments& arguments,
            const search::Tiling& tiling) const override {
    const graph::Node& node = *graph::heavy_node(subgraph_);
    const graph::Dims& shape = subgraph_.type(node.outputs[0]).shape;
    const std::int64_t count = subgraph_.type(node.inputs[1]).shape[0];
    const auto at = [&](graph::ValueId id, const Position& position) {
      return element_at(subgraph_, arguments, id, position);
    };
    const auto id_at = [&](const Expr& i) {
      return code.let("id", DeviceBuilder::read(at(node.inputs[1], {i})));
    };
    const auto index = [](const Array& array) {
      return ir::cast(ir::kIndex, DeviceBuilder::read(array));
    };
    const auto stage = [&](const char* name, const ThreadGroups& groups, const auto& body) {
      code.launch(name, {groups.row_blocks(), groups.threads},
                  [&](const Expr& block, const Expr& thread) {
                    body(GroupThread{code, groups, 1, block, thread});
                  });
    };
    const Array heads = code.scratch("heads", graph::DType::Int64, shape[0]);
    const Array links = code.scratch("links", graph::DType::Int64, count);

    stage("clear", {{shape[0]}, tiling[0]}, [&](const GroupThread& member) {
      code.when(member.live, [&] { code.write(heads + member.row, count); });
    });
    const ThreadGroups linkers{{count, count, true}, tiling[0], std::min(tiling[0], kWarp)};
    stage("link", linkers, [&](const GroupThread& member) {
      const Expr own = id_at(member.row);
      // Find two things as maxima: whether an earlier row has this id, and how far from the end the
      // next such row is.
      const Array found = code.registers("found", graph::DType::Int64, 2);
      for (const int i : {0, 1}) code.write(found + i, 0);
      code.loop("other", member.lane, count, linkers.lanes, [&](const Expr& other) {
        code.when(ir::equal(id_at(other), own), [&] {
          accumulate(code, Reduction::Max, found, ir::less(other, member.row));
          accumulate(code, Reduction::Max, found + 1,
                     ir::select(ir::less(member.row, other), Expr{count} - other, 0));
        });
      });
      member.all_reduce(Reduction::Max, found, 2);
      code.when(member.is_leader, [&] {
        code.write(links + member.row, Expr{count} - index(found + 1));
        const Expr first =
            ir::both(ir::equal(index(found), 0), negation(ir::equal(own, node.ints("skip")[0])));
        code.when(
            ir::inside(own, shape[0]),
            [&] { code.when(first, [&] { code.write(heads + own, member.row); }); },
            [&] { code.report_fault(); });
      });
    });
    stage("sum_rows", {{shape[0] * shape[1]}, tiling[0]}, [&](const GroupThread& member) {
      const Position position = code.unflatten(member.row, shape);
      const Expr sum = code.var("sum", ir::real(0));
      // The body sets `i` to the next link minus 1, and the loop adds the 1 back.
      code.loop("i", index(heads + position[0]), count, 1, [&](const Expr& i) {
        code.assign(sum, sum + DeviceBuilder::read(at(node.inputs[0], {i, position[1]})));
        code.assign(i, index(links + i) - 1);
      });
      code.when(member.live, [&] { code.write(at(node.outputs[0], position), sum); });
    });
  }

 private:
  graph::Subgraph subgraph_;
  target::Gpu gpu_;
};

}  // namespace

FamilyPointer make_embedding_gradient(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_shared<EmbeddingGradFamily>(subgraph, target);
}

FamilyPointer make_indexing(const graph::Subgraph& subgraph, const Target& target) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  ElementWork work{subgraph.type(subgraph.outputs[0])};
  if (node.op == graph::Opcode::Embedding) {
    work.body = [](const Element& e) {
      look_up(e, e.position, 0, e.code.let("id", DeviceBuilder::read(e.operand(1, e.position))));
    };
    return make_elements(subgraph, target, std::move(work));
  }

  const auto axis = static_cast<std::size_t>(node.ints("axis")[0]);
  const graph::TensorType& x = subgraph.type(node.inputs[0]);
  const std::int64_t extent = x.shape[axis];
  if (node.op == graph::Opcode::Take) {
    work.body = [axis, extent](const Element& e) {
      const Expr given = e.code.let("given", DeviceBuilder::read(e.operand(1, e.position)));
      look_up(e, e.position, axis,
              e.code.let("id", ir::select(ir::less(given, 0), given + extent, given)));
    };
    return make_elements(subgraph, target, std::move(work));
  }
  work.terms = {extent};
  work.terms_adjacent = x.strides[axis] == 1;
  work.result.shape[axis] = 1;
  if (node.op == graph::Opcode::Argmax) {
    work.body = [axis, last = node.ints("last")[0] != 0](const Element& e) {
      argmax_element(e, axis, last);
    };
  } else {
    const bool integers = graph::integer_operands(subgraph, node)[0];
    work.body = [axis, integers](const Element& e) {
      cumsum_element(e, axis, integers ? graph::DType::Int64 : graph::DType::Float32);
    };
  }
  return make_elements(subgraph, target, std::move(work));
}

}  // namespace aoe::compiler::gpu
