aoe_library(ascend USES aoe_onnx LINKS nlohmann_json::nlohmann_json)
