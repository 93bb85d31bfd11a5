// The space of a contraction on a GPU. Its default is the tile shape with the best `estimate`,
// among shapes that are known to work well.
#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/gpu/contraction/stages.h"
#include "compiler/gpu/family.h"

namespace aoe::compiler::gpu {
namespace {

using search::Tiling;

enum TiledKnob : std::uint8_t {
  AlgorithmKnob,
  WarpsDown,
  WarpsAcross,
  ThreadRows,
  ThreadColumns,
  LanesDown,
  StepDepth,
  StageCount,
  CopyKnob,
  SplitKnob,
  BandKnob,
  ResidentBlocks,
  Repack,
  Regroup,
};

constexpr auto kFma = static_cast<std::int64_t>(GemmAlgorithm::Fma);
constexpr auto kMma = static_cast<std::int64_t>(GemmAlgorithm::Mma);
constexpr auto kTf32 = static_cast<std::int64_t>(GemmAlgorithm::Tf32);

/// The values of the knobs from `WarpsDown` to `LanesDown`.
using TileShape = std::array<std::int64_t, 5>;

constexpr std::array<TileShape, 17> kFmaShapes{{{4, 2, 8, 8, 4},
                                                {2, 4, 16, 8, 4},
                                                {2, 2, 16, 8, 4},
                                                {2, 2, 8, 8, 8},
                                                {2, 2, 8, 8, 4},
                                                {2, 2, 8, 4, 4},
                                                {4, 2, 4, 4, 4},
                                                {2, 2, 4, 4, 4},
                                                {2, 2, 4, 4, 8},
                                                {2, 2, 4, 2, 4},
                                                {2, 2, 2, 2, 4},
                                                {1, 4, 4, 4, 2},
                                                {4, 1, 4, 4, 16},
                                                {1, 4, 1, 1, 1},
                                                {4, 1, 1, 1, 32},
                                                {1, 1, 2, 2, 4},
                                                {1, 1, 1, 1, 4}}};
constexpr std::array<TileShape, 11> kMmaShapes{{{2, 2, 8, 16, 8},
                                                {2, 4, 8, 16, 8},
                                                {4, 2, 8, 16, 8},
                                                {2, 4, 8, 8, 8},
                                                {2, 2, 8, 8, 8},
                                                {2, 2, 4, 16, 8},
                                                {2, 2, 4, 8, 8},
                                                {2, 2, 2, 4, 8},
                                                {1, 4, 2, 4, 8},
                                                {4, 1, 2, 4, 8},
                                                {1, 1, 2, 4, 8}}};

/// The subgraph, with none, one or both of a convolution's operands read from a channels-last copy.
struct RepackedSubgraph {
  graph::Subgraph subgraph;
  /// For each copy: the original value, and the value that replaces it.
  std::vector<std::pair<graph::ValueId, graph::ValueId>> copies;
  Gemm gemm;
};

RepackedSubgraph repacked(const graph::Subgraph& subgraph, std::int64_t count) {
  RepackedSubgraph variant{subgraph};
  const auto position = graph::heavy_node(subgraph) - subgraph.nodes.data();
  for (std::int64_t operand = 2 - count; operand < 2; ++operand) {
    const graph::ValueId id = subgraph.nodes[position].inputs[operand];
    const graph::TensorType& type = subgraph.type(id);
    if (type.rank() != 4 || type.strides[1] <= 1) continue;
    const graph::ValueId copy =
        variant.subgraph.input(graph::channels_last(type.shape, type.dtype));
    variant.subgraph.nodes[position].inputs[operand] = copy;
    variant.copies.emplace_back(id, copy);
  }
  variant.gemm = as_gemm(variant.subgraph);
  return variant;
}

class ContractionFamily final : public GpuFamily {
 public:
  ContractionFamily(const graph::Subgraph& subgraph, const Target& target)
      : target_(target), gpu_(gpu_of(target)) {
    const bool convolution = graph::heavy_node(subgraph)->op != graph::Opcode::Matmul;
    for (std::int64_t count = 0; count <= (convolution ? 2 : 0); ++count) {
      variants_.push_back(repacked(subgraph, count));
      if (count == 0 || variants_.back().copies.size() > variants_.end()[-2].copies.size()) {
        repacks_.push_back(count);
      }
    }
    const auto& [a, b] = variants_[0].gemm.operands;
    if (gpu_.compute_capability < 80 || a.dtype != b.dtype) return;
    const bool tf32 = target.tf32 || graph::heavy_node(subgraph)->attributes.contains("tf32");
    if (a.dtype != graph::DType::Float32) algorithms_.push_back(kMma);
    if (a.dtype == graph::DType::Float32 && tf32) algorithms_.push_back(kTf32);
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override {
    const Gemm& gemm = variants_[0].gemm;
    const bool async = gpu_.compute_capability >= 80;
    const bool cuda = gpu_.api == target::GpuApi::Cuda;
    return {{"algorithm", algorithms_, {"fma", "mma", "tf32"}},
            {"warps_down", {1, 2, 4, 8}},
            {"warps_across", {1, 2, 4, 8}},
            {"thread_rows", powers_of_two(1, 16)},
            {"thread_columns", powers_of_two(1, 16)},
            {"lanes_down", powers_of_two(1, kWarp)},
            {"depth", powers_of_two(4, 128)},
            {"stages", async ? graph::Dims{1, 2, 3, 4, 5} : graph::Dims{1, 2}},
            {"copy",
             async ? graph::Dims{0, 1, 2} : graph::Dims{0},
             {"registers", "async", "async_all"}},
            {"split", geometric_values(1, std::clamp<std::int64_t>(gemm.depth / 16, 1, 1024))},
            {"band", {1, 4, 8, 16}},
            {"resident_blocks", cuda ? graph::Dims{1, 2, 3, 4} : graph::Dims{1}},
            {"repack", repacks_, {"none", "second", "both"}},
            {"regroup", algorithms_.size() > 1 ? graph::Dims{0, 1} : graph::Dims{0}}};
  }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<std::pair<double, Tiling>> ranked;
    const std::vector<search::Knob> all = knobs();
    for (const std::int64_t algorithm : algorithms_) {
      const auto shapes = algorithm == kFma ? std::span<const TileShape>{kFmaShapes} : kMmaShapes;
      for (const std::int64_t repack : repacks_) {
        for (const TileShape& shape : shapes) {
          Tiling tiling{algorithm, shape[0], shape[1], shape[2], shape[3], shape[4], 0,
                        0,         0,        1,        8,        1,        repack,   1};
          if (auto best = best_pipeline(std::move(tiling), all)) ranked.push_back(std::move(*best));
        }
      }
    }
    std::ranges::stable_sort(ranked, {}, &std::pair<double, Tiling>::first);
    // Take the best few, and then the best of each algorithm and `repack` that is not among them.
    constexpr std::size_t kFavourites = 6;
    std::vector<Tiling> chosen;
    for (auto& [cycles, tiling] : ranked) {
      const auto alike = [&own = tiling](const Tiling& other) {
        return other[AlgorithmKnob] == own[AlgorithmKnob] && other[Repack] == own[Repack];
      };
      if (chosen.size() < kFavourites || std::ranges::none_of(chosen, alike)) {
        chosen.push_back(std::move(tiling));
      }
    }
    return chosen;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    if (tiling[AlgorithmKnob] != kFma) {
      tiling[LanesDown] = 8;
      tiling[ThreadRows] = std::max<std::int64_t>(tiling[ThreadRows], 2);
      tiling[ThreadColumns] = std::max<std::int64_t>(tiling[ThreadColumns], 4);
      tiling[StepDepth] =
          std::max<std::int64_t>(tiling[StepDepth], tiling[AlgorithmKnob] == kMma ? 16 : 8);
    }
    const GemmSchedule made = schedule(tiling);
    const auto& [a, b] = made.staging;
    if (!(a.async && a.transposed) && !(b.async && b.transposed)) {
      tiling[CopyKnob] = a.async || b.async ? 1 : 0;
    }
    tiling[StageCount] = tiling[CopyKnob] == 0 ? std::min<std::int64_t>(tiling[StageCount], 2)
                                               : std::max<std::int64_t>(tiling[StageCount], 2);
    const Gemm& gemm = variant(tiling).gemm;
    const GemmTensor& result = gemm.result;
    if (made.algorithm == GemmAlgorithm::Fma || made.split > 1 || made.sides[1].each < 8 ||
        result.dtype == graph::DType::Float32 ||
        result.vector_width(result.inner, result.slot, 8) < 8) {
      tiling[Regroup] = 0;
    }
    const bool one_wave = made.tiles(gemm, 0) * made.tiles(gemm, 1) <= gpu_.multiprocessors;
    if (one_wave || made.tiles(gemm, 0) == 1 || made.tiles(gemm, 1) == 1) tiling[BandKnob] = 1;
    return tiling;
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    return sensible(schedule(tiling), variant(tiling).gemm);
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const GemmSchedule made = schedule(tiling);
    const Gemm& gemm = variant(tiling).gemm;
    const GemmEstimate parts = estimate(gemm, made, gpu_);
    const double spare =
        static_cast<double>(gpu_.registers_per_multiprocessor) /
        static_cast<double>(made.threads() * made.resident_blocks * made.registers(gemm));
    return {std::log(parts.total + repack_cycles(tiling)),
            std::log(parts.math),
            std::log(parts.shared),
            std::log(parts.loads),
            std::log(parts.issue),
            std::log(parts.resident_warps),
            std::min(spare, 2.0),
            load_balance(made.blocks(gemm), static_cast<int>(gpu_.multiprocessors))};
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return estimate(variant(tiling).gemm, schedule(tiling), gpu_).total + repack_cycles(tiling);
  }

  /// TF32 keeps 10 bits of each operand, as float16 does.
  [[nodiscard]] TilingProperties properties(const Tiling& tiling) const override {
    return {.tolerance = tiling[AlgorithmKnob] == kTf32 ? 1.25e-3 : 0};
  }

  /// An A100's or H100's tensor cores run at 16 times its float32 rate, and at half that in TF32.
  [[nodiscard]] double least_work_share(std::span<const Tiling> /*starts*/) const override {
    return algorithms_.size() > 1 ? 1.0 / 16 : 1;
  }

  void emit(DeviceBuilder& code, const Arguments& arguments, const Tiling& tiling) const override {
    const RepackedSubgraph& chosen = variant(tiling);
    Arguments arrays = arguments;
    for (const auto& [original, copy] : chosen.copies) {
      const graph::TensorType& type = chosen.subgraph.type(copy);
      const bool constant = chosen.subgraph.values[original].role == graph::Role::Constant;
      arrays[copy] = code.scratch("repacked", type.dtype, type.span(), constant);
      graph::Subgraph chain;
      const graph::ValueId from = chain.input(chosen.subgraph.type(original));
      const graph::ValueId to = chain.add(graph::Opcode::Copy, {from}, {}, {type})[0];
      chain.output(to, type.strides);
      const FamilyPointer copier = make_chain(chain, target_);
      const Arguments ends{{from, arrays.at(original)}, {to, arrays.at(copy)}};
      const auto stage = [&] { copier->emit(code, ends, space_of(copier).default_tiling()); };
      constant ? code.preparing(stage) : stage();
    }
    emit_product(code, chosen.subgraph, arrays, chosen.gemm, schedule(tiling));
  }

 private:
  [[nodiscard]] const RepackedSubgraph& variant(const Tiling& tiling) const {
    return variants_.at(static_cast<std::size_t>(tiling[Repack]));
  }

  [[nodiscard]] GemmSchedule schedule(const Tiling& tiling) const {
    GemmSchedule made{
        GemmAlgorithm(tiling[AlgorithmKnob]),
        {ThreadLayout{tiling[WarpsDown], tiling[LanesDown], tiling[ThreadRows]},
         ThreadLayout{tiling[WarpsAcross], kWarp / tiling[LanesDown], tiling[ThreadColumns]}},
        tiling[StepDepth],
        tiling[StageCount],
        Copy(tiling[CopyKnob]),
        tiling[SplitKnob],
        tiling[BandKnob],
        tiling[ResidentBlocks],
        tiling[Regroup] != 0};
    made.derive(variant(tiling).gemm);
    return made;
  }

  /// Whether the schedule fits the device, every part of a split has work, and no tile larger than
  /// 32 lies mostly outside the matrices.
  [[nodiscard]] bool sensible(const GemmSchedule& made, const Gemm& gemm) const {
    const auto is_snug = [](std::int64_t tile, std::int64_t extent) {
      return tile <= 32 || tile < 2 * extent;
    };
    return is_snug(made.sides[0].tile(), gemm.sides[0]) &&
           is_snug(made.sides[1].tile(), gemm.sides[1]) && is_snug(made.depth, gemm.depth) &&
           (made.split - 1) * made.steps(gemm) * made.depth < gemm.depth && made.fits(gemm, gpu_);
  }

  [[nodiscard]] double repack_cycles(const Tiling& tiling) const {
    const RepackedSubgraph& chosen = variant(tiling);
    double cycles = 0;
    for (const auto& [original, copy] : chosen.copies) {
      if (chosen.subgraph.values[original].role == graph::Role::Constant) continue;
      const graph::TensorType& type = chosen.subgraph.type(copy);
      cycles += streaming_cycles(static_cast<double>(2 * type.span_bytes()), gpu_);
    }
    return cycles;
  }

  /// Chooses the best depth, stages and split for a tile shape. Returns the estimate and the
  /// tiling.
  [[nodiscard]] std::optional<std::pair<double, Tiling>> best_pipeline(
      Tiling tiling, const std::vector<search::Knob>& all) const {
    const Gemm& gemm = variant(tiling).gemm;
    const std::int64_t least_depth = tiling[AlgorithmKnob] == kMma ? 16 : 8;
    std::optional<std::pair<double, Tiling>> best;
    for (const std::int64_t depth : {least_depth, 2 * least_depth, 4 * least_depth}) {
      for (const auto& [copy, stages] : {std::pair{0, 2}, {1, 3}, {2, 3}, {1, 4}, {0, 1}}) {
        if (copy > all[CopyKnob].values.back()) continue;
        tiling[StepDepth] = depth;
        tiling[CopyKnob] = copy;
        tiling[StageCount] = stages;
        GemmSchedule made = schedule(tiling);
        const std::int64_t tiles = made.blocks(gemm);
        for (const std::int64_t split : all[SplitKnob].values) {
          if (split > 1 && split * tiles > 8 * gpu_.multiprocessors) break;
          made.split = split;
          if (!sensible(made, gemm)) continue;
          const double cycles = estimate(gemm, made, gpu_).total;
          if (best && cycles >= best->first) continue;
          best = {cycles, tiling};
          best->second[SplitKnob] = split;
        }
      }
    }
    if (!best) return best;
    best->first += repack_cycles(tiling);
    // The estimate assumes a second resident block, so make the compiler leave registers for it.
    Tiling paired = best->second;
    paired[ResidentBlocks] = std::min<std::int64_t>(2, all[ResidentBlocks].values.back());
    if (valid(paired)) best->second = std::move(paired);
    return best;
  }

  Target target_;
  target::Gpu gpu_;
  std::vector<RepackedSubgraph> variants_;  ///< Indexed by the knob `repack`.
  std::vector<std::int64_t> repacks_;
  std::vector<std::int64_t> algorithms_{kFma};
};

}  // namespace

FamilyPointer make_contraction(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_shared<ContractionFamily>(subgraph, target);
}

}  // namespace aoe::compiler::gpu
