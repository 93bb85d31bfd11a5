aoe_library(launcher USES aoe_toolchain LINKS nlohmann_json::nlohmann_json)
