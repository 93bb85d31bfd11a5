aoe_library(plan USES aoe_compiler aoe_toolchain aoe_bank aoe_om)
