pontoon_tests(pt_control pt_fsck pt_client pt_sim_env pt_sim_store)
target_link_options(cluster_test_random PRIVATE
  LINKER:--wrap=operation_run,--wrap=jobs_register,--wrap=file_relay_write)
