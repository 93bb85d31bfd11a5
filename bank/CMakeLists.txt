aoe_library(bank USES aoe_support
                 LINKS nlohmann_json::nlohmann_json simdjson::simdjson SQLite::SQLite3
                       Threads::Threads xxHash::xxhash)
