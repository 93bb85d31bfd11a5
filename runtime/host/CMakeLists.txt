aoe_library(host USES aoe_onnx aoe_runtime)
