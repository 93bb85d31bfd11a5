aoe_library(om USES aoe_host LINKS nlohmann_json::nlohmann_json xxHash::xxhash)
target_compile_definitions(aoe_om PRIVATE AOE_VERSION="${PROJECT_VERSION}")
