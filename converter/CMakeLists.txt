aoe_library(converter USES aoe_ascend aoe_onnx aoe_tuner
                      LINKS Boost::headers nlohmann_json::nlohmann_json)
target_compile_definitions(aoe_converter PRIVATE AOE_VERSION="${PROJECT_VERSION}")
