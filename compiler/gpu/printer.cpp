#include "compiler/gpu/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <limits>
#include <set>

#include "compiler/gpu/prelude.h"

namespace aoe::compiler::gpu {
namespace {

using ir::Op;

std::string_view element_type(graph::DType dtype) {
  using graph::DType;
  if (dtype == DType::Float32) return "float";
  if (dtype == DType::Int64) return "i64";
  if (dtype == DType::Int32) return "int";
  if (dtype == DType::Int8) return "signed char";
  return graph::is_float(dtype) ? "unsigned short" : "unsigned char";
}

/// How a variable's type is spelled. Pointers are declared with the arrays that they point to.
std::string_view number_type(ir::Type type) {
  if (type == ir::kFloat32) return "float";
  if (type == ir::kInt64) return "i64";
  if (type == ir::kIndex) return "idx";
  ir::type_error("the GPU printer must have a spelling for the type", type);
}

std::string literal(const Expr& number) {
  if (number->op == Op::Integer) {
    if (number->integer == std::numeric_limits<std::int64_t>::min()) return "(i64)((u64)1 << 63)";
    return fmt::format("{}{}", number.type() == ir::kInt64 ? "(i64)" : "", number->integer);
  }
  const auto value = static_cast<float>(number->real);
  if (std::isfinite(value)) {
    const std::string digits = fmt::format("{}", value);
    return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
  }
  return fmt::format("float_of_bits({:#x}u)", std::bit_cast<std::uint32_t>(value));
}

/// Prints the statements of one stage, which are the same in both languages.
class StagePrinter {
 public:
  explicit StagePrinter(const GpuStage& stage) { block(stage.body, "  "); }

  std::string lines;
  std::set<std::string> variables;

 private:
  static constexpr int kTightest = 9;

  /// The symbol and its precedence.
  static std::pair<std::string_view, int> binding(const Expr& expr) {
    static const std::map<Op, std::pair<std::string_view, int>> table{
        {Op::Cast, {"", 8}},        {Op::Mul, {"*", 7}},    {Op::Div, {"/", 7}},
        {Op::Add, {"+", 6}},        {Op::Sub, {"-", 6}},    {Op::Less, {"<", 5}},
        {Op::LessEqual, {"<=", 5}}, {Op::Equal, {"==", 4}}, {Op::And, {"&&", 3}},
        {Op::Or, {"||", 2}},        {Op::Select, {"", 1}}};
    const auto found = table.find(expr->op);
    const bool macro = expr->op == Op::Div && expr.type() == ir::kIndex;
    return found == table.end() || macro ? std::pair{std::string_view{}, kTightest} : found->second;
  }

  std::string text(const Expr& expr, int least = 0) {
    const auto [symbol, precedence] = binding(expr);
    if (precedence < least) return "(" + text(expr) + ")";
    const std::vector<Expr>& in = expr->operands;
    if (!symbol.empty()) {
      const std::string left = text(in[0], precedence);
      if (expr->op == Op::Add && in[1].constant() < 0 && in[1].constant()) {
        return fmt::format("{} - {}", left, -in[1]->integer);
      }
      return fmt::format("{} {} {}", left, symbol, text(in[1], precedence + 1));
    }
    switch (expr->op) {
      case Op::Integer:
      case Op::Real:
        return literal(expr);
      case Op::Variable:
        return *variables.insert(expr->name).first;
      case Op::Select:
        return fmt::format("{} ? {} : {}", text(in[0], 2), text(in[1], 2), text(in[2], 1));
      case Op::Cast:
        return fmt::format("({}){}", number_type(expr.type()), text(in[0], precedence));
      case Op::Element:
        return element(in[0], in[1]);
      default:
        return function(expr);
    }
  }

  /// Prints `a[i + j]` instead of `(a + i + j)[0]`.
  std::string element(const Expr& pointer, const Expr& index) {
    if (pointer->op == Op::Add) return element(pointer->operands[0], pointer->operands[1] + index);
    return fmt::format("{}[{}]", text(pointer), text(index));
  }

  std::string function(const Expr& expr) {
    static const std::map<Op, std::string> names{
        {Op::Div, "DIV"}, {Op::Mod, "MOD"}, {Op::MinIndex, "least"}, {Op::MaxIndex, "most"}};
    std::vector<std::string> arguments;
    for (const Expr& operand : expr->operands) arguments.push_back(text(operand));
    return fmt::format("{}({})", expr->op == Op::Named ? expr->name : names.at(expr->op),
                       fmt::join(arguments, ", "));
  }

  void block(const std::vector<ir::Statement>& statements, const std::string& indent) {
    using Kind = ir::Statement::Kind;
    for (const ir::Statement& statement : statements) {
      const std::vector<Expr>& in = statement.operands;
      lines += indent;
      if (statement.kind == Kind::Loop) {
        lines +=
            fmt::format("{4}for (idx {0} = {1}; {0} < {2}; {0} += {3})", text(in[0]), text(in[1]),
                        text(in[2], 6), text(in[3]), statement.name.empty() ? "" : "UNROLL ");
      } else if (statement.kind == Kind::If) {
        lines += fmt::format("if ({})", text(in[0]));
      } else {
        lines += simple(statement) + ";\n";
        continue;
      }
      lines += " {\n";
      block(statement.body, indent + "  ");
      if (!statement.otherwise.empty()) {
        lines += indent + "} else {\n";
        block(statement.otherwise, indent + "  ");
      }
      lines += indent + "}\n";
    }
  }

  std::string simple(const ir::Statement& statement) {
    using Kind = ir::Statement::Kind;
    const std::vector<Expr>& in = statement.operands;
    if (statement.kind == Kind::Call) return text(in[0]);
    if (const auto dtype = graph::parse_dtype(statement.name)) {
      return fmt::format("{} {}[{}] ALIGNED", element_type(*dtype), text(in[0]), text(in[1]));
    }
    std::string assignment = fmt::format("{} = {}", text(in[0]), text(in[1]));
    if (statement.kind == Kind::Assign) return assignment;
    return fmt::format("{}{} {}", statement.kind == Kind::Constant ? "const " : "",
                       number_type(in[0].type()), assignment);
  }
};

/// A pointer among a kernel's parameters.
struct Parameter {
  std::string type;
  std::string name;
};

std::vector<Parameter> pointer_parameters(const GpuProgram& program) {
  std::vector<Parameter> pointers;
  for (std::size_t i = 0; i < program.buffers.size(); ++i) {
    const Array& buffer = program.buffers[i];
    pointers.push_back({fmt::format("{}{}", program.launch.buffers[i].written ? "" : "const ",
                                    element_type(buffer.dtype)),
                        buffer.pointer->name});
  }
  pointers.insert(pointers.end(), {{"char", "prepared"}, {"char", "scratch"}, {"i64", "fault"}});
  return pointers;
}

std::string parameter_list(std::vector<std::string> pointers, const GpuProgram& program) {
  for (std::int64_t i = 0; i < program.launch.scalars; ++i) {
    pointers.push_back(fmt::format("float scalar{}", i));
  }
  return fmt::format("(\n    {}) {{\n", fmt::join(pointers, ",\n    "));
}

/// A stage's signature, and the lines that define its `block`, `thread` and `block_memory`.
std::string cuda_opening(const GpuProgram& program, const GpuStage& stage) {
  std::vector<std::string> pointers;
  for (const auto& [type, name] : pointer_parameters(program)) {
    pointers.push_back(fmt::format("{}* {}{}", type, program.in_place ? "" : "RESTRICT ", name));
  }
  std::string text = fmt::format("extern \"C\" __global__ void __launch_bounds__({}, {}) {}{}",
                                 stage.launch.threads, stage.resident_blocks, stage.launch.name,
                                 parameter_list(std::move(pointers), program));
  if (stage.launch.block_bytes > 0) text += "  extern __shared__ bytes16 block_memory[];\n";
  return text + "  const idx block = blockIdx.x, thread = threadIdx.x;\n";
}

std::string opencl_opening(const GpuProgram& program, const GpuStage& stage,
                           const std::set<std::string>& used) {
  std::vector<std::string> pointers;
  std::string places;
  for (const auto& [type, name] : pointer_parameters(program)) {
    pointers.push_back(fmt::format("__global char* {0}_base, long {0}_offset", name));
    if (!used.contains(name)) continue;
    places += fmt::format("  __global {0}* const {1} = (__global {0}*)({1}_base + {1}_offset);\n",
                          type, name);
  }
  std::string text = fmt::format(
      "__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}{}", stage.launch.threads,
      stage.launch.name, parameter_list(std::move(pointers), program));
  if (stage.launch.block_bytes > 0) {
    text += fmt::format("  __local bytes16 block_memory[{}];\n", stage.launch.block_bytes / 16);
  }
  return text + places + "  const idx block = get_group_id(0), thread = get_local_id(0);\n";
}

/// Declares the arrays that are in `used`. If there are any, it adds `base` to `used`.
std::string place_arrays(const std::vector<PlacedArray>& arrays, const std::string& base,
                         std::set<std::string>& used) {
  std::string text;
  for (const auto& [array, offset] : arrays) {
    if (!used.contains(array.pointer->name)) continue;
    used.insert(base);
    text += fmt::format("  {0} {1}* const {2} = ({0} {1}*)(({0} char*){3} + {4});\n",
                        array.memory == Memory::Block ? "SHARED" : "GLOBAL",
                        element_type(array.dtype), array.pointer->name, base, offset);
  }
  return text;
}

}  // namespace

Source print(const GpuProgram& program, const target::Gpu& gpu) {
  const bool cuda = gpu.api == target::GpuApi::Cuda;
  Source source;
  source.prepared_bytes = program.launch.prepared_bytes;
  source.used.resize(program.buffers.size());
  std::string stages;
  for (const GpuStage& stage : program.stages) {
    StagePrinter body{stage};
    std::string arrays = place_arrays(program.prepared, "prepared", body.variables);
    arrays += place_arrays(program.shared, "scratch", body.variables);
    arrays += place_arrays(stage.block_arrays, "block_memory", body.variables);
    stages += fmt::format(
        "\n{}{}{}}}\n",
        cuda ? cuda_opening(program, stage) : opencl_opening(program, stage, body.variables),
        arrays, body.lines);
    for (std::size_t i = 0; i < program.buffers.size() && !stage.launch.preparing; ++i) {
      if (body.variables.contains(program.buffers[i].pointer->name)) source.used[i] = true;
    }
  }
  const char* wide = cuda ? "long long" : "long";
  source.body = fmt::format("{0}\ntypedef {1} idx;\ntypedef unsigned {1} uidx;\n{2}{3}",
                            runtime::launch_text(program.launch), program.wide ? wide : "int",
                            prelude_for(stages, gpu), stages);
  return source;
}

}  // namespace aoe::compiler::gpu
