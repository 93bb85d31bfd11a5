aoe_library(graph USES aoe_support LINKS aoe_target Eigen3::Eigen
                                         nlohmann_json::nlohmann_json xxHash::xxhash)
