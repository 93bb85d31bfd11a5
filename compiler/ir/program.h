// A kernel in the loop IR: what a generator builds and a printer writes out.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/ir/expr.h"

namespace aoe::kernels::ir {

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

/// Its body sees the variable `task` and the program's bindings.
struct Stage {
  std::string name;
  std::int64_t tasks = 0;
  bool preparing = false;
  std::vector<Statement> body;
};

/// A variable that stands for part of the call.
struct Binding {
  enum class Source : std::uint8_t { Buffer, Scalar, Prepared, Shared, Local, Fault, Size };
  Expr variable;
  Source source;
  std::int64_t position = 0;  ///< Which buffer, scalar or size; the byte offset in a scratch.
};

struct Program {
  std::vector<Binding> bindings;
  std::vector<Stage> stages;  ///< Preparing stages first.
  std::int64_t prepared_bytes = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t local_bytes = 0;
  std::vector<std::int64_t> largest_sizes;  ///< Of a bucket.
};

/// For each buffer, whether a stage that runs in every call mentions it.
std::vector<bool> used_buffers(const Program& program);

}  // namespace aoe::kernels::ir
