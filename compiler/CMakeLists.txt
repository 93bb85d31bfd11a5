aoe_library(compiler USES aoe_graph aoe_search aoe_runtime)
