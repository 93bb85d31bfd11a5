aoe_library(tuner USES aoe_plan aoe_subgraph_dump LINKS Boost::headers nlohmann_json::nlohmann_json)

file(READ report/page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.html)
file(CONFIGURE OUTPUT generated/tuner/report_page_text.h @ONLY
     CONTENT "#pragma once\nconstexpr const char* kReportPage = R\"page(@page@)page\";\n")
target_include_directories(aoe_tuner SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
