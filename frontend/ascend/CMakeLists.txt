aoe_library(ascend USES aoe_onnx_file LINKS nlohmann_json::nlohmann_json)
