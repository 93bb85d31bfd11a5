# Builds blur with the tiling that the bank holds for this machine, or else with the default.
cmake_minimum_required(VERSION 3.16)
project(blur C)

set(BLUR_SIZE 1024 CACHE STRING "The image's width and height")
find_program(AOE aoe REQUIRED)

# It runs in every build, as the bank may have changed. An unchanged header causes no compile.
set(header ${CMAKE_CURRENT_BINARY_DIR}/tuned.h)
add_custom_target(tuned_header VERBATIM BYPRODUCTS ${header}
  COMMAND ${AOE} best --problem ${CMAKE_CURRENT_SOURCE_DIR}/blur.json --size N=${BLUR_SIZE}
                      --header ${header})

add_executable(blur blur.c)
add_dependencies(blur tuned_header)
target_compile_definitions(blur PRIVATE N=${BLUR_SIZE})
target_compile_options(blur PRIVATE -O2 -include ${header})
