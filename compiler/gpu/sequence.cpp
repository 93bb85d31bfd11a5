#include "compiler/gpu/sequence.h"

#include <algorithm>
#include <utility>

#include "graph/cut.h"

namespace aoe::kernels::gpu {
namespace {

class SequenceGenerator final : public Generator {
  struct Planned : Part {
    GeneratorPointer generator;
    search::Space space;
  };

 public:
  SequenceGenerator(std::vector<Part> parts, std::map<graph::ValueId, graph::TensorType> scratch,
                    const Target& target)
      : scratch_(std::move(scratch)) {
    for (Part& part : parts) {
      const GeneratorPointer generator = make_generator(part.graph, target);
      parts_.push_back({std::move(part), generator, space_of(generator)});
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
  /// A part whose knobs break its constraints gets its default. Otherwise hardly any draw would
  /// suit all the parts at once.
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
      all.push_back(part.generator->features(own).front());
    });
    return all;
  }
  [[nodiscard]] double tolerance(const search::Tiling& tiling) const override {
    double sum = 0;
    each_part(tiling, [&](const Planned& part, const search::Tiling& own) {
      sum += part.generator->tolerance(own);
    });
    return sum;
  }

  void emit(Code& code, const Arguments& arguments, const search::Tiling& tiling) const override {
    Arguments arrays = arguments;
    for (const auto& [id, type] : scratch_) {
      arrays[id] = code.scratch("passed", type.dtype, type.span());
    }
    each_part(tiling, [&](const Planned& part, const search::Tiling& own) {
      Arguments inner;
      for (const auto& [id, outer] : part.outer) inner[id] = arrays.at(outer);
      part.generator->emit(code, inner, own);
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

GeneratorPointer make_sequence(std::vector<Part> parts,
                               std::map<graph::ValueId, graph::TensorType> scratch,
                               const Target& target) {
  return std::make_shared<SequenceGenerator>(std::move(parts), std::move(scratch), target);
}

GeneratorPointer make_pieces(const graph::Subgraph& subgraph, const Target& target) {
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

}  // namespace aoe::kernels::gpu
