pontoon_tests(pt_plugin)

add_executable(engine-conformance check/main.c)
target_link_libraries(engine-conformance PRIVATE dataplane_test_support)
set_target_properties(engine-conformance PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)

# Only for the compiler's warnings and the linter: the tests build them outside the tree.
add_library(dir_engine OBJECT ${PROJECT_SOURCE_DIR}/examples/dir-engine/dir_engine.c)
target_include_directories(dir_engine PRIVATE ${PROJECT_SOURCE_DIR}/dataplane/include)
add_library(relay_engine OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/system/relay_engine.c)
target_include_directories(relay_engine PRIVATE ${PROJECT_SOURCE_DIR}/dataplane/include)

target_compile_definitions(dataplane_test_pontoon_ds PRIVATE PONTOON_DS="$<TARGET_FILE:pontoon-ds>")
add_dependencies(dataplane_test_pontoon_ds pontoon-ds)

target_link_libraries(dataplane_test_disk_faults PRIVATE pt_data_server)
target_link_options(dataplane_test_disk_faults PRIVATE
  -Wl,--wrap=fsync,--wrap=pwrite,--wrap=copy_file_range,--wrap=fallocate,--wrap=ioctl
  -Wl,--wrap=sync_file_range)

target_compile_definitions(dataplane_test_reflink PRIVATE PONTOON_DS="$<TARGET_FILE:pontoon-ds>")
add_dependencies(dataplane_test_reflink pontoon-ds)

set_tests_properties(dataplane_test_ganesha dataplane_test_reflink PROPERTIES SKIP_RETURN_CODE 77)
