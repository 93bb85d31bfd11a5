// Nearest and linear upsampling in one to three dimensions.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/analysis/resampling.h"

namespace aoe::aten {
namespace {

using graph::ResampleMode;

/// The argument that may give the scale factor of an axis.
Name scale_name(std::size_t axis, std::size_t count) {
  constexpr auto kNames = std::to_array<Name>({"scales_d", "scales_h", "scales_w"});
  return count == 1 ? "scales" : kNames.at(kNames.size() - count + axis);
}

/// How far the input moves from one output to the next, or 0 if that follows from the sizes.
float upsampling_step(const CallBuilder& b, ResampleMode mode, Name scale, std::int64_t inputs,
                      std::int64_t outputs) {
  if (mode == ResampleMode::LinearCorners || !b.has(scale) || !(b.number(scale) > 0)) return 0;
  const auto step = static_cast<float>(1 / b.number(scale));
  if (step == static_cast<float>(inputs) / static_cast<float>(outputs)) return 0;
  // Some of PyTorch's kernels ignore the factor at these sizes, and others do not.
  require(step > 0 && outputs != inputs && (outputs != 2 * inputs || b.has("align_corners")),
          "its scale factor is not the ratio of its sizes");
  return step;
}

void upsample(CallBuilder& b, ResampleMode mode, std::size_t count, bool backward) {
  const Name operand = backward ? "grad_output" : "self";
  const TensorType given = b.tensor(operand);
  const Dims input = backward ? b.integers("input_size") : given.shape;
  const Dims size = b.integers("output_size");
  require(input.size() == count + 2 && size.size() == count && std::ranges::min(size) > 0 &&
          std::ranges::min(input) > 0);
  Dims output = size;
  output.insert(output.begin(), {input[0], input[1]});
  require(!backward || given.shape == output);
  if (b.has("align_corners") && b.flag("align_corners")) mode = ResampleMode::LinearCorners;
  std::vector<float> steps(count);
  for (std::size_t i = 0; i < count; ++i)
    steps[i] = upsampling_step(b, mode, scale_name(i, count), input[2 + i], size[i]);

  const bool always_contiguous = backward && count == 3 && !b.has("align_corners");
  const TensorType result =
      laid_out(backward ? input : output, suggests_channels_last(given) && !always_contiguous);
  Graph& g = b.part();
  b.result(0, result,
           g.add(backward ? Opcode::ResampleGrad : Opcode::Resample, {b.read(operand, given)},
                 graph::resampling_attributes(mode, steps), {result})[0]);
}

}  // namespace

void add_upsampling_rules(Rules& rules, std::string_view prefix) {
  const auto add = [&](Name name, ResampleMode mode, std::size_t count) {
    for (const bool backward : {false, true}) {
      rules[fmt::format("{}.{}{}d{}.default", prefix, name, count, backward ? "_backward" : "")] =
          [=](CallBuilder& b) { upsample(b, mode, count, backward); };
    }
  };
  std::size_t count = 0;
  for (const Name linear : {"upsample_linear", "upsample_bilinear", "upsample_trilinear"}) {
    add(linear, ResampleMode::Linear, ++count);
    add("upsample_nearest", ResampleMode::Nearest, count);
    add("_upsample_nearest_exact", ResampleMode::NearestExact, count);
  }
}

}  // namespace aoe::aten
