aoe_library(aten USES aoe_decompositions)
