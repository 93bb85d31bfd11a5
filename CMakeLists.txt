cmake_minimum_required(VERSION 3.25)
project(aoe VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Libraries from outside the system's folders, such as conda's, are still found once installed.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# The time that matters is spent in generated kernels, so -O3 would only lengthen the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

option(AOE_TESTS "Build the C++ tests" ON)
option(AOE_UNITY "Compile each folder as one unit, which halves a full build" ON)
option(AOE_WERROR "Treat compiler warnings as errors" OFF)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<BOOL:${AOE_WERROR}>:-Werror>)

include(cmake/dependencies.cmake)
include(cmake/library.cmake)
include(cmake/share.cmake)
include(cmake/unity.cmake)

add_subdirectory(support)
add_subdirectory(target)
add_subdirectory(graph)
add_subdirectory(search)
add_subdirectory(bank)
add_subdirectory(runtime)
add_subdirectory(frontend/aten)
add_subdirectory(frontend/onnx)
add_subdirectory(frontend/ascend)
add_subdirectory(subgraph_dump)
add_subdirectory(compiler)
add_subdirectory(compiler/toolchain)
add_subdirectory(compiler/plan)
add_subdirectory(tuner)
add_subdirectory(python)
add_subdirectory(tools)

aoe_share(bank/builtin bank)
aoe_share(examples/cluster cluster)
aoe_share(python/site site)

# These mostly parse, print and wait for other processes, and -O1 compiles a quarter faster.
foreach(target aoe_aten aoe_cli aoe_subgraph_dump aoe_tuner)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

if(AOE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(AOE_UNITY)
  aoe_merge_sources(${PROJECT_SOURCE_DIR})
endif()
