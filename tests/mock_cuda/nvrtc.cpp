// The functions of libnvrtc that AOE calls. Its cubins are for the stand-in driver.
// It is release 13, or 12 in a copy that is named so.
#include <dlfcn.h>

#include <exception>
#include <map>
#include <string>
#include <string_view>

#include "runtime/device/cuda_api.h"
#include "tests/mock_cuda/compile.h"

namespace {

constexpr int kCompilationFailed = 6;

struct MockProgram {
  std::string code, log, cubin;
  std::map<std::string, std::string> lowered;  ///< For each name expression.
};

MockProgram& program_at(void* handle) { return *static_cast<MockProgram*>(handle); }

int release() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&program_at), &own);
  return std::string_view(own.dli_fname).ends_with(".12") ? 12 : 13;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

#define AOE_DECLARE(result, name, ...) result name(__VA_ARGS__);
AOE_NVRTC_FUNCTIONS(AOE_DECLARE)

int nvrtcVersion(int* major, int* minor) {
  *major = release();
  *minor = 0;
  return 0;
}
int nvrtcGetNumSupportedArchs(int* count) {
  *count = 3;
  return 0;
}
int nvrtcGetSupportedArchs(int* capabilities) {
  capabilities[0] = release() == 12 ? 70 : 75;
  capabilities[1] = 80;
  capabilities[2] = 90;
  return 0;
}
const char* nvrtcGetErrorString(int /*status*/) { return "NVRTC_ERROR_COMPILATION"; }
int nvrtcCreateProgram(void** program, const char* code, const char* /*name*/, int /*count*/,
                       const char* const* /*headers*/, const char* const* /*names*/) {
  *program = new MockProgram{code};
  return 0;
}
int nvrtcDestroyProgram(void** program) {
  delete &program_at(*program);
  return 0;
}
// A kernel gets a function that unpacks its arguments, and a variable its address and its size.
int nvrtcAddNameExpression(void* program, const char* expression) {
  MockProgram& named = program_at(program);
  const std::string name = "lowered" + std::to_string(named.lowered.size());
  named.lowered[expression] = name;
  named.code += *expression == '&'
                    ? "\nextern \"C\" { unsigned long " + name + "[] = {(unsigned long)" +
                          expression + ", sizeof *" + expression + "}; }\n"
                    : "\nextern \"C\" void " + name + "_packed(void** a) { call_stage(" +
                          expression + ", a); }\n";
  return 0;
}
int nvrtcGetLoweredName(void* program, const char* expression, const char** name) {
  *name = program_at(program).lowered.at(expression).c_str();
  return 0;
}
int nvrtcCompileProgram(void* program, int /*count*/, const char* const* /*options*/) {
  try {
    program_at(program).cubin = aoe::mock::compile_for_host(program_at(program).code);
    return 0;
  } catch (const std::exception& error) {
    program_at(program).log = error.what();
    return kCompilationFailed;
  }
}
int nvrtcGetProgramLogSize(void* program, std::size_t* size) {
  *size = program_at(program).log.size();
  return 0;
}
int nvrtcGetProgramLog(void* program, char* log) {
  program_at(program).log.copy(log, std::string::npos);
  return 0;
}
int nvrtcGetCUBINSize(void* program, std::size_t* size) {
  *size = program_at(program).cubin.size();
  return 0;
}
int nvrtcGetCUBIN(void* program, char* cubin) {
  program_at(program).cubin.copy(cubin, std::string::npos);
  return 0;
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
