// The knob `stream`, on top of any family. It writes results that are too large for L3 with
// non-temporal stores, which saves reading each cache line before it is overwritten.
#include <algorithm>
#include <utility>

#include "compiler/cpu/family.h"
#include "compiler/cpu/sizes.h"
#include "graph/analysis/cost.h"

namespace aoe::compiler::cpu {
namespace {

class StreamingFamily final : public CpuFamily {
 public:
  using Tiling = search::Tiling;

  StreamingFamily(FamilyPointer family, graph::Subgraph subgraph,
                  std::vector<graph::ValueId> results)
      : family_(std::move(family)), subgraph_(std::move(subgraph)), results_(std::move(results)) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    std::vector<search::Knob> all = family_->knobs();
    all.push_back({"stream", {0, 1}, {"no", "yes"}});
    return all;
  }
  /// Streaming is slower on some chips, so it is the second start and not the default.
  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<Tiling> all = family_->starts();
    for (Tiling& tiling : all) tiling.push_back(0);
    all.insert(all.begin() + 1, with_stream(inner_tiling(all.front()), 1));
    return all;
  }
  [[nodiscard]] std::vector<Tiling> later_starts() const override {
    std::vector<Tiling> all = family_->later_starts();
    for (Tiling& tiling : all) tiling.push_back(0);
    return all;
  }
  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    return with_stream(family_->canonical(inner_tiling(tiling)), tiling.back());
  }
  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    return family_->valid(inner_tiling(tiling));
  }
  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    return family_->features(inner_tiling(tiling));
  }
  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return family_->estimated_cycles(inner_tiling(tiling));
  }
  [[nodiscard]] bool knob_transfers(std::size_t knob, const Tiling& from,
                                    const Tiling& to) const override {
    return knob + 1 == from.size() ||
           family_->knob_transfers(knob, inner_tiling(from), inner_tiling(to));
  }
  [[nodiscard]] TilingProperties properties(const Tiling& tiling) const override {
    return family_->properties(inner_tiling(tiling));
  }
  [[nodiscard]] double least_work_share(std::span<const Tiling> starts) const override {
    std::vector<Tiling> inner(starts.size());
    std::ranges::transform(starts, inner.begin(), inner_tiling);
    return family_->least_work_share(inner);
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    family_->emit(code, inner_tiling(tiling));
    if (tiling.back() == 0) return;
    for (const graph::ValueId id : results_) {
      std::vector<ir::Expr> same_layout;
      for (const graph::ValueId input : subgraph_.inputs) {
        const auto& [type, role] = subgraph_.values[input];
        if (role == graph::Role::Tensor && type == subgraph_.type(id))
          same_layout.push_back(code.argument(input));
      }
      // A result is not streamed if it has one of these addresses. That also serves for a call
      // whose open sizes make the result small enough to stay in the cache.
      if (const ir::Expr small = is_far_smaller(id); !small.constant())
        same_layout.push_back(ir::select(small, code.argument(id), code.argument(id) + 1));
      code.stream(id, same_layout);
    }
  }

 private:
  /// Whether a result has under a quarter of its typical elements.
  [[nodiscard]] ir::Expr is_far_smaller(graph::ValueId id) const {
    ir::Expr elements = 1;
    for (std::size_t axis = 0; axis < subgraph_.type(id).rank(); ++axis)
      elements = elements * axis_extent(subgraph_, id, axis);
    return ir::less(elements, subgraph_.type(id).elements() / 4);
  }

  static Tiling inner_tiling(const Tiling& tiling) { return {tiling.begin(), tiling.end() - 1}; }
  static Tiling with_stream(Tiling tiling, std::int64_t stream) {
    tiling.push_back(stream);
    return tiling;
  }

  FamilyPointer family_;
  graph::Subgraph subgraph_;
  std::vector<graph::ValueId> results_;
};

}  // namespace

FamilyPointer with_streaming(FamilyPointer family, const graph::Subgraph& subgraph,
                             const Target& target) {
  // Offer the knob only if the data would not stay in L3 anyway: a trial cannot see what the next
  // kernel loses when its input is no longer there.
  const std::int64_t l3_bytes = target.chip.l3_bytes;
  if (!target.chip.has_streaming_stores() || 4 * graph::buffer_bytes(subgraph) < 3 * l3_bytes) {
    return family;
  }
  std::vector<graph::ValueId> results = subgraph.outputs;
  std::erase_if(results, [&](graph::ValueId id) {
    const graph::TensorType& type = subgraph.type(id);
    return type.dtype != graph::DType::Float32 ||
           type.elements() * graph::element_bytes(type.dtype) < l3_bytes / 4;
  });
  if (results.empty()) return family;
  return std::make_unique<StreamingFamily>(std::move(family), subgraph, std::move(results));
}

}  // namespace aoe::compiler::cpu
