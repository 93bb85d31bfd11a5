#include "search/outcome.h"

#include <stdexcept>

namespace aoe::search {

std::string_view to_string(Failure failure) {
  switch (failure) {
    case Failure::CompileError:
      return "compile error";
    case Failure::Crash:
      return "crash";
    case Failure::Timeout:
      return "timeout";
    case Failure::WrongResult:
      return "wrong result";
    case Failure::OutOfMemory:
      return "out of memory";
  }
  throw std::logic_error("unknown kind of failure");
}

}  // namespace aoe::search
