# Assembles the importable package in <build>/python/aoe, for the Python given by
# -DPython_EXECUTABLE. The module is not built against PyTorch.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(SKBUILD AND NOT nanobind_FOUND)
  message(FATAL_ERROR "The package needs nanobind, and Python's development headers")
elseif(NOT nanobind_FOUND)
  message(STATUS "Skipping the Python package: it needs -DPython_EXECUTABLE to name a Python "
                 "with nanobind and the development headers")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/aoe)
# The package's files are links to the sources. Remove those that an earlier layout left.
file(GLOB_RECURSE old_links ${package}/*.py ${package}/*.pyi)
file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/aoe
     aoe/*.py aoe/*.pyi aoe/py.typed)
foreach(link IN LISTS old_links)
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()
foreach(script IN LISTS scripts)
  cmake_path(GET script PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/aoe/${script} ${package}/${script} SYMBOLIC)
endforeach()

# With this beside it, `torch.compile` finds the back end as it would an installed package's.
set(dist_info ${PROJECT_BINARY_DIR}/python/aoe_tuner.dist-info)
file(WRITE ${dist_info}/METADATA
     "Metadata-Version: 2.1\nName: aoe-tuner\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${dist_info}/entry_points.txt
     "[torch_dynamo_backends]\naoe = aoe._compile.backend:compile_graph\n")

# aoe_python_module(<target> <name in the package> <source>...)
function(aoe_python_module target name)
  # A domain of its own keeps our translation of exceptions from applying to other modules.
  # STABLE_ABI applies only where the wheel's settings ask for that ABI.
  nanobind_add_module(${target} STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN aoe ${ARGN})
  target_link_libraries(${target} PRIVATE aoe_plan aoe_session aoe_subgraph_dump fmt::fmt
                                          ${CMAKE_DL_LIBS})
  # PyTorch has its own copies of some of our libraries, and neither must see the other's symbols.
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${package})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp bindings/eager/*.cpp bindings/graph/*.cpp)
aoe_python_module(aoe_python _core ${sources})
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()
target_compile_definitions(aoe_python PRIVATE AOE_VERSION="${PROJECT_VERSION}")
# Each module is one unit whatever its folders, as nanobind's headers take most of the time.
set_source_files_properties(${sources} bindings/dev/module.cpp PROPERTIES UNITY_GROUP bindings)

# Tests and benchmarks need `aoe._dev`. It is never installed.
if(NOT SKBUILD)
  aoe_python_module(aoe_python_dev _dev bindings/dev/module.cpp bindings/eager/router.cpp)
  add_dependencies(aoe_python aoe_python_dev)
endif()

set(AOE_INSTALL_PYTHONDIR "" CACHE STRING
    "Where to install the Python package, if not in <prefix>/lib/python3.N/site-packages")
if(SKBUILD)
  set(site_packages ${SKBUILD_PLATLIB_DIR})
elseif(AOE_INSTALL_PYTHONDIR)
  set(site_packages ${AOE_INSTALL_PYTHONDIR})
else()
  set(site_packages lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages)
endif()
install(TARGETS aoe_python LIBRARY DESTINATION ${site_packages}/aoe)
install(DIRECTORY aoe DESTINATION ${site_packages}
        PATTERN __pycache__ EXCLUDE PATTERN _dev.pyi EXCLUDE)
if(NOT SKBUILD)
  install(DIRECTORY ${dist_info} DESTINATION ${site_packages})
endif()
