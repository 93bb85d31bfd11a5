#include "compiler/cpu/streaming.h"

#include <utility>

#include "graph/analysis/cost.h"

namespace aoe::kernels {
namespace {

class Streaming final : public Generator {
 public:
  using Tiling = search::Tiling;

  Streaming(std::unique_ptr<Generator> family, graph::Subgraph subgraph,
            std::vector<graph::ValueId> results)
      : family_(std::move(family)), subgraph_(std::move(subgraph)), results_(std::move(results)) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    std::vector<search::Knob> all = family_->knobs();
    all.push_back({"stream", {0, 1}, {"no", "yes"}});
    return all;
  }
  /// It is slower on some chips, so it must win a measurement to be used.
  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<Tiling> all = family_->starts();
    for (Tiling& tiling : all) tiling.push_back(0);
    all.insert(all.begin() + 1, with(own(all.front()), 1));
    return all;
  }
  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    return with(family_->canonical(own(tiling)), tiling.back());
  }
  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    return family_->valid(own(tiling));
  }
  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    return family_->features(own(tiling));
  }
  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return family_->estimated_cycles(own(tiling));
  }
  void emit(ir::Builder& code, const Tiling& tiling) const override {
    family_->emit(code, own(tiling));
    if (tiling.back() == 0) return;
    for (const graph::ValueId id : results_) {
      std::vector<ir::Expr> alike;
      for (const graph::ValueId input : subgraph_.inputs) {
        const auto& [type, role] = subgraph_.values[input];
        if (role == graph::Role::Tensor && type == subgraph_.type(id))
          alike.push_back(code.argument(input));
      }
      code.stream(id, alike);
    }
  }

 private:
  static Tiling own(const Tiling& tiling) { return {tiling.begin(), tiling.end() - 1}; }
  static Tiling with(Tiling tiling, std::int64_t stream) {
    tiling.push_back(stream);
    return tiling;
  }

  std::unique_ptr<Generator> family_;
  graph::Subgraph subgraph_;
  std::vector<graph::ValueId> results_;
};

}  // namespace

std::unique_ptr<Generator> with_streaming(std::unique_ptr<Generator> family,
                                          const graph::Subgraph& subgraph, const Target& target) {
  // A trial does not show what the next kernel loses when a result is no longer in L3.
  const std::int64_t l3_bytes = target.chip.l3_bytes;
  if (target.chip.isa == target::Isa::Neon || 4 * graph::buffer_bytes(subgraph) < 3 * l3_bytes) {
    return family;
  }
  std::vector<graph::ValueId> results = subgraph.outputs;
  std::erase_if(results, [&](graph::ValueId id) {
    const graph::TensorType& type = subgraph.type(id);
    return type.dtype != graph::DType::Float32 ||
           type.elements() * graph::element_bytes(type.dtype) < l3_bytes / 4;
  });
  if (results.empty()) return family;
  return std::make_unique<Streaming>(std::move(family), subgraph, std::move(results));
}

}  // namespace aoe::kernels
