aoe_library(bank USES aoe_support
                 LINKS SQLite::SQLite3 nlohmann_json::nlohmann_json Threads::Threads xxHash::xxhash)
