aoe_library(session USES aoe_om)
target_compile_definitions(aoe_session PRIVATE AOE_VERSION="${PROJECT_VERSION}")

# libaoe, which exports the functions of aoe.h and nothing else.
add_library(aoe_c SHARED $<TARGET_OBJECTS:aoe_session>)
target_link_libraries(aoe_c PRIVATE aoe_om fmt::fmt)
# It is never unloaded, as a thread that has run a model calls its destructors when it ends.
target_link_options(aoe_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/aoe.map
                                  LINKER:-z,nodelete LINKER:--as-needed)
# clang leaves a sanitizer's functions for the program to define.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  target_link_options(aoe_c PRIVATE LINKER:-z,defs)
endif()
set_target_properties(aoe_c PROPERTIES
  OUTPUT_NAME aoe EXPORT_NAME runtime SOVERSION 1 LINKER_LANGUAGE CXX
  PUBLIC_HEADER ../aoe.h LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
write_basic_package_version_file(aoe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS aoe_c EXPORT aoe INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}
        LIBRARY COMPONENT c_api PUBLIC_HEADER COMPONENT c_api)
set(package_folder DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/aoe COMPONENT c_api)
install(EXPORT aoe NAMESPACE aoe:: FILE aoe-config.cmake ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/aoe-config-version.cmake ${package_folder})
