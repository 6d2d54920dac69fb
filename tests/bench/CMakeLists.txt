add_executable(empty-commit empty_commit.c)
target_link_libraries(empty-commit PRIVATE pt_raft)
