#include "compiler/gpu/elements.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "compiler/gpu/values.h"

namespace aoe::compiler::gpu {
namespace {

/// Its knobs are those of `ThreadGroups`, and then `run`: how many adjacent results one thread
/// computes.
class ElementsFamily final : public GpuFamily {
 public:
  ElementsFamily(graph::Subgraph subgraph, const Target& target, ElementWork work)
      : subgraph_(std::move(subgraph)),
        gpu_(gpu_of(target)),
        work_(std::move(work)),
        order_(work_.result.rank()) {
    if (product_of(work_.terms) >> 30 != 0)
      throw std::invalid_argument("it sums 2^30 or more terms for one result");
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater<>{},
                             [&](std::size_t axis) { return work_.result.strides[axis]; });
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    std::vector<search::Knob> all = ThreadGroups::knobs(gpu_, counted(1), work_.may_split);
    all.push_back({"run", {1}});
    for (std::int64_t run = 2; run <= 8 && work_.reuse_axis && unrolls(); ++run) {
      if (work_.result.shape[*work_.reuse_axis] % run == 0) all.back().values.push_back(run);
    }
    return all;
  }

  [[nodiscard]] std::vector<search::Tiling> starts() const override {
    const ThreadGroups groups = ThreadGroups::suggested(gpu_, counted(1), work_.may_split);
    const bool plenty =
        groups.work.rows >= 2 * gpu_.multiprocessors * gpu_.threads_per_multiprocessor;
    return {{groups.threads, groups.lanes, groups.split, plenty ? 2 : 1},
            {groups.threads, groups.lanes, groups.split, 4}};
  }

  [[nodiscard]] search::Tiling canonical(search::Tiling tiling) const override {
    const ThreadGroups groups = groups_of(tiling).trimmed();
    return {groups.threads, groups.lanes, groups.split,
            groups.lanes * groups.split > 1 ? 1 : tiling[3]};
  }
  [[nodiscard]] bool valid(const search::Tiling& tiling) const override {
    return groups_of(tiling).fits(gpu_, 1) && (tiling[3] == 1 || tiling[1] * tiling[2] == 1);
  }
  [[nodiscard]] std::vector<double> features(const search::Tiling& tiling) const override {
    return groups_of(tiling).features(gpu_);
  }

  void emit(DeviceBuilder& code, const Arguments& arguments,
            const search::Tiling& tiling) const override {
    const ThreadGroups groups = groups_of(tiling);
    std::optional<Array> partials;
    const auto stage = [&](const char* name, std::int64_t parts, const auto& reduce) {
      code.launch(name, {groups.row_blocks() * parts, groups.threads},
                  [&](const Expr& block, const Expr& thread) {
                    const GroupThread member{code, groups, parts, block, thread};
                    Element element{code, subgraph_, arguments, groups, member};
                    element.writes = parts == 1 ? member.is_leader : 0;
                    element.reduce = [&](Reduction kind, graph::DType dtype, const auto& term) {
                      const Array total = code.registers("total", dtype, 1);
                      reduce(member, kind, total, term);
                      return code.let("reduced", DeviceBuilder::read(total));
                    };
                    visit(element, tiling[3]);
                  });
    };
    stage("elements", groups.split,
          [&](const GroupThread& member, Reduction kind, const Array& total,
              const Element::Term& term) {
            fold(code, groups, member, kind, total, term);
            if (groups.split == 1) return;
            partials = code.scratch("partials", total.dtype, groups.split * groups.work.rows);
            member.scatter(*partials, total, 1);
          });
    if (!partials) return;
    stage("combine", 1,
          [&](const GroupThread& member, Reduction kind, const Array& total, const auto&) {
            member.gather(kind, *partials, groups.split, total, 1);
          });
  }

 private:
  [[nodiscard]] bool unrolls() const { return product_of(work_.terms) <= 2 * kWarp; }
  [[nodiscard]] ReductionWork counted(std::int64_t run) const {
    return {work_.result.elements() / run, product_of(work_.terms), work_.terms_adjacent};
  }
  [[nodiscard]] ThreadGroups groups_of(const search::Tiling& tiling) const {
    return ThreadGroups::from(tiling, counted(tiling[3]));
  }

  void visit(Element& element, std::int64_t run) const {
    graph::Dims extents;
    for (const std::size_t axis : order_) {
      extents.push_back(work_.result.shape[axis] / (axis == work_.reuse_axis ? run : 1));
    }
    const Position digits = element.code.unflatten(element.member.row, extents);
    element.code.unrolled("neighbour", run, [&](const Expr& neighbour) {
      element.position.resize(order_.size());
      for (std::size_t i = 0; i < order_.size(); ++i) {
        element.position[order_[i]] =
            order_[i] == work_.reuse_axis ? digits[i] * run + neighbour : digits[i];
      }
      work_.body(element);
    });
  }

  void fold(DeviceBuilder& code, const ThreadGroups& groups, const GroupThread& member,
            Reduction kind, const Array& total, const Element::Term& term) const {
    code.write(total, identity_of(kind, graph::is_float(total.dtype)));
    const auto add = [&](const Expr& index) {
      accumulate(code, kind, total,
                 converted(term(code.unflatten(index, work_.terms, "digit")), total.dtype));
    };
    const std::int64_t terms = groups.work.terms;
    if (groups.lanes * groups.split == 1 && unrolls()) {
      code.unrolled("term", terms, add);
      return;
    }
    const std::int64_t each = ir::round_up(ir::ceil_div(terms, groups.split), groups.lanes);
    const Expr begin = member.part * each;
    code.loop("term", begin + member.lane, ir::min(begin + each, terms), groups.lanes, add);
    member.all_reduce(kind, total, 1);
  }

  graph::Subgraph subgraph_;
  target::Gpu gpu_;
  ElementWork work_;
  std::vector<std::size_t> order_;  ///< The result's axes, outermost first.
};

}  // namespace

Array element_at(const graph::Subgraph& subgraph, const Arguments& arguments, graph::ValueId id,
                 const Position& position) {
  const graph::Dims& strides = subgraph.type(id).strides;
  Expr offset = 0;
  for (std::size_t i = 0; i < strides.size(); ++i) offset = offset + position[i] * strides[i];
  return arguments.at(id) + offset;
}

Array Element::operand(std::size_t index, const Position& at) const {
  return element_at(subgraph, arguments, graph::heavy_node(subgraph)->inputs[index], at);
}

Array Element::result(std::size_t index, const Position& at) const {
  return element_at(subgraph, arguments, subgraph.outputs[index], at);
}

void Element::finish(std::size_t index, const Expr& value) const {
  code.when(writes, [&] {
    Evaluator epilogue{code, subgraph, [&](graph::ValueId id) -> std::optional<Expr> {
                         if (id == graph::heavy_node(subgraph)->outputs[index]) return value;
                         if (producer_of(subgraph, id) != nullptr) return std::nullopt;
                         return DeviceBuilder::read(element_at(subgraph, arguments, id, position));
                       }};
    code.write(result(index, position), epilogue(subgraph.outputs[index]));
  });
}

FamilyPointer make_elements(const graph::Subgraph& subgraph, const Target& target,
                            ElementWork work) {
  return std::make_shared<ElementsFamily>(subgraph, target, std::move(work));
}

}  // namespace aoe::compiler::gpu
