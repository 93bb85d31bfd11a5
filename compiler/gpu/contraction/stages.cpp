#include "compiler/gpu/contraction/stages.h"

#include <algorithm>
#include <numeric>

#include "compiler/gpu/contraction/loader.h"
#include "compiler/gpu/contraction/multiply.h"
#include "compiler/gpu/thread_groups.h"
#include "compiler/gpu/values.h"

namespace aoe::compiler::gpu {
namespace {

class ProductStages {
 public:
  ProductStages(DeviceBuilder& code, const graph::Subgraph& subgraph, const Arguments& arguments,
                const Gemm& gemm, const GemmSchedule& schedule)
      : code_(code),
        subgraph_(subgraph),
        arguments_(arguments),
        gemm_(gemm),
        schedule_(schedule),
        padded_columns_(ir::round_up(gemm.sides[1], 4)) {}

  void emit() {
    if (schedule_.split > 1) {
      partials_ = code_.scratch("partials", graph::DType::Float32, schedule_.split * results());
    }
    code_.launch("product",
                 {schedule_.blocks(gemm_), schedule_.threads(), schedule_.resident_blocks},
                 [&](const Expr& block, const Expr& thread) { product(block, thread); });
    if (schedule_.split > 1) combine();
  }

 private:
  [[nodiscard]] std::int64_t results() const {
    return gemm_.batch * gemm_.sides[0] * padded_columns_;
  }

  /// Orders the tiles so that blocks that run together cover a roughly square patch of the result,
  /// and so share their operands in L2.
  std::array<Expr, 2> tile_of(const Expr& index) {
    const std::int64_t down = schedule_.tiles(gemm_, 0);
    const std::int64_t in_band = schedule_.band * schedule_.tiles(gemm_, 1);
    const Expr top = code_.let("top", index / in_band * schedule_.band);
    const Expr height = down % schedule_.band == 0
                            ? schedule_.band
                            : code_.let("height", ir::min(Expr{down} - top, schedule_.band));
    return {code_.let("first_row", (top + index % in_band % height) * schedule_.sides[0].tile()),
            code_.let("first_column", index % in_band / height * schedule_.sides[1].tile())};
  }

  void product(const Expr& block, const Expr& thread) {
    const std::vector<Expr> digits =
        code_.unflatten(block,
                        graph::Dims{gemm_.batch, schedule_.split,
                                    schedule_.tiles(gemm_, 0) * schedule_.tiles(gemm_, 1)},
                        "piece");
    const Expr& batch = digits[0];
    const Expr& part = digits[1];
    const std::array<Expr, 2> first = tile_of(digits[2]);
    const auto loader = [&](std::size_t side) {
      const Array& source = arguments_.at(gemm_.operands.at(side).id);
      return Loader{code_, gemm_, schedule_, side, source, batch, first.at(side), thread};
    };
    const std::array loaders{loader(0), loader(1)};
    ThreadPosition position{code_, schedule_, thread};
    const Array sums = code_.registers("sums", graph::DType::Float32, schedule_.sums());
    code_.unrolled("i", schedule_.sums(), [&](const Expr& i) { code_.write(sums + i, 0); });
    pipeline(loaders, position, sums, part * (schedule_.steps(gemm_) * schedule_.depth));

    ThreadLayout& columns = position.sides[1];
    if (schedule_.regroup) columns.group = 8;
    const std::int64_t width = schedule_.split > 1 ? columns.group : result_width(columns.group);
    code_.unrolled("m", schedule_.sides[0].each, [&](const Expr& m) {
      if (schedule_.regroup) regroup(code_, position, sums + m * columns.each);
      const Expr row = code_.let("row", first[0] + position.coordinate(0, m));
      code_.unrolled("n", columns.each / width, [&](const Expr& n) {
        const Expr column = code_.let("column", first[1] + position.coordinate(1, n * width));
        const Expr inside = ir::both(on_side(0, row), on_side(1, column));
        const Array values = sums + m * columns.each + n * width;
        if (schedule_.split == 1) {
          finish(values, width, {batch, row, column}, inside);
          return;
        }
        const Expr at =
            part * results() + (batch * gemm_.sides[0] + row) * padded_columns_ + column;
        code_.when(inside, [&] { code_.move(partials_ + at, values, width); });
      });
    });
  }

  [[nodiscard]] Expr on_side(std::size_t side, const Expr& index) const {
    const std::int64_t extent = gemm_.sides.at(side);
    return extent % schedule_.sides.at(side).tile() == 0 ? 1 : ir::less(index, extent);
  }

  /// The software pipeline: while one step is multiplied, later steps are loaded into the other
  /// stages. A single barrier makes the current stage visible to all threads, and frees the
  /// previous one.
  void pipeline(const std::array<Loader, 2>& loaders, const ThreadPosition& position,
                const Array& sums, const Expr& first_depth) {
    const std::int64_t stages = schedule_.stages;
    const std::int64_t ahead = std::max<std::int64_t>(stages - 1, 1);
    const bool async = schedule_.staging[0].async || schedule_.staging[1].async;
    const Expr live = ir::min(loaders[0].live_depth(), loaders[1].live_depth());
    const bool even = live.is(schedule_.split * schedule_.steps(gemm_) * schedule_.depth);
    const Expr steps =
        even ? schedule_.steps(gemm_)
             : code_.let("steps", ir::min((ir::max(live - first_depth, 0) + schedule_.depth - 1) /
                                              schedule_.depth,
                                          schedule_.steps(gemm_)));
    const auto begin = [&](const Expr& step) {
      code_.when(ir::less(step, steps), [&] {
        const Expr depth = code_.let("depth", first_depth + step * schedule_.depth);
        for (const Loader& loader : loaders) loader.begin(depth, step % stages);
      });
      // Commit even an empty group of copies, because waiting counts groups.
      if (async) code_.run("commit_copies", {});
    };
    const auto finish = [&](const Expr& step) {
      if (schedule_.staging[0].async && schedule_.staging[1].async) return;
      code_.when(ir::less(step, steps), [&] {
        for (const Loader& loader : loaders) loader.finish(step % stages);
      });
    };
    code_.loop("early", ahead, [&](const Expr& step) {
      begin(step);
      finish(step);
    });
    code_.loop("turn", steps, [&](const Expr& step) {
      if (async) code_.run("await_copies", {ahead - 1});
      code_.barrier();
      begin(step + ahead);
      const Expr stage = code_.let("stage", step % stages);
      multiply(code_, schedule_, position, {loaders[0].tile(stage), loaders[1].tile(stage)}, sums);
      if (stages == 1) code_.barrier();
      finish(step + ahead);
    });
  }

  [[nodiscard]] std::int64_t result_width(std::int64_t most) const {
    return gemm_.result.vector_width(gemm_.result.inner, gemm_.result.slot, most);
  }

  /// Runs the epilogue on `width` adjacent sums at a batch, row and column, and stores them.
  void finish(const Array& sums, std::int64_t width, const std::array<Expr, 3>& at,
              const Expr& inside) {
    const GemmTensor& result = gemm_.result;
    std::vector<Expr> slots(result.offsets.begin(), result.offsets.end());
    advance(code_, slots, result.batch, at[0]);
    advance(code_, slots, result.across, at[1]);
    advance(code_, slots, result.inner, at[2]);
    const Expr valid = code_.let("valid", ir::both(inside, result.within(slots)));
    const auto vector_of = [&](graph::ValueId id) {
      const Slot slot = slot_of(id);
      return StridedVector{arguments_.at(id) + slots[slot], result.inner.back().strides[slot],
                           width, result.vector_width(result.inner, slot, width) == width};
    };
    const graph::Node& heavy = *graph::heavy_node(subgraph_);
    std::map<graph::ValueId, Array> values{{heavy.outputs[0], sums}};
    for (const graph::Node& node : subgraph_.nodes) {
      for (const graph::ValueId id : node.inputs) {
        if (&node == &heavy || values.contains(id) || producer_of(subgraph_, id) != nullptr)
          continue;
        values[id] = arguments_.at(id);
        if (values[id].memory == Memory::Scalar) continue;
        values[id] = code_.registers("operand", values[id].dtype, width);
        vector_of(id).load(code_, values[id], valid);
      }
    }
    const Array out = code_.registers("result", result.dtype, width);
    code_.unrolled("v", width, [&](const Expr& v) {
      Evaluator value{
          code_, subgraph_, [&](graph::ValueId id) -> std::optional<Expr> {
            if (!values.contains(id)) return std::nullopt;
            return DeviceBuilder::read(values[id] + (values[id].memory == Memory::Scalar ? 0 : v));
          }};
      code_.write(out + v, value(result.id));
    });
    code_.when(valid, [&] { vector_of(result.id).store(code_, out); });
  }

  void combine() {
    const std::int64_t width = result_width(4);
    const ThreadGroups groups =
        ThreadGroups::suggested(code_.gpu(), {results() / width, schedule_.split}, false);
    code_.launch("combine", {groups.row_blocks(), groups.threads},
                 [&](const Expr& block, const Expr& thread) {
                   const GroupThread member{code_, groups, 1, block, thread};
                   const Array sums = code_.registers("sums", graph::DType::Float32, width);
                   member.gather(Reduction::Sum, partials_, schedule_.split, sums, width);
                   const std::vector<Expr> at = code_.unflatten(
                       member.row,
                       graph::Dims{gemm_.batch, gemm_.sides[0], padded_columns_ / width});
                   finish(sums, width, {at[0], at[1], at[2] * width},
                          ir::both(member.is_leader, ir::less(at[2] * width, gemm_.sides[1])));
                 });
  }

  DeviceBuilder& code_;
  const graph::Subgraph& subgraph_;
  const Arguments& arguments_;
  const Gemm& gemm_;
  const GemmSchedule& schedule_;
  std::int64_t padded_columns_;
  Array partials_;  ///< [split][batch][rows][padded columns]
};

}  // namespace

void emit_product(DeviceBuilder& code, const graph::Subgraph& subgraph, const Arguments& arguments,
                  const Gemm& gemm, const GemmSchedule& schedule) {
  ProductStages{code, subgraph, arguments, gemm, schedule}.emit();
}

}  // namespace aoe::compiler::gpu
