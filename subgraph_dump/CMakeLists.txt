aoe_library(subgraph_dump USES aoe_graph aoe_support LINKS nlohmann_json::nlohmann_json xxHash::xxhash)

# The C library has iconv, but a prefix such as conda's brings a header that needs its own.
find_library(ICONV_LIBRARY iconv)
if(ICONV_LIBRARY)
  target_link_libraries(aoe_subgraph_dump PRIVATE ${ICONV_LIBRARY})
endif()
