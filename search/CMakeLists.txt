aoe_library(search USES aoe_support LINKS Eigen3::Eigen)
