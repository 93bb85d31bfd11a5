# Tests spend their time in the libraries, and Catch2 is slow to optimise.
add_compile_options(-O0)

find_package(Catch2 CONFIG REQUIRED)
if(Catch2_VERSION VERSION_LESS 3)
  # Catch2 2 has no library of its own: its runner is compiled here, once.
  file(CONFIGURE OUTPUT catch_main.cc
       CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
  add_library(aoe_test_main STATIC ${CMAKE_CURRENT_BINARY_DIR}/catch_main.cc)
  target_link_libraries(aoe_test_main PUBLIC Catch2::Catch2)
else()
  add_library(aoe_test_main INTERFACE)
  target_link_libraries(aoe_test_main INTERFACE Catch2::Catch2WithMain)
endif()

# One CTest test for each *_test.cpp, so that a long program shares out among the cores. The first
# takes every case that the others do not, so none can be left out.
function(aoe_add_tests_by_file name)
  list(FILTER ARGN INCLUDE REGEX "_test\\.cpp$")
  list(TRANSFORM ARGN REPLACE "^.*/(.*)_test\\.cpp$" "\\1" OUTPUT_VARIABLE stems)
  list(REMOVE_DUPLICATES stems)
  list(POP_FRONT stems first)
  set(rest "~[.]")
  foreach(stem IN LISTS stems)
    add_test(NAME ${name}.${stem} COMMAND test_${name} --filenames-as-tags "[#${stem}_test]~[.]")
    string(APPEND rest "~[#${stem}_test]")
  endforeach()
  add_test(NAME ${name}.${first} COMMAND test_${name} --filenames-as-tags "${rest}")

  foreach(stem IN LISTS first stems)
    # A folder with no export in it turns the built-in bank off.
    set_tests_properties(${name}.${stem} PROPERTIES
      ENVIRONMENT AOE_BUILTIN_BANK_PATH=${CMAKE_CURRENT_BINARY_DIR}
      FAIL_REGULAR_EXPRESSION "No tests ran")
    if(name STREQUAL "cpu")
      # The longest start first.
      set_tests_properties(${name}.${stem} PROPERTIES COST 10)
    endif()
  endforeach()
endfunction()

# aoe_test(<folder> <library>...) builds tests/<folder> into one program.
function(aoe_test folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  cmake_path(GET folder FILENAME name)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE aoe_test_main fmt::fmt ${ARGN})
  target_compile_definitions(test_${name} PRIVATE AOE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  aoe_add_tests_by_file(${name} ${sources})
endfunction()

aoe_test(support aoe_support nlohmann_json::nlohmann_json)
aoe_test(target aoe_target)
aoe_test(frontend/aten aoe_aten)
aoe_test(graph aoe_graph)
aoe_test(search aoe_search)
aoe_test(bank aoe_bank SQLite::SQLite3)
target_compile_definitions(test_bank PRIVATE
  AOE_BANK_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/bank/version_1")
aoe_test(runtime aoe_session aoe_toolchain)
aoe_test(subgraph_dump aoe_subgraph_dump)
target_compile_definitions(test_subgraph_dump PRIVATE
  AOE_DUMP_FIXTURE="${CMAKE_CURRENT_SOURCE_DIR}/subgraph_dump/version_1")
add_library(test_samples STATIC compiler/draw.cpp compiler/samples.cpp)
target_link_libraries(test_samples PUBLIC aoe_graph aoe_search)
add_executable(source_corpus compiler/source_corpus.cpp)
target_link_libraries(source_corpus PRIVATE test_samples aoe_compiler fmt::fmt)
add_library(test_harness STATIC compiler/harness.cpp)
target_link_libraries(test_harness PUBLIC test_samples aoe_compiler aoe_toolchain aoe_test_main
                                   PRIVATE fmt::fmt)
target_compile_definitions(test_harness PRIVATE AOE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
aoe_test(compiler/ir test_harness)
aoe_test(compiler/cpu test_harness)
aoe_test(compiler/toolchain aoe_toolchain)
aoe_test(compiler/plan aoe_plan test_harness)
aoe_test(converter aoe_converter)
aoe_test(tuner nlohmann_json::nlohmann_json aoe_tuner)
# The measuring worker is the aoe program.
target_compile_definitions(test_tuner PRIVATE AOE_PROGRAM="$<TARGET_FILE:aoe>")
add_dependencies(test_tuner aoe)

# A CUDA driver that runs kernels on the host, for want of a GPU.
add_library(mock_cuda SHARED mock_cuda/driver.cpp mock_cuda/machine.cpp)
target_include_directories(mock_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(mock_cuda PRIVATE -O1)
# With <build>/mock on LD_LIBRARY_PATH, any program takes it and its compiler for NVIDIA's.
add_library(mock_compile STATIC mock_cuda/compile.cpp)
target_link_libraries(mock_compile PUBLIC aoe_toolchain)
target_compile_definitions(mock_compile PRIVATE AOE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                AOE_MOCK_CUDA="$<TARGET_FILE:mock_cuda>")
add_library(mock_nvrtc MODULE mock_cuda/nvrtc.cpp)
target_link_libraries(mock_nvrtc PRIVATE mock_compile)
add_dependencies(mock_nvrtc mock_cuda)
set_target_properties(mock_nvrtc PROPERTIES OUTPUT_NAME nvrtc SUFFIX .so.13
                                            LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/mock)
file(CREATE_LINK ../tests/libmock_cuda.so ${PROJECT_BINARY_DIR}/mock/libcuda.so.1 SYMBOLIC)
aoe_test(compiler/gpu test_harness mock_compile mock_cuda)
set_tests_properties(gpu.nvrtc PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped without NVRTC")
target_compile_definitions(test_gpu PRIVATE AOE_MOCK_CUDA="$<TARGET_FILE:mock_cuda>")

# The Python tests give it its seeds.
add_executable(fuzz_readers fuzz/readers.cpp)
target_link_libraries(fuzz_readers PRIVATE aoe_ascend fmt::fmt)

# The Python tests give it their models.
add_executable(run_on_host host_runner/run_on_host.cpp)
target_link_libraries(run_on_host PRIVATE aoe_host aoe_onnx_file fmt::fmt)
