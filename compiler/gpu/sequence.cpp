#include "compiler/gpu/sequence.h"

#include <algorithm>
#include <utility>

#include "graph/cut.h"

namespace aoe::compiler::gpu {
namespace {

class SequenceFamily final : public GpuFamily {
  struct Planned : Part {
    FamilyPointer family;
    search::Space space;
  };

 public:
  SequenceFamily(std::vector<Part> parts, std::map<graph::ValueId, graph::TensorType> scratch,
                 const Target& target)
      : scratch_(std::move(scratch)) {
    for (Part& part : parts) {
      const FamilyPointer family = make_family(part.graph, target);
      parts_.push_back({std::move(part), family, space_of(family)});
    }
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    std::vector<search::Knob> all;
    for (const Planned& part : parts_) {
      for (search::Knob knob : part.space.knobs) {
        knob.name = part.name + "_" + knob.name;
        all.push_back(std::move(knob));
      }
    }
    return all;
  }
  [[nodiscard]] std::vector<search::Tiling> starts() const override {
    search::Tiling all;
    for (const Planned& part : parts_) {
      all.insert(all.end(), part.space.default_tiling().begin(), part.space.default_tiling().end());
    }
    return {all};
  }
  /// Resets each part whose knobs are invalid to its default. Otherwise a random tiling would
  /// hardly ever be valid for all parts at once.
  [[nodiscard]] search::Tiling canonical(search::Tiling tiling) const override {
    search::Tiling all;
    each_part(tiling, [&](const Planned& part, const search::Tiling& own) {
      const search::Tiling fitted = part.space.normalize(own).value_or(part.space.default_tiling());
      all.insert(all.end(), fitted.begin(), fitted.end());
    });
    return all;
  }
  [[nodiscard]] bool valid(const search::Tiling& tiling) const override {
    return canonical(tiling) == tiling;
  }
  [[nodiscard]] std::vector<double> features(const search::Tiling& tiling) const override {
    std::vector<double> all;
    each_part(tiling, [&](const Planned& part, const search::Tiling& own) {
      all.push_back(part.family->features(own).front());
    });
    return all;
  }
  [[nodiscard]] TilingProperties properties(const search::Tiling& tiling) const override {
    TilingProperties all;
    each_part(tiling, [&](const Planned& part, const search::Tiling& own) {
      all.tolerance += part.family->properties(own).tolerance;
    });
    return all;
  }

  [[nodiscard]] double least_work_share(std::span<const search::Tiling> /*starts*/) const override {
    double least = 1;
    for (const Planned& part : parts_)
      least = std::min(least, part.family->least_work_share(part.space.starts));
    return least;
  }

  void emit(DeviceBuilder& code, const Arguments& arguments,
            const search::Tiling& tiling) const override {
    Arguments arrays = arguments;
    for (const auto& [id, type] : scratch_) {
      arrays[id] = code.scratch("passed", type.dtype, type.span());
    }
    each_part(tiling, [&](const Planned& part, const search::Tiling& own) {
      Arguments inner;
      for (const auto& [id, outer] : part.outer) inner[id] = arrays.at(outer);
      part.family->emit(code, inner, own);
    });
  }

 private:
  template <typename Visit>
  void each_part(const search::Tiling& tiling, const Visit& visit) const {
    auto first = tiling.begin();
    for (const Planned& part : parts_) {
      const auto end = first + std::ssize(part.space.knobs);
      visit(part, search::Tiling(first, end));
      first = end;
    }
  }

  std::map<graph::ValueId, graph::TensorType> scratch_;
  std::vector<Planned> parts_;
};

}  // namespace

FamilyPointer make_sequence(std::vector<Part> parts,
                            std::map<graph::ValueId, graph::TensorType> scratch,
                            const Target& target) {
  return std::make_shared<SequenceFamily>(std::move(parts), std::move(scratch), target);
}

FamilyPointer make_pieces(const graph::Subgraph& subgraph, const Target& target) {
  std::vector<Part> parts;
  std::map<graph::ValueId, graph::TensorType> scratch;
  for (const graph::Piece& piece : graph::cut(subgraph)) {
    Part part{"part" + std::to_string(parts.size()), piece.subgraph};
    for (std::size_t i = 0; i < piece.inputs.size(); ++i) {
      part.outer[piece.subgraph.inputs[i]] = piece.inputs[i];
    }
    for (std::size_t i = 0; i < piece.outputs.size(); ++i) {
      const graph::ValueId id = part.outer[piece.subgraph.outputs[i]] = piece.outputs[i];
      if (std::ranges::count(subgraph.outputs, id) == 0) scratch[id] = subgraph.type(id);
    }
    parts.push_back(std::move(part));
  }
  return make_sequence(std::move(parts), std::move(scratch), target);
}

}  // namespace aoe::compiler::gpu
