cmake_minimum_required(VERSION 3.22)
project(numprobe VERSION 0.1.0 LANGUAGES CXX)

option(NUMPROBE_PYTHON "Build the Python extension" ON)
option(NUMPROBE_TESTS "Build the C++ tests" OFF)
option(NUMPROBE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(NUMPROBE_FUZZ "Build the fuzzer of the parsers" OFF)
set(NUMPROBE_CUDA AUTO CACHE STRING "Build the CUDA kernel: ON, OFF, or AUTO if there is nvcc")
option(NUMPROBE_UNITY "Compile whole folders as one file, which is several times quicker" ON)
option(NUMPROBE_WERROR "Fail on warnings" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Only the kernels gain from -O3, and it makes the rest slow to build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# CI measures no speed, and saves a third of the build with -Og.
string(APPEND CMAKE_CXX_FLAGS_RELEASE " $ENV{NUMPROBE_RELEASE_FLAGS}")

include(cmake/Dependencies.cmake)

set(numprobe_warnings -Wall -Wextra -Wshadow $<$<BOOL:${NUMPROBE_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 sees overlapping copies in plain std::string code.
  list(APPEND numprobe_warnings -Wno-restrict)
endif()
if(NUMPROBE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

# Parsing the standard headers is most of what a file costs, so a folder is compiled as one file, and
# so is each of these groups. The sanitized tests replace whole groups of the engine.
set(unity_groups "analysis" "msprobe|import/msprobe|export" "record|import|checkpoint|settings"
  "monitor|replay|report|page|cluster")

function(compile_in_groups target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${NUMPROBE_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    foreach(folders IN LISTS unity_groups)
      if(folder MATCHES "^src/(${folders})(/|$)")
        set(folder ${folders})
        break()
      endif()
    endforeach()
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

file(GLOB engine_sources CONFIGURE_DEPENDS
  src/tensor/*.cpp src/kernels/*.cpp src/trace/*.cpp src/record/*.cpp src/analysis/*.cpp
  src/analysis/*/*.cpp src/import/*.cpp src/import/*/*.cpp src/export/*.cpp src/msprobe/*.cpp
  src/replay/*.cpp src/monitor/*.cpp src/settings/*.cpp src/checkpoint/*.cpp src/report/*.cpp
  src/page/*.cpp src/cluster/*.cpp)
add_library(engine STATIC ${engine_sources})
compile_in_groups(engine)
include(cmake/WebFiles.cmake)
target_sources(engine PRIVATE ${PROJECT_BINARY_DIR}/web_files.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/*.cpp)
# The kernels read one tensor's memory as numbers and as bits. With its default grouping and order
# of their instructions GCC runs out of registers.
set(gcc_kernel_options -fno-tree-reassoc -fno-tree-ter)
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS
  "$<$<AND:$<CONFIG:Release>,$<STREQUAL:$<TARGET_PROPERTY:NAME>,engine>>:-O3>;-fno-strict-aliasing;$<$<CXX_COMPILER_ID:GNU>:${gcc_kernel_options}>")
target_include_directories(engine PUBLIC src)
target_include_directories(engine SYSTEM PUBLIC ${RAPIDJSON_HEADERS})
target_compile_definitions(engine PUBLIC NUMPROBE_VERSION="${PROJECT_VERSION}")
target_compile_options(engine PRIVATE ${numprobe_warnings})
target_link_libraries(engine
  PUBLIC fmt::fmt hwy::hwy Threads::Threads
  PRIVATE ${CSV_LIBRARY} ${DEFLATE_LIBRARY} ${EXPAT_LIBRARY} ${XLSX_LIBRARY} ${YAML_TARGET}
    ${ZIP_LIBRARY} ${CMAKE_DL_LIBS})

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(numprobe ${cli_sources})
compile_in_groups(numprobe)
target_compile_options(numprobe PRIVATE ${numprobe_warnings})
target_link_libraries(numprobe PRIVATE ${MIMALLOC_LIBRARY} engine CLI11::CLI11)
if(SKBUILD)
  install(TARGETS numprobe RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS numprobe)
endif()

add_library(numprobe_step_hooks MODULE src/step_hooks/exports.cpp src/step_hooks/step_marks.cpp)
set_source_files_properties(src/step_hooks/exports.cpp tests/step_hooks/host.cpp PROPERTIES
  COMPILE_DEFINITIONS _GLIBCXX_USE_CXX11_ABI=0)
target_compile_options(numprobe_step_hooks PRIVATE ${numprobe_warnings})
target_link_libraries(numprobe_step_hooks PRIVATE engine)
target_link_options(numprobe_step_hooks PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/step_hooks/exports.map")
install(TARGETS numprobe_step_hooks LIBRARY DESTINATION numprobe)

if(NUMPROBE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cpp)
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${binding_sources})
  compile_in_groups(_native)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(_native PRIVATE ${numprobe_warnings})
  target_link_libraries(_native PRIVATE engine)
  install(TARGETS _native LIBRARY DESTINATION numprobe)
  add_custom_target(python_modules DEPENDS _native)
  if(NUMPROBE_CUDA)
    include(cmake/Cuda.cmake)
  endif()
endif()

if(NUMPROBE_TESTS)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(engine_tests ${test_sources})
  compile_in_groups(engine_tests)
  # The tests' own code need not be fast, and GoogleTest's macros are slow to optimise.
  target_compile_options(engine_tests PRIVATE ${numprobe_warnings} -O0)
  target_compile_definitions(engine_tests PRIVATE NUMPROBE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_link_libraries(engine_tests PRIVATE engine GTest::gmock_main)

  add_executable(step_hooks_host tests/step_hooks/host.cpp)
  target_link_libraries(step_hooks_host PRIVATE ${CMAKE_DL_LIBS})

  if(NOT NUMPROBE_SANITIZE)
    include(cmake/SanitizedTests.cmake)
  endif()
endif()

if(NUMPROBE_FUZZ)
  include(cmake/Fuzzer.cmake)
endif()
