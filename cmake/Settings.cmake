option(PONTOON_TESTS "Build the unit tests and the simulator" OFF)
option(PONTOON_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(PONTOON_FUZZ "Let coverage guide the fuzzers; needs clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_definitions(_GNU_SOURCE PONTOON_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wformat=2 -fstack-protector-strong -fno-omit-frame-pointer)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

if(PONTOON_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
# Rows are decoded by many small functions in other files. Tests are spared the slower links.
if(NOT PONTOON_SANITIZE AND NOT PONTOON_TESTS AND NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
endif()
if(PONTOON_FUZZ)
  # Unlike gcc, clang warns of fields that an inner initializer leaves zero.
  add_compile_options(-fsanitize=fuzzer-no-link -Wno-missing-field-initializers)
endif()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
