cmake_minimum_required(VERSION 3.20)
project(pontoon VERSION 0.2.0 LANGUAGES C)

include(cmake/Settings.cmake)
include(cmake/Targets.cmake)

# In dependency order: a folder includes only folders above it.
foreach(folder common rpc kv raft layouts dataplane client mds cli packaging)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(EXISTS ${PROJECT_SOURCE_DIR}/tests/bench)
  add_subdirectory(tests/bench EXCLUDE_FROM_ALL)
endif()
if(PONTOON_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
