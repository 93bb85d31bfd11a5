#include "compiler/gpu/builder.h"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "compiler/gpu/values.h"

namespace aoe::compiler::gpu {
namespace {

using graph::DType;

Expr word(const std::string& text) { return ir::variable(text, ir::kVoid); }

Expr qualifier(const Array& array) {
  if (array.memory == Memory::Global) return word("GLOBAL");
  return word(array.memory == Memory::Block ? "SHARED" : "PRIVATE");
}

/// The array's first element, unconverted. A 16-bit float is read as its bits.
Expr stored(const Array& array) {
  return ir::call(ir::Op::Element, array.dtype == DType::Float32 ? ir::kFloat32 : ir::kIndex,
                  {array.pointer, 0});
}

std::int64_t aligned_bytes(DType dtype, std::int64_t count) {
  return ir::round_up(count * graph::element_bytes(dtype), kVectorBytes);
}

}  // namespace

Expr named(const std::string& name, ir::Type type, std::vector<Expr> operands) {
  return Expr{Expr::Node{ir::Op::Named, type, std::move(operands), 0, 0, name}};
}

DeviceBuilder::DeviceBuilder(const graph::Subgraph& subgraph, const target::Gpu& gpu)
    : Builder(graph::Subgraph{}, 1), gpu_(gpu) {
  runtime::Launch& launch = kernel_.launch;
  launch.api = gpu.api;
  launch.compute_capability = gpu.compute_capability;
  kernel_.in_place = graph::heavy_node(subgraph) == nullptr;
  for (const graph::Value& value : subgraph.values) note_index(value.type.elements());

  const std::vector<graph::ValueId> ids = graph::buffer_values(subgraph);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const graph::TensorType& type = subgraph.type(ids[i]);
    const bool written = i + subgraph.outputs.size() >= ids.size();
    const std::int64_t bytes = graph::element_bytes(type.dtype);
    kernel_.buffers.push_back(
        fresh_array((written ? "out" : "in") + std::to_string(i), type.dtype, Memory::Global));
    arguments_.emplace(ids[i], kernel_.buffers.back());
    launch.buffers.push_back({type.span() * bytes, bytes, written});
    note_index(type.span());
    if (written && subgraph.outputs.size() > 1 && type.span() > type.elements())
      interleaved_.insert(i);
  }
  for (const graph::ValueId id : graph::scalar_values(subgraph)) {
    arguments_[id] = {ir::variable("scalar" + std::to_string(launch.scalars++), ir::kFloat32),
                      DType::Float32, Memory::Scalar};
  }
}

GpuProgram DeviceBuilder::finish_program() && {
  std::vector<ir::Stage> built = std::move(*this).finish().stages;
  // NOLINTBEGIN(bugprone-use-after-move): only the base was moved from.
  for (std::size_t i = 0; i < built.size(); ++i) {
    kernel_.stages[i].launch.name = "aoe_" + built[i].name;
    kernel_.stages[i].body = std::move(built[i].body);
  }
  std::ranges::stable_partition(kernel_.stages,
                                [](const GpuStage& each) { return each.launch.preparing; });
  for (const GpuStage& each : kernel_.stages) kernel_.launch.stages.push_back(each.launch);
  return std::move(kernel_);
  // NOLINTEND(bugprone-use-after-move)
}

void DeviceBuilder::note_index(std::int64_t index) {
  // Stay well below 2^31, because the last tiles may overhang a tensor.
  constexpr std::int64_t kNarrow = std::int64_t{1} << 30;
  kernel_.wide = kernel_.wide || index >= kNarrow;
}

void DeviceBuilder::launch(const std::string& name, const Grid& grid,
                           const std::function<void(const Expr&, const Expr&)>& body) {
  if (grid.blocks > std::numeric_limits<int>::max()) {
    throw std::invalid_argument("it needs more blocks than a GPU's grid has");
  }
  note_index(grid.blocks * grid.threads);
  block_bytes_ = 0;
  kernel_.stages.push_back({{"", grid.blocks, grid.threads, 0, preparing_}, grid.resident_blocks});
  stage(name, 1, [&](const Expr&) {
    body(grid.blocks == 1 ? Expr{0} : ir::variable("block", ir::kIndex),
         ir::variable("thread", ir::kIndex));
  });
}

void DeviceBuilder::preparing(const Body& body) {
  preparing_ = true;
  body();
  preparing_ = false;
}

Array DeviceBuilder::fresh_array(const std::string& name, DType dtype, Memory memory) {
  return {fresh(name, ir::type_of(dtype).pointer()), dtype, memory};
}

Array DeviceBuilder::scratch(const std::string& name, DType dtype, std::int64_t count,
                             bool prepared) {
  note_index(count);
  std::int64_t& used = prepared ? kernel_.launch.prepared_bytes : kernel_.launch.shared_bytes;
  Array array = fresh_array(name, dtype, Memory::Global);
  (prepared ? kernel_.prepared : kernel_.shared).push_back({array, used});
  // Align arrays to cache lines, so that a warp's loads touch as few lines as possible.
  used += ir::round_up(aligned_bytes(dtype, count), 128);
  return array;
}

Array DeviceBuilder::block_array(const std::string& name, DType dtype, std::int64_t count) {
  GpuStage& current = kernel_.stages.back();
  Array array = fresh_array(name, dtype, Memory::Block);
  current.block_arrays.push_back({array, block_bytes_});
  block_bytes_ += aligned_bytes(dtype, count);
  current.launch.block_bytes = std::max(current.launch.block_bytes, block_bytes_);
  return array;
}

void DeviceBuilder::with_temporary_arrays(const Body& body) {
  const std::int64_t before = block_bytes_;
  body();
  block_bytes_ = before;
}

Array DeviceBuilder::registers(const std::string& name, DType dtype, std::int64_t count) {
  Array array = fresh_array(name, dtype, Memory::Registers);
  statements().push_back({ir::Statement::Kind::Variable,
                          {array.pointer, count},
                          {},
                          {},
                          std::string{graph::dtype_name(dtype)}});
  return array;
}

void DeviceBuilder::unrolled(const std::string& name, std::int64_t count, const IndexedBody& body) {
  loop(name, count, body);
  if (count > 1) statements().back().name = "unrolled";
}

void DeviceBuilder::run(const std::string& name, std::vector<Expr> operands) {
  statements().push_back(
      {ir::Statement::Kind::Call, {named(name, ir::kVoid, std::move(operands))}});
}

void DeviceBuilder::report_fault() { fault(); }

Expr DeviceBuilder::read(const Array& from) {
  if (from.memory == Memory::Scalar) return from.pointer;
  if (from.dtype == DType::Float32) return stored(from);
  if (!graph::is_float(from.dtype)) return ir::cast(ir::kInt64, stored(from));
  return named("from_" + std::string{graph::dtype_name(from.dtype)}, ir::kFloat32, {stored(from)});
}

void DeviceBuilder::write(const Array& to, const Expr& value) {
  if (to.dtype == DType::Float16 || to.dtype == DType::BFloat16) {
    assign(stored(to),
           named("to_" + std::string{graph::dtype_name(to.dtype)}, ir::kIndex, {as_float(value)}));
  } else {
    assign(stored(to), converted(value, to.dtype));
  }
}

std::optional<std::size_t> DeviceBuilder::buffer_of(const Array& array) const {
  Expr base = array.pointer;
  while (base->op != ir::Op::Variable) base = Expr{base->operands[0]};
  for (std::size_t i = 0; i < kernel_.buffers.size(); ++i) {
    if (kernel_.buffers[i].pointer.same(base)) return i;
  }
  return std::nullopt;
}

void DeviceBuilder::require_alignment(const Array& array, std::int64_t bytes) {
  if (const auto buffer = buffer_of(array)) {
    std::int64_t& alignment = kernel_.launch.buffers[*buffer].alignment;
    alignment = std::max(alignment, bytes);
  }
}

void DeviceBuilder::move(const Array& to, const Array& from, std::int64_t count,
                         const Expr& valid) {
  const auto buffer = buffer_of(to);
  if (count == 1 || (buffer && interleaved_.contains(*buffer))) {
    unrolled("v", count, [&](const Expr& v) {
      assign(stored(to + v), ir::select(valid, stored(from + v), 0));
    });
    return;
  }
  const std::int64_t size = graph::element_bytes(to.dtype);
  const std::int64_t bytes = std::min(count * size, kVectorBytes);
  require_alignment(to, bytes);
  require_alignment(from, bytes);
  for (std::int64_t i = 0; i < count; i += bytes / size) {
    std::vector<Expr> operands{word("bytes" + std::to_string(bytes)), qualifier(to), to.pointer + i,
                               qualifier(from), from.pointer + i};
    if (!valid.is(1)) operands.push_back(valid);
    run(valid.is(1) ? "MOVE" : "MOVE_OR_ZERO", std::move(operands));
  }
}

void DeviceBuilder::move_async(const Array& to, const Array& from, const Expr& offset,
                               std::int64_t count, const Expr& valid) {
  const std::int64_t bytes = count * graph::element_bytes(to.dtype);
  require_alignment(from, bytes);
  run("copy_async" + std::to_string(bytes),
      {to.pointer, from.pointer + ir::select(valid, offset, 0), ir::select(valid, bytes, 0)});
}

}  // namespace aoe::compiler::gpu
