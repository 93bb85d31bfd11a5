// Real GPUs, and subgraphs at the sizes of real models.
#pragma once

#include <vector>

#include "compiler/generator.h"
#include "target/gpu_names.h"
#include "tests/compiler/samples.h"

namespace aoe::test {

inline compiler::Target known_target(bool h100) {
  return {
      target::known_gpu(h100 ? "nvidia-h100-sm90" : "nvidia-a100-sm80").value_or(target::Chip{})};
}

inline LayoutOf dense(graph::DType dtype, bool channels_last = false) {
  return [=](const graph::Dims& shape) {
    return channels_last ? graph::channels_last(shape, dtype) : graph::contiguous(shape, dtype);
  };
}

inline graph::Subgraph dense_matmul(const graph::Dims& mnk, graph::DType dtype,
                                    std::int64_t epilogue = 0) {
  return matmul_of(dense(dtype)({mnk[0], mnk[2]}), dense(dtype)({mnk[2], mnk[1]}), epilogue,
                   dense(dtype));
}

inline std::vector<graph::Subgraph> model_subgraphs() {
  const Conv plain{{32, 128, 28, 28}, {128, 128, 3, 3}, {1, 1}, {1, 1}};
  const Conv halving{{32, 128, 56, 56}, {256, 128, 3, 3}, {2, 2}, {1, 1}};
  const Conv depthwise{{32, 96, 56, 56}, {96, 1, 3, 3}, {2, 2}, {1, 1}};
  Draw draw{0};
  return {dense_matmul({4096, 4096, 4096}, graph::DType::Float32),
          dense_matmul({4096, 4096, 4096}, graph::DType::BFloat16, 1),
          dense_matmul({4, 768, 2048}, graph::DType::Float32, 3),
          dense_matmul({1000, 3072, 768}, graph::DType::Float16, 2),
          conv_of(plain, Opcode::Conv, planar, 2, graph::Role::Constant),
          conv_of(halving, Opcode::ConvInputGrad, dense(graph::DType::BFloat16, true)),
          conv_of(plain, Opcode::ConvWeightGrad, planar),
          conv_of(plain, Opcode::Conv, dense(graph::DType::Float16, true), 1),
          conv_of(depthwise, Opcode::Conv, interleaved, 2),
          conv_of(depthwise, Opcode::ConvWeightGrad, planar),
          pool_of(depthwise, Opcode::MaxPool, planar, false, true),
          norm_of(dense(graph::DType::BFloat16)({8192, 4096}), {1}),
          norm_of(interleaved({32, 64, 56, 56}), {0, 2, 3}),
          attention_of({8, 12, 512, 64}, 512, false, true, false, dense(graph::DType::Float16)),
          sample_chain(draw, 2),
          sample_chain(draw, 3),
          sample_indexing(draw, 2),
          sample_indexing(draw, 4)};
}

}  // namespace aoe::test
