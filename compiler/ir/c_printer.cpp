#include "compiler/ir/c_printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "compiler/ir/c_prelude.h"
#include "runtime/abi.h"

namespace aoe::compiler::ir {
namespace {

using Kind = Statement::Kind;

/// How C spells an element type, alone and as a vector of `LANES`. The prelude defines the names.
struct Spelling {
  Type element;
  std::string_view scalar;
  std::string_view vector;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {kIndex, "long", ""},
    {kInt64, "long", ""},
    {kInt32, "word", "ivec"},
    {kInt8, "signed char", ""},
    {kUInt8, "unsigned char", ""},
    {kFloat64, "double", "dvec"},
    {kFloat32, "float", "vec"},
    {kFloat16, "unsigned short", ""},
    {kBFloat16, "unsigned short", ""},
    {{Type::Kind::Mask, 32}, "", "ivec"},
});

std::string c_type(Type type, int lanes) {
  const auto* row = std::ranges::find(kSpellings, type.element(), &Spelling::element);
  std::string_view name;
  if (row != kSpellings.end() && type.lanes == 1) name = row->scalar;
  if (row != kSpellings.end() && type.lanes == lanes) name = row->vector;
  if (name.empty()) type_error("the C printer must have a spelling for the type", type);
  return fmt::format("{}{}", name, type.is_pointer ? "*" : "");
}

struct Infix {
  std::string_view symbol;
  int precedence = 0;
};

constexpr int kPrimary = 9;

Infix infix(const Expr& expr) {
  const bool mask = expr.type().kind == Type::Kind::Mask;
  switch (expr->op) {
    case Op::Mul:
      return {"*", 7};
    case Op::Div:
      return {"/", 7};
    case Op::Mod:
      return {"%", 7};
    case Op::Add:
      return {"+", 6};
    case Op::Sub:
      return {"-", 6};
    case Op::ShiftRight:
      return {">>", 5};
    case Op::Less:
      return {"<", 5};
    case Op::LessEqual:
      return {"<=", 5};
    case Op::Equal:
      return {"==", 4};
    case Op::And:
      return {mask ? "&" : "&&", 3};
    case Op::Or:
      return {mask ? "|" : "||", 2};
    case Op::Select:
      return {"", 1};
    case Op::Cast:
      return {"", 8};
    default:
      return {"", kPrimary};
  }
}

std::string float_literal(double value) {
  const auto narrow = static_cast<float>(value);
  if (std::isnan(narrow)) return "__builtin_nanf(\"\")";
  if (std::isinf(narrow)) return narrow > 0 ? "__builtin_inff()" : "-__builtin_inff()";
  std::string text = fmt::format("{}", narrow);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text + "f";
}

class Printer {
 public:
  explicit Printer(const target::Chip& chip) : chip_(chip) {}

  std::string print(const Program& program) {
    std::vector<Expr> needs{program.shared_bytes, program.local_bytes};
    std::string dispatch;
    for (std::size_t i = 0; i < program.stages.size(); ++i) {
      const Stage& stage = program.stages[i];
      print_stage(program, stage);
      needs.push_back(stage.tasks);
      dispatch += fmt::format("  if (stage == {}) {}(call, task, local);\n", i, stage.name);
    }
    std::vector<std::int64_t> header{runtime::kAbiVersion,
                                     program.prepared_bytes,
                                     program.shared_bytes.constant().value_or(0),
                                     program.local_bytes.constant().value_or(0),
                                     std::ranges::count_if(program.stages, &Stage::preparing),
                                     std::ssize(program.stages)};
    for (const Stage& stage : program.stages) header.push_back(stage.tasks.constant().value_or(0));
    if (!std::ranges::all_of(needs, [](const Expr& need) { return need.constant().has_value(); }))
      print_needs(program, needs);
    const bool takes_sizes = !program.typical_sizes.empty();
    if (takes_sizes) {
      functions_ += fmt::format("\nconst long aoe_sizes[] = {{{}}};\n",
                                fmt::join(program.typical_sizes, ", "));
    }
    return fmt::format(
        "{}{}\nconst long aoe_kernel[] = {{{}}};\n\n"
        "void aoe_run(const struct call* call, long stage, long task, char* local) {{\n{}}}\n",
        c_prelude(called_, intrinsics_, chip_, takes_sizes), functions_, fmt::join(header, ", "),
        dispatch);
  }

 private:
  /// The function being written.
  struct OpenFunction {
    std::string text;
    std::set<std::string> declared;
    std::map<std::string, Expr> free;
  };

  void print_stage(const Program& program, const Stage& stage) {
    function_ = {};
    print_block(stage.body, 1);
    const std::string bound = bindings(program);
    functions_ += fmt::format(
        "\nNOINLINE void {}(const struct call* call, long task, char* local) {{\n{}{}}}\n",
        stage.name, bound, function_.text);
  }

  void print_needs(const Program& program, const std::vector<Expr>& needs) {
    function_ = {};
    for (std::size_t i = 0; i < needs.size(); ++i)
      function_.text += fmt::format("  needs[{}] = {};\n", i, text(needs[i]));
    const std::string bound = bindings(program);
    functions_ += fmt::format("\nvoid aoe_needs(const struct call* call, long* needs) {{\n{}{}}}\n",
                              bound, function_.text);
  }

  /// Declares the bound variables that the function uses. Each may use those before it.
  std::string bindings(const Program& program) {
    std::string lines;
    for (std::size_t i = program.bindings.size(); i-- > 0;) {
      const Binding& binding = program.bindings[i];
      if (!function_.free.contains(binding.variable->name)) continue;
      lines.insert(
          0, fmt::format("  {} const {} = {};\n", c_type(binding.variable.type(), chip_.lanes()),
                         binding.variable->name, bound_value(binding)));
    }
    return lines;
  }

  std::string bound_value(const Binding& binding) {
    std::string position = text(binding.position, 6);
    const auto scratch = [&](std::string_view base) {
      return fmt::format("(float*)({} + {})", base, position);
    };
    switch (binding.source) {
      case Binding::Source::Buffer:
        return fmt::format("call->buffers[{}]", position);
      case Binding::Source::Scalar:
        return fmt::format("call->scalars[{}]", position);
      case Binding::Source::Prepared:
        return scratch("call->prepared");
      case Binding::Source::Shared:
        return scratch("call->shared");
      case Binding::Source::Local:
        return scratch("local");
      case Binding::Source::Fault:
        return "call->fault";
      case Binding::Source::Size:
        return fmt::format("call->sizes[{}]", position);
      case Binding::Source::Derived:
        break;
    }
    return position;
  }

  /// Writes the body as a function of the variables that it uses, and returns the call.
  std::string print_outlined(const Statement& statement) {
    OpenFunction outer = std::exchange(function_, {});
    print_block(statement.body, 1);
    const OpenFunction inner = std::exchange(function_, std::move(outer));
    std::vector<std::string> parameters;
    std::vector<std::string> arguments;
    for (const auto& [name, value] : inner.free) {
      parameters.push_back(fmt::format("{} {}", c_type(value.type(), chip_.lanes()), name));
      arguments.push_back(text(value));
    }
    functions_ += fmt::format("\nNOINLINE void {}({}) {{\n{}}}\n", statement.name,
                              fmt::join(parameters, ", "), inner.text);
    return fmt::format("{}({});", statement.name, fmt::join(arguments, ", "));
  }

  void print_block(const std::vector<Statement>& block, std::size_t depth) {
    for (const Statement& statement : block) print_statement(statement, depth);
  }

  void print_statement(const Statement& statement, std::size_t depth) {
    const auto line = [&](const std::string& content) {
      function_.text.append(2 * depth, ' ').append(content).push_back('\n');
    };
    const std::vector<Expr>& operands = statement.operands;
    switch (statement.kind) {
      case Kind::Constant:
      case Kind::Variable:
        function_.declared.insert(operands[0]->name);
        line(fmt::format("{}{} {} = {};", c_type(operands[0].type(), chip_.lanes()),
                         statement.kind == Kind::Constant ? " const" : "", operands[0]->name,
                         text(operands[1])));
        break;
      case Kind::Assign:
        line(fmt::format("{} = {};", text(operands[0]), text(operands[1])));
        break;
      case Kind::Call:
        line(text(operands[0]) + ";");
        break;
      case Kind::Outlined:
        line(print_outlined(statement));
        break;
      case Kind::Loop:
        function_.declared.insert(operands[0]->name);
        line(fmt::format("LOOP (long {0} = {1}; {0} < {2}; {0} += {3}) {{", operands[0]->name,
                         text(operands[1]), text(operands[2], 6), text(operands[3])));
        print_block(statement.body, depth + 1);
        line("}");
        break;
      case Kind::If:
        line(fmt::format("if ({}) {{", text(operands[0])));
        print_block(statement.body, depth + 1);
        if (!statement.otherwise.empty()) {
          line("} else {");
          print_block(statement.otherwise, depth + 1);
        }
        line("}");
        break;
    }
  }

  /// Adds parentheses if the expression's precedence is below `least`.
  std::string text(const Expr& expr, int least = 0) {
    std::string bare = bare_text(expr);
    return infix(expr).precedence < least ? "(" + bare + ")" : bare;
  }

  std::string bare_text(const Expr& expr) {
    const std::vector<Expr>& operands = expr->operands;
    if (const auto [symbol, precedence] = infix(expr); !symbol.empty()) {
      const std::string left = text(operands[0], precedence);
      if (expr->op == Op::Add && operands[1].constant() && operands[1]->integer < 0) {
        return fmt::format("{} - {}", left, -operands[1]->integer);
      }
      return fmt::format("{} {} {}", left, symbol, text(operands[1], precedence + 1));
    }
    switch (expr->op) {
      case Op::Integer:
        // C has no negative literals, and this number's negation does not fit in a `long`.
        if (expr.is(std::numeric_limits<std::int64_t>::min())) return "(-__LONG_MAX__ - 1)";
        return std::to_string(expr->integer);
      case Op::Real:
        return float_literal(expr->real);
      case Op::Variable:
        if (!function_.declared.contains(expr->name)) function_.free.emplace(expr->name, expr);
        return expr->name;
      case Op::Select:
        // A choice between two literals would otherwise be a 32-bit int.
        return fmt::format("{} ? {}{} : {}", text(operands[0], 2),
                           operands[1].constant() ? "(long)" : "", text(operands[1], 2),
                           text(operands[2], 1));
      case Op::Element:
        return fmt::format("{}[{}]", text(operands[0], kPrimary), text(operands[1]));
      case Op::Cast:
        return fmt::format("({}){}", c_type(expr.type(), chip_.lanes()), text(operands[0], 8));
      default:
        break;
    }
    std::vector<std::string> arguments;
    arguments.reserve(operands.size());
    for (const Expr& operand : operands) arguments.push_back(text(operand));
    return fmt::format("{}({})", callee_name(expr), fmt::join(arguments, ", "));
  }

  /// Also notes that the prelude must define the function.
  std::string_view callee_name(const Expr& expr) {
    if (expr->op != Op::Named)
      return c_function_name(*called_.emplace(expr->op, expr->overload).first);
    if (std::ranges::count(intrinsics_, expr->definition) == 0)
      intrinsics_.push_back(expr->definition);
    return expr->name;
  }

  const target::Chip& chip_;
  OpenFunction function_;
  std::string functions_;
  std::set<Callee> called_;
  std::vector<std::string_view> intrinsics_;
};

}  // namespace

std::string print_c(const Program& program, const target::Chip& chip) {
  return Printer{chip}.print(program);
}

}  // namespace aoe::compiler::ir
