file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_library(aoe_cli STATIC ${cli_sources})
target_compile_definitions(aoe_cli PRIVATE AOE_VERSION="${PROJECT_VERSION}")
target_link_libraries(aoe_cli PUBLIC aoe_converter aoe_launcher aoe_user
                      PRIVATE Boost::headers fmt::fmt nlohmann_json::nlohmann_json)

file(GLOB parser_sources CONFIGURE_DEPENDS cli/parser/*.cpp)
add_library(aoe_parser OBJECT ${parser_sources})
target_compile_definitions(aoe_parser PRIVATE AOE_VERSION="${PROJECT_VERSION}")
target_link_libraries(aoe_parser PRIVATE aoe_converter CLI11::CLI11 fmt::fmt)
# Parsing flags takes no time, and CLI11 is slow to optimise.
target_compile_options(aoe_parser PRIVATE -O0)
target_link_libraries(aoe_cli PRIVATE aoe_parser)

foreach(program aoe atc)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE aoe_cli)
endforeach()
install(TARGETS aoe atc)

# Whatever compiles kernels finds these through support/installation.h.
add_executable(compile-image compile_image.cpp)
add_executable(run-kernel run_kernel.cpp)
foreach(program compile-image run-kernel)
  target_link_libraries(${program} PRIVATE aoe_runtime fmt::fmt)
  set_target_properties(${program} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/aoe)
  add_dependencies(aoe_toolchain ${program})
  install(TARGETS ${program} DESTINATION libexec/aoe)
endforeach()

add_executable(bank_benchmark EXCLUDE_FROM_ALL bank_benchmark.cpp)
target_link_libraries(bank_benchmark PRIVATE aoe_bank fmt::fmt)
