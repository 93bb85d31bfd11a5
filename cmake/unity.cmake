# aoe_merge_sources(<folder>)
#
# Has each target under <folder> compile the sources of one folder as one unit. Headers and their
# templates, which cost more than our own code, are then compiled once a folder. A source with
# compile options of its own, or with SKIP_UNITY_BUILD_INCLUSION, stays apart. A source that
# already has a UNITY_GROUP keeps it.
function(aoe_merge_sources folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    # gcc takes a merged source for a header. clang-tidy forbids unnamed namespaces in real ones.
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND sources)
      target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
    endif()
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      get_source_file_property(group ${source} TARGET_DIRECTORY ${target} UNITY_GROUP)
      if(group)
        continue()
      endif()
      cmake_path(GET source PARENT_PATH parent)
      cmake_path(GET parent FILENAME group)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                  PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()

  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    aoe_merge_sources(${child})
  endforeach()
endfunction()
