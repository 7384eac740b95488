# The tests of threads under ThreadSanitizer, with the layers that they use compiled again.

add_executable(thread_tests tests/cpp/threads_test.cpp)
foreach(layer base tensor kernels trace)
  get_target_property(sources ${layer}_layer SOURCES)
  target_sources(thread_tests PRIVATE ${sources})
endforeach()
set_target_properties(thread_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
# The writer's fence orders its bytes for other processes, which the sanitizer does not follow.
target_compile_options(thread_tests PRIVATE -O0 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS -fsanitize=thread
  -fno-strict-aliasing $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
target_link_options(thread_tests PRIVATE -fsanitize=thread)
target_link_libraries(thread_tests PRIVATE trace_layer hwy::hwy GTest::gmock_main)
