aoe_library(decompositions USES aoe_graph)
