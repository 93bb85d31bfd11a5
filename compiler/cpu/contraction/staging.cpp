#include "compiler/cpu/contraction/staging.h"

#include <algorithm>
#include <optional>

#include "compiler/cpu/constants.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/copy_stages.h"
#include "compiler/cpu/micro_kernel/costs.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

/// A channels-last image of 16-bit floats as one of float32 with half the channels, if it can be.
std::optional<graph::TensorType> as_channel_pairs(graph::TensorType type) {
  if (type.dtype == graph::DType::Float32 || type.strides[1] != 1 || type.shape[1] % 2 != 0)
    return std::nullopt;
  type.dtype = graph::DType::Float32;
  type.shape[1] /= 2;
  type.strides[1] = type.shape[1] > 1 ? 2 : 0;
  for (std::int64_t& stride : type.strides) {
    if (stride % 2 != 0) return std::nullopt;
    stride /= 2;
  }
  return type;
}

std::int64_t floats_of(const graph::TensorType& type) {
  return ir::ceil_div(type.elements() * graph::element_bytes(type.dtype), sizeof(float));
}

/// Adds a stage that makes a padded channels-last copy of an image with open sizes, and returns it.
ir::Expr copy_open_image(ir::Builder& code, const graph::Subgraph& subgraph, const Operand& copy,
                         const ir::Expr& given) {
  using ir::Expr;
  constexpr std::int64_t kTaskFloats = 8192;
  const std::int64_t channels = copy.type.shape[1];
  const std::int64_t task_pixels = ir::ceil_div(kTaskFloats, channels);
  const std::vector extents{copy.extents[0], copy.extents[2], copy.extents[3]};
  const Expr pixels = code.derived("padded_pixels", size_of(extents));
  const auto extent = [&](std::size_t axis) { return axis_extent(subgraph, copy.id, axis); };
  const auto stride = [&](std::size_t axis) { return axis_stride(subgraph, copy.id, axis); };
  Expr scratch = code.shared("staged_a", pixels * channels);
  code.stage("stage_a", block_count(pixels, task_pixels), [&](const Expr& task) {
    const ir::Range own = code.block("pixel", task, task_pixels, pixels);
    each_line(code, extents, own, [&](const Line& line) {
      const Expr row = code.let("row", line.position[1] - copy.origin[2]);
      const Expr column = code.let("column", line.position[2] - copy.origin[3]);
      // The line's pixels from `first` up to `end` lie in the image.
      const Expr first = code.let("first", ir::min(ir::max(0 - column, 0), line.count));
      const Expr end = code.let(
          "end", ir::select(ir::inside(row, extent(2)),
                            ir::max(ir::min(extent(3) - column, line.count), first), first));
      const Expr target = code.let("target", scratch + (own.begin + line.before) * channels);
      emit_fill(code, target, first * channels);
      emit_copy(
          code, target + first * channels,
          given + line.position[0] * stride(0) + row * stride(2) + (column + first) * stride(3),
          {{code.let("inside", end - first), stride(3), channels}, {channels, stride(1), 1}});
      emit_fill(code, target + end * channels, (line.count - end) * channels);
    });
  });
  return scratch;
}

}  // namespace

ir::Expr Staging::operand(ir::Builder& code, TensorSlot slot, const ir::Expr& given) const {
  const Operand& tensor = lowering.tensors.at(slot);
  if (!tensor.copied) return given;
  if (!subgraph.open.empty()) return copy_open_image(code, subgraph, tensor, given);
  const std::string name = slot == SlotA ? "staged_a" : "staged_b";
  const ir::Expr scratch = constant(slot) ? code.prepared(name, floats_of(tensor.type))
                                          : code.shared(name, floats_of(tensor.type));
  ir::Expr copy =
      tensor.narrow() ? ir::cast(ir::type_of(tensor.type.dtype).pointer(), scratch) : scratch;
  Tensor to{copy, tensor.type};
  Tensor from{given, subgraph.type(tensor.id)};
  // Copying pairs of channels as they are spares widening and rounding each element.
  const auto to_pairs = as_channel_pairs(to.type);
  if (const auto from_pairs = to_pairs ? as_channel_pairs(from.type) : std::nullopt) {
    to = {scratch, to_pairs.value()};
    from = {ir::cast(ir::kFloat32.pointer(), given), *from_pairs};
  }
  relayout_stage(code, slot == SlotA ? "stage_a" : "stage_b", to, from, tensor.origin,
                 constant(slot));
  return copy;
}

ir::Expr Staging::result(ir::Builder& code) const {
  const Operand& tensor = lowering.tensors[SlotC];
  return tensor.copied ? code.shared("staged_c", split * tensor.type.elements())
                       : code.argument(tensor.id);
}

void Staging::finish(ir::Builder& code, const ir::Expr& written) const {
  const Operand& tensor = lowering.tensors[SlotC];
  if (!tensor.copied) return;
  combine_stages(code, {code.argument(tensor.id), subgraph.type(tensor.id)}, {written, tensor.type},
                 split);
}

void Staging::add_cost(Estimate& total, const target::Chip& chip) const {
  for (const TensorSlot slot : {SlotA, SlotB, SlotC}) {
    const Operand& tensor = lowering.tensors.at(slot);
    if (!tensor.copied) continue;
    const std::int64_t floats = floats_of(tensor.type) * (slot == SlotC ? split : tensor.growth);
    total.scratch_floats += floats;
    if (constant(slot)) continue;
    const auto contiguous = [](const graph::TensorType& type) {
      return std::ranges::find(type.strides, 1) - type.strides.begin();
    };
    const bool transposed = contiguous(tensor.type) != contiguous(subgraph.type(tensor.id));
    const auto along = static_cast<std::size_t>(contiguous(tensor.type));
    const bool in_runs = transposed && along < tensor.type.rank();
    // Transposing 16-bit floats widens and rounds each of them too.
    const double elements = to_double(floats) * (tensor.narrow() && transposed ? 4 : 1);
    total.move +=
        elements * move_cycles(chip, transposed, in_runs ? tensor.type.shape[along] : chip.lanes());
    total.memory += 2 * to_double(floats) * kFloatBytes / costs_of(chip).first_read;
    ++total.stages;
  }
}

double move_cycles(const target::Chip& chip, bool transposed, std::int64_t run) {
  const double vector = transposed ? costs_of(chip).transpose : costs_of(chip).copy;
  return vector * to_double(ir::ceil_div(run, chip.lanes())) / to_double(run);
}

}  // namespace aoe::compiler::cpu::contraction
