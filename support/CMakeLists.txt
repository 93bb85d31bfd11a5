aoe_library(support LINKS Boost::headers nlohmann_json::nlohmann_json Threads::Threads xxHash::xxhash
                          ${CMAKE_DL_LIBS})

# The C library has iconv, but a prefix such as conda's brings a header that needs its own.
find_library(ICONV_LIBRARY iconv)
if(ICONV_LIBRARY)
  target_link_libraries(aoe_support PRIVATE ${ICONV_LIBRARY})
endif()
