aoe_library(subgraph_dump USES aoe_aten LINKS nlohmann_json::nlohmann_json xxHash::xxhash)
