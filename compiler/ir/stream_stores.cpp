#include "compiler/ir/stream_stores.h"

#include <algorithm>
#include <set>
#include <utility>

namespace aoe::compiler::ir {
namespace {

class Streamer {
 public:
  Streamer(const Expr& pointer, Expr in_place)
      : names_{pointer->name}, in_place_(std::move(in_place)) {}

  /// Returns whether it streamed any store.
  bool rewrite(std::vector<Statement>& block) {
    bool streamed = false;
    std::erase_if(block, [&](Statement& statement) {
      std::vector<Expr>& operands = statement.operands;
      if (operands.size() == 2 && operands[0].type().is_pointer) {
        if (mentions(operands[1])) names_.insert(operands[0]->name);
        return false;
      }
      if (std::ranges::any_of(operands, [&](const Expr& expr) { return mentions(expr); })) {
        const Expr use = operands[0];
        if (use->op == Op::Prefetch) return true;
        if (use->op == Op::Store && !mentions(use->operands[1])) {
          operands[0] = call(Op::Stream, kVoid, {use->operands[0], use->operands[1], in_place_});
          streamed = true;
        } else {
          other_uses_ = true;
        }
      }
      const bool within = rewrite(statement.body);
      streamed = rewrite(statement.otherwise) || within || streamed;
      return false;
    });
    return streamed;
  }

  [[nodiscard]] bool has_other_uses() const { return other_uses_; }

 private:
  [[nodiscard]] bool mentions(const Expr& expr) const {
    if (expr->op == Op::Variable) return names_.contains(expr->name);
    return std::ranges::any_of(expr->operands, [&](const Expr& part) { return mentions(part); });
  }

  std::set<std::string> names_;  ///< The pointer, and the pointers derived from it.
  Expr in_place_;
  bool other_uses_ = false;
};

}  // namespace

void stream_stores(Program& program, const Expr& pointer, const std::vector<Expr>& inputs) {
  Expr coincides = 0;
  for (const Expr& input : inputs) coincides = either(coincides, equal(pointer, input));
  const Expr in_place = variable(pointer->name + "_in_place", kIndex);
  Streamer streamer{pointer, in_place};
  std::vector<Stage> stages = program.stages;
  for (Stage& stage : stages) {
    if (!streamer.rewrite(stage.body)) continue;
    stage.body.insert(stage.body.begin(), {Statement::Kind::Constant, {in_place, coincides}});
    stage.body.push_back({Statement::Kind::Call, {call(Op::Fence, kVoid, {})}});
  }
  if (!streamer.has_other_uses()) program.stages = std::move(stages);
}

}  // namespace aoe::compiler::ir
