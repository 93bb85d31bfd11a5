aoe_library(subgraph_dump USES aoe_aten nlohmann_json::nlohmann_json LINKS xxHash::xxhash)
