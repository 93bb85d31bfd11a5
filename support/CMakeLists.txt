aoe_library(support LINKS Boost::headers)
