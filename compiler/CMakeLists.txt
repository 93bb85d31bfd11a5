aoe_library(kernels USES aoe_graph aoe_search aoe_runtime)
