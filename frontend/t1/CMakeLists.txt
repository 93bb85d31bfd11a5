aoe_library(t1 USES aoe_search LINKS Boost::headers Eigen3::Eigen nlohmann_json::nlohmann_json)
