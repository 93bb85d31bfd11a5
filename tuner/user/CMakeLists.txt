aoe_library(user USES aoe_t1 aoe_tuner
            LINKS Boost::headers nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_compile_definitions(aoe_user PRIVATE AOE_VERSION="${PROJECT_VERSION}")
