aoe_library(runtime USES aoe_target LINKS TBB::tbb Threads::Threads ${CMAKE_DL_LIBS}
                                           nlohmann_json::nlohmann_json xxHash::xxhash)
target_compile_definitions(aoe_runtime PRIVATE AOE_VERSION="${PROJECT_VERSION}")
target_include_directories(aoe_runtime SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})
