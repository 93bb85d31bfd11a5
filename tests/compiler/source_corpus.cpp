// Writes the keys, spaces and generated source of a fixed set of subgraphs, for every target:
//
//     build/bin/source_corpus before     # at one commit
//     build/bin/source_corpus after      # at another
//     diff -r before after
#include <fmt/format.h>
#include <fmt/os.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <map>

#include "compiler/generator.h"
#include "compiler/peak.h"
#include "graph/analysis/bucket.h"
#include "graph/analysis/fusion.h"
#include "graph/key.h"
#include "search/moves.h"
#include "target/gpu_names.h"
#include "tests/compiler/samples.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::DType;

std::map<std::string, compiler::Target> corpus_targets() {
  target::Chip pairs = target::generic_chip(target::Isa::Avx512);
  pairs.features.add({target::Feature::FastBFloat16Dot});
  target::Chip amx = target::generic_chip(target::Isa::Avx512);
  amx.features.add({target::Feature::AmxBFloat16, target::Feature::AmxInt8});
  const target::Chip a100 = target::known_gpu("nvidia-a100-sm80").value();
  target::Chip opencl = a100;
  opencl.gpu = {.api = target::GpuApi::OpenCl,
                .multiprocessors = 16,
                .shared_bytes_per_block = 32 << 10,
                .shared_bytes_per_multiprocessor = 64 << 10};
  return {{"avx2", {target::generic_chip(target::Isa::Avx2), 2}},
          {"avx512", {target::generic_chip(target::Isa::Avx512), 16}},
          {"avx512-bf16", {pairs, 2}},
          {"avx512-amx", {amx, 2}},
          {"neon", {target::generic_chip(target::Isa::Neon), 4}},
          {"sm80", {a100}},
          {"sm90-tf32", {.chip = target::known_gpu("nvidia-h100-sm90").value(), .tf32 = true}},
          {"opencl", {opencl}}};
}

LayoutOf dense(DType dtype, bool channels_last) {
  return [=](const Dims& shape) {
    return channels_last && shape.size() == 4 ? graph::channels_last(shape, dtype)
                                              : graph::contiguous(shape, dtype);
  };
}

/// Layers of real models, which are large enough for blocking, packing and Winograd.
void add_model_layers(std::vector<graph::Subgraph>& corpus, const LayoutOf& layout_of) {
  const std::vector<Conv> convolutions{{{2, 64, 28, 28}, {64, 64, 3, 3}, {1, 1}, {1, 1}},
                                       {{2, 3, 224, 224}, {64, 3, 7, 7}, {2, 2}, {3, 3}},
                                       {{2, 256, 14, 14}, {1024, 256, 1, 1}},
                                       {{2, 96, 56, 56}, {96, 1, 3, 3}, {2, 2}, {1, 1}}};
  for (const Conv& conv : convolutions) {
    corpus.push_back(conv_of(conv, Opcode::Conv, layout_of, 2, graph::Role::Constant));
    corpus.push_back(conv_of(conv, Opcode::ConvInputGrad, layout_of));
    corpus.push_back(conv_of(conv, Opcode::ConvWeightGrad, layout_of));
  }
  corpus.push_back(matmul_of(layout_of({128, 384}), layout_of({384, 1536}), 3, layout_of));
  corpus.push_back(matmul_of(layout_of({1, 768}), layout_of({768, 3072}), 1, layout_of));
  corpus.push_back(norm_of(layout_of({8, 64, 112, 112}), {0, 2, 3}));
  for (const bool flag : {false, true}) {
    corpus.push_back(attention_of({2, 12, 128, 32}, 128, flag, flag, !flag, layout_of));
  }
}

std::vector<graph::Subgraph> corpus_subgraphs() {
  std::vector<graph::Subgraph> corpus;
  add_model_layers(corpus, dense(DType::Float32, false));
  add_model_layers(corpus, dense(DType::Float32, true));
  add_model_layers(corpus, dense(DType::BFloat16, true));
  for (int seed = 0; seed < 24; ++seed) {
    Draw draw{seed};
    corpus.push_back(sample_matmul(draw, draw_float(draw)));
    corpus.push_back(sample_conv(draw, draw_float(draw), kConvOps[seed % kConvOps.size()]));
    corpus.push_back(sample_window(draw, seed));
    corpus.push_back(sample_chain(draw, seed));
    corpus.push_back(sample_indexing(draw, seed));
    if (seed < 6) corpus.push_back(sample_separable(draw, seed % 3 != 0, seed % 3 != 1));
  }
  std::erase_if(corpus, [](const auto& one) { return graph::why_not_subgraph(one).has_value(); });
  for (std::size_t i = 0, exact = corpus.size(); i < exact; i += 2) {
    if (const auto bucket = graph::bucket_of(corpus[i])) corpus.push_back(bucket->subgraph);
  }
  return corpus;
}

/// The default, the last first guess, and two drawn tilings.
void write_kernels(fmt::ostream& file, const graph::Subgraph& subgraph,
                   const compiler::Target& target) {
  file.print("// key: {}\n", graph::make_key(subgraph, target.threads).text());
  if (compiler::unsupported(subgraph, target)) return file.print("// unsupported\n");
  const compiler::KernelGenerator generator{subgraph, target};
  const search::Space& space = generator.space();
  for (const search::Knob& knob : space.knobs) {
    file.print("// knob: {} {} {}\n", knob.name, knob.values, knob.labels);
  }
  file.print("// starts: {}\n// work share: {}\n", space.starts, generator.least_work_share());
  std::vector tilings{space.starts.front(), space.starts.back()};
  search::Random random(1);
  for (int tries = 0; tries < 200 && tilings.size() < 4; ++tries) {
    if (auto tiling = search::draw(space, random)) tilings.push_back(std::move(*tiling));
  }
  for (const search::Tiling& tiling : tilings) {
    const compiler::Source source = generator.generate(tiling);
    const compiler::TilingProperties& properties = source.properties;
    file.print("\n// features: {}\n// winograd: {}, pairs: {}, tolerance: {}\n{}",
               space.features(tiling), properties.accuracy == compiler::AccuracyClass::Winograd,
               !properties.extensions.empty(), properties.tolerance, source.text());
  }
}

void write_corpus(const std::filesystem::path& folder) {
  const std::vector<graph::Subgraph> corpus = corpus_subgraphs();
  for (const auto& [name, target] : corpus_targets()) {
    std::filesystem::create_directories(folder / name);
    for (std::size_t i = 0; i < corpus.size(); ++i) {
      auto file = fmt::output_file((folder / name / fmt::format("{:03}.c", i)).string());
      write_kernels(file, corpus[i], target);
    }
    fmt::output_file((folder / name / "peak.c").string())
        .print("{}", compiler::peak_kernel(target).text());
  }
}

}  // namespace
}  // namespace aoe::test

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: source_corpus FOLDER");
  aoe::test::write_corpus(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
