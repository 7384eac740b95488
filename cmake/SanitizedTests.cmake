# The C++ tests with sanitizers. Only the code that they exercise is compiled again; the rest comes
# from the plain engine.
function(add_sanitized_tests target sanitizers)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${target} ${sources})
  compile_in_groups(${target})
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${target} PRIVATE -O0 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS
    -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_compile_definitions(${target} PRIVATE NUMPROBE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_link_options(${target} PRIVATE -fsanitize=${sanitizers})
  target_link_libraries(${target} PRIVATE engine GTest::gmock_main)
endfunction()

add_sanitized_tests(sanitized_tests address,undefined tests/cpp/*.cpp src/tensor/*.cpp
  src/kernels/*.cpp src/trace/*.cpp src/record/*.cpp src/analysis/*.cpp src/analysis/*/*.cpp
  src/import/*.cpp src/import/kernels/*.cpp src/checkpoint/*.cpp src/settings/*.cpp)
# These take a third of the time to compile, and AddressSanitizer reports a bad pointer that is used.
target_compile_options(sanitized_tests PRIVATE -fno-sanitize=null,vptr,alignment,pointer-overflow
  -fno-sanitize-address-use-after-scope)
add_sanitized_tests(thread_tests thread tests/cpp/threads_test.cpp src/kernels/*.cpp src/trace/*.cpp)
# The writer's fence orders its bytes for other processes, which the sanitizer does not follow.
target_compile_options(thread_tests PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
