// A library that is found at run time, so that the project builds and runs without it.
#pragma once

#include <string>
#include <vector>

namespace aoe::runtime {

/// The library is never unloaded: drivers keep threads and exit handlers of their own.
class SharedLibrary {
 public:
  /// Opens the first of `names` that loads. Throws `std::invalid_argument` if none does.
  SharedLibrary(std::string what, const std::vector<std::string>& names, const std::string& advice);

  /// Throws `std::invalid_argument` if the library lacks it.
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }

 private:
  void* address(const char* name) const;

  std::string what_;
  void* handle_ = nullptr;
};

/// Declares a member for one row of a table of functions, in a struct that has a `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AOE_LIBRARY_FUNCTION(result, name, ...) \
  result (*name)(__VA_ARGS__) = library.find<result(__VA_ARGS__)>(#name);

}  // namespace aoe::runtime
