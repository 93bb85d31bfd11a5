#include "compiler/ir/program.h"

#include <set>

namespace aoe::compiler::ir {
namespace {

void collect_names(const Expr& expr, std::set<std::string>& names) {
  if (expr->op == Op::Variable) names.insert(expr->name);
  for (const Expr& operand : expr->operands) collect_names(operand, names);
}

void collect_names(const std::vector<Statement>& block, std::set<std::string>& names) {
  for (const Statement& statement : block) {
    for (const Expr& operand : statement.operands) collect_names(operand, names);
    collect_names(statement.body, names);
    collect_names(statement.otherwise, names);
  }
}

}  // namespace

std::vector<bool> used_buffers(const Program& program) {
  std::set<std::string> names;
  for (const Stage& stage : program.stages) {
    if (!stage.preparing) collect_names(stage.body, names);
  }
  std::vector<bool> used;
  for (const Binding& binding : program.bindings) {
    if (binding.source == Binding::Source::Buffer)
      used.push_back(names.contains(binding.variable->name));
  }
  return used;
}

}  // namespace aoe::compiler::ir
