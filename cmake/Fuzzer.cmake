# The parsers and what they need, under libFuzzer. It takes Clang.

file(GLOB parser_sources src/tensor/*.cpp src/kernels/*.cpp src/trace/*.cpp)
foreach(name import/npy import/pickle import/torch_file import/zip_archive import/kernels/ir
    import/step_builder
    checkpoint/safetensors checkpoint/mindspore_checkpoint checkpoint/torch_checkpoint
    settings/configuration settings/shell_script record/json_text report/text)
  list(APPEND parser_sources ${PROJECT_SOURCE_DIR}/src/${name}.cpp)
endforeach()
add_executable(fuzzer ${PROJECT_SOURCE_DIR}/tests/fuzz/fuzzer.cpp ${parser_sources})
compile_in_groups(fuzzer)
target_include_directories(fuzzer PRIVATE src)
# RapidJSON 1.1.0 has a member that never compiled, and adds to null pointers.
target_compile_options(fuzzer PRIVATE -O1 -g1 -w -fsanitize=fuzzer -fdelayed-template-parsing
  -fno-sanitize=pointer-overflow)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
target_link_libraries(fuzzer PRIVATE fmt::fmt hwy::hwy ${DEFLATE_LIBRARY} ${YAML_TARGET} ${ZIP_LIBRARY})
