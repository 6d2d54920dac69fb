pontoon_library(sim_env LINK pt_common PACKAGES libxxhash)
