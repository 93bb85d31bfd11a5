aoe_library(onnx USES aoe_decompositions)
