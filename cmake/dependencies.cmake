# Every library comes from the system: nothing is vendored or downloaded.
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(SQLite3 3.31 REQUIRED)
find_package(TBB CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Only its headers: the library is loaded at run time, if a device is asked for.
find_path(OPENCL_INCLUDE_DIR CL/cl.h REQUIRED)

# Defines <target> for lib<name> and <name>.h, which come with no CMake package.
function(aoe_find_library target name)
  find_path(${name}_INCLUDE_DIR ${name}.h REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()
aoe_find_library(hwloc::hwloc hwloc)
aoe_find_library(libzip::zip zip)
aoe_find_library(xxHash::xxhash xxhash)
