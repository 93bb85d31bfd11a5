aoe_library(target USES aoe_support LINKS Boost::headers hwloc::hwloc)
# In an object of its own, so that libaoe, which needs no cache sizes, does not link hwloc.
set_source_files_properties(topology.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
