// A kernel in the loop IR: what a generator builds and a printer writes out.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/ir/expr.h"

namespace aoe::compiler::ir {

struct Statement {
  enum class Kind : std::uint8_t {
    Constant,  ///< (variable, value)
    Variable,  ///< (variable, first value)
    Assign,    ///< (variable or element, value)
    Call,      ///< (call)
    Loop,      ///< (variable, begin, end, step), around `body`
    If,        ///< (condition), around `body` and `otherwise`
    Outlined,  ///< `body`, compiled as a function of its own called `name`
  };
  Kind kind;
  std::vector<Expr> operands;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
  std::string name;
};

/// A parallel loop over tasks. Its body may use the variable `task` and the program's bindings.
struct Stage {
  std::string name;
  Expr tasks;
  bool preparing = false;
  std::vector<Statement> body;
};

/// A variable that is bound to an argument of the call, or to scratch.
struct Binding {
  enum class Source : std::uint8_t {
    Buffer,
    Scalar,
    Prepared,
    Shared,
    Local,
    Fault,
    Size,
    Derived
  };
  Expr variable;
  Source source;
  /// The index of the buffer, scalar or size, the byte offset in scratch, or a derived size's
  /// value.
  Expr position;
};

struct Program {
  std::vector<Binding> bindings;
  std::vector<Stage> stages;  ///< Preparing stages first.
  std::int64_t prepared_bytes = 0;
  Expr shared_bytes;
  Expr local_bytes;
  std::vector<std::int64_t> typical_sizes;  ///< The run-time sizes that the kernel is tuned at.
};

/// For each buffer, whether any stage other than a preparing one refers to it.
std::vector<bool> used_buffers(const Program& program);

}  // namespace aoe::compiler::ir
