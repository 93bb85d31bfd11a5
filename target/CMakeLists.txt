aoe_library(target USES aoe_support)
