aoe_library(toolchain USES aoe_runtime LINKS Boost::headers Threads::Threads)
# It configures Boost with macros, before any other header.
set_source_files_properties(process.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
