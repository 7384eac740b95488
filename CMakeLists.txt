cmake_minimum_required(VERSION 3.22)
project(numprobe VERSION 0.1.0 LANGUAGES CXX)

option(NUMPROBE_PYTHON "Build the Python extension" ON)
option(NUMPROBE_TESTS "Build the C++ tests" OFF)
option(NUMPROBE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(NUMPROBE_FUZZ "Build the fuzzer of the parsers" OFF)
set(NUMPROBE_CUDA AUTO CACHE STRING "Build the CUDA kernel: ON, OFF, or AUTO if there is nvcc")
option(NUMPROBE_UNITY "Compile each layer as one file, which is several times quicker" ON)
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

set(NUMPROBE_OPTIMISATION -O2 CACHE STRING "Of a release build, but for the kernels")
set(CMAKE_CXX_FLAGS_RELEASE "${NUMPROBE_OPTIMISATION} -DNDEBUG")

include(cmake/Dependencies.cmake)

set(numprobe_warnings -Wall -Wextra -Wshadow $<$<BOOL:${NUMPROBE_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 sees overlapping copies in plain std::string code.
  list(APPEND numprobe_warnings -Wno-restrict)
endif()
if(NUMPROBE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -g1)
  add_link_options(-fsanitize=address,undefined)
endif()
if(NUMPROBE_FUZZ)
  # RapidJSON 1.1.0 has a member that never compiled, and adds to null pointers.
  add_compile_options(-O1 -w -fsanitize=fuzzer-no-link -fdelayed-template-parsing
    -fno-sanitize=pointer-overflow)
endif()

include(cmake/Layers.cmake)

sources_in(cli_sources cli
  analysis_commands check_command child_process main map_command monitor_command msprobe_command
    msprobe_compare msprobe_tools run_command)
add_executable(numprobe ${cli_sources})
expose_folder(numprobe cli)
target_link_libraries(numprobe PRIVATE msprobe_layer follow_layer CLI11::CLI11)
# The sanitizers bring their own allocator.
if(NOT NUMPROBE_SANITIZE)
  target_link_libraries(numprobe PRIVATE ${MIMALLOC_LIBRARY})
endif()
if(SKBUILD)
  install(TARGETS numprobe RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS numprobe)
endif()

add_library(numprobe_step_hooks MODULE src/step_hooks/exports.cpp src/step_hooks/step_marks.cpp)
set_source_files_properties(src/step_hooks/exports.cpp tests/step_hooks/host.cpp PROPERTIES
  COMPILE_DEFINITIONS _GLIBCXX_USE_CXX11_ABI=0)
expose_folder(numprobe_step_hooks step_hooks)
target_link_libraries(numprobe_step_hooks PRIVATE dialects_layer)
target_link_options(numprobe_step_hooks PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/step_hooks/exports.map")
install(TARGETS numprobe_step_hooks LIBRARY DESTINATION numprobe)

if(NUMPROBE_PYTHON)
  find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  sources_in(binding_sources bindings
    argument_reader bind_analysis bind_device bind_export bind_following bind_graphs bind_monitor bind_msprobe
    bind_recording bind_replay capture dlpack_exchange module observer stack_reader tensor_reader)
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${binding_sources})
  expose_folder(_native bindings)
  expose_folder(_native cuda)
  target_include_directories(_native PRIVATE python/numprobe/torch)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(_native PRIVATE msprobe_layer cluster_layer follow_layer)
  install(TARGETS _native LIBRARY DESTINATION numprobe)
  add_custom_target(python_modules DEPENDS _native)
  if(NUMPROBE_CUDA)
    include(cmake/Cuda.cmake)
  endif()
endif()

if(NUMPROBE_TESTS)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(engine_tests ${test_sources})
  expose_folder(engine_tests cuda)
  # The tests' own code need not be fast, and GoogleTest's macros are slow to optimise.
  target_compile_options(engine_tests PRIVATE -O0)
  target_compile_definitions(engine_tests PRIVATE NUMPROBE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_link_libraries(engine_tests PRIVATE msprobe_layer hwy::hwy GTest::gmock_main)

  add_executable(step_hooks_host tests/step_hooks/host.cpp)
  target_link_libraries(step_hooks_host PRIVATE ${CMAKE_DL_LIBS})

  if(NOT NUMPROBE_SANITIZE)
    include(cmake/ThreadTests.cmake)
  endif()
endif()

if(NUMPROBE_FUZZ)
  add_executable(fuzzer tests/fuzz/fuzzer.cpp)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzzer PRIVATE msprobe_layer)
endif()
