# Assembles the importable package in <build>/python/aoe, for the Python given by
# -DPython_EXECUTABLE. The module is not built against PyTorch.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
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
file(MAKE_DIRECTORY ${package})
file(GLOB scripts CONFIGURE_DEPENDS aoe/*.py aoe/*.pyi aoe/py.typed)
foreach(script IN LISTS scripts)
  cmake_path(GET script FILENAME name)
  file(CREATE_LINK ${script} ${package}/${name} SYMBOLIC)
endforeach()

# With this beside it, `torch.compile` finds the back end as it would an installed package's.
set(dist_info ${PROJECT_BINARY_DIR}/python/aoe_tuner.dist-info)
file(WRITE ${dist_info}/METADATA
     "Metadata-Version: 2.1\nName: aoe-tuner\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${dist_info}/entry_points.txt
     "[torch_dynamo_backends]\naoe = aoe._backend:compile_graph\n")

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
# A domain of its own keeps our translation of exceptions from applying to other modules.
nanobind_add_module(aoe_python NB_SUPPRESS_WARNINGS NB_DOMAIN aoe ${sources})
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(aoe_python PRIVATE aoe_plan aoe_subgraph_dump fmt::fmt ${CMAKE_DL_LIBS})
# PyTorch has its own copies of some of our libraries, and neither must see the other's symbols.
target_link_options(aoe_python PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(aoe_python PRIVATE AOE_VERSION="${PROJECT_VERSION}")
set_target_properties(aoe_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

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
install(DIRECTORY aoe DESTINATION ${site_packages} PATTERN __pycache__ EXCLUDE)
if(NOT SKBUILD)
  install(DIRECTORY ${dist_info} DESTINATION ${site_packages})
endif()
