# The engine's layers, from the bottom up. docs/architecture.md says what each is for.

# A layer sees the headers of its own folder and of the layers that it USES, directly or through
# others. No other is on its include path, so a wrong include fails the build.
function(expose_folder target folder)
  set(root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${folder} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
  target_compile_options(${target} PRIVATE ${numprobe_warnings})
  # Parsing the standard headers is most of what a file costs.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${NUMPROBE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

function(sources_in variable folder)
  list(TRANSFORM ARGN REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/${folder}/\\0.cpp")
  set(${variable} ${ARGN} PARENT_SCOPE)
endfunction()

function(add_layer name)
  cmake_parse_arguments(LAYER "" "" "USES;LIBRARIES;SOURCES" ${ARGN})
  sources_in(sources ${name} ${LAYER_SOURCES})
  add_library(${name}_layer STATIC ${sources})
  expose_folder(${name}_layer ${name})
  list(TRANSFORM LAYER_USES APPEND _layer)
  target_link_libraries(${name}_layer PUBLIC ${LAYER_USES} PRIVATE ${LAYER_LIBRARIES})
endfunction()

add_layer(base LIBRARIES ${CSV_LIBRARY} ${XLSX_LIBRARY} ${ZIP_LIBRARY} ${CMAKE_DL_LIBS}
  SOURCES csv file guarded_store json_text number_set sheet_file text workers zip_archive)
add_layer(tensor USES base
  SOURCES dtype layout sketch summary)
add_layer(kernels USES tensor LIBRARIES hwy::hwy ${DEFLATE_LIBRARY}
  SOURCES checksum device_piece difference distribution row_major_reader row_sketcher summarize summary_blocks)
add_layer(trace USES kernels LIBRARIES ${DEFLATE_LIBRARY}
  SOURCES call definitions encoding format name_patterns record_log run step step_decoder step_ring
    tensor_store trace trace_index trace_writer)
add_layer(record USES trace
  SOURCES backlog call_recorder call_tree call_writer graph_modules keep_triggers kernel_dump_options
    options recorder row_choice selection split summary_source value_table)
add_layer(import USES trace
  SOURCES npy pickle statistics step_builder torch_file)
add_layer(graph USES trace
  SOURCES data_flow dialect graph kernel_precision loss_scale magnitude module_boundaries
    operator_table recomputation synonyms whole_tensors)
add_layer(dialects USES graph import record
  SOURCES aten kernel_dump/dump_folder kernel_dump/ir kernel_dump/kernel_dump kernel_dump/kernel_map
    mindspore mindspore_arguments onnx standard_reader)
add_layer(result USES trace
  SOURCES comparison finding)
add_layer(match USES graph
  SOURCES arguments boundary_gradients folding measure module_names module_pairing operator_pairing
    packing pairing tied_weights)
add_layer(follow USES match record
  SOURCES follower golden_run golden_step live_step module_cursor replacement)
add_layer(tokens USES match result
  SOURCES alignment columns gradient_judge limits model_inputs packing_faults passes row_judge row_layout sequences
    stretches token_comparison token_finding walk)
add_layer(judge USES tokens
  SOURCES accounting advice arrival_judge attributes audit blame carried_errors doubts epsilon_judge
    error_model error_track explanation followed_report host_numbers location masked_rows norm_test
    one_sided_judge operator_judge outcome_pairing outcomes own_errors placement propagation
    rank_comparer region replicas run_comparison scopes state_judge step_diff token_blame
    tolerance_judge totals update_judge verdict)
add_layer(nan USES graph result
  SOURCES origin propagation search)
add_layer(check USES graph import record result
  SOURCES accuracy case case_reader case_result check disturbance encoding figures graph_judge
    kernel_judge operands reproduction sensitivity synthesis trial worker_pool)
add_layer(monitor USES match record result
  SOURCES alerts control drift health monitor monitor_options observation tables
    training_comparison)
add_layer(settings USES result
  SOURCES configuration differences pack shell_script)
add_layer(checkpoint USES import match result
  SOURCES checkpoint checkpoint_comparison distributed_checkpoint megatron mindspore_checkpoint
    safetensors tensor_pair torch_checkpoint)
add_layer(compare USES judge monitor settings checkpoint
  SOURCES any_comparison)
add_layer(cluster USES compare nan
  SOURCES cluster serving)
add_layer(report USES compare nan check
  SOURCES alert_lines json listing listing_json sheets terminal)
add_layer(page USES report LIBRARIES ${DEFLATE_LIBRARY}
  SOURCES page parts step_view tensor_picture)
add_layer(msprobe USES page dialects LIBRARIES ${EXPAT_LIBRARY}
  SOURCES commands/acc_check commands/code_mapping commands/compare commands/config_check
    commands/earliest commands/entry_matching commands/file_pairs commands/first_difference
    commands/folder_compare commands/gap commands/grad_probe commands/graph_visualize commands/inspect_tensors
    commands/monitor_v2 commands/op_generate commands/parse commands/single_compare export/crop
    commands/atb_compare commands/mappings commands/merge_result commands/overflow_check
    commands/engine_compare commands/engine_pairs
    commands/short_names dump/atb_tensor export/loaded_inputs
    commands/precision_compare commands/result_table commands/rows commands/spelling
    commands/statistic_metrics commands/tensor_metrics commands/trainer_monitor commands/xlsx_reader
    dump/api_signature dump/cases dump/dialect dump/dump_context dump/dump_file dump/dump_step
    dump/dump_tree dump/entry_name dump/json_members dump/leaf_values dump/reader
    export/difference_check export/dump_config export/dump_writer export/entries export/entry_choice
    export/entry_writer export/free_benchmark export/tensor_files)

target_include_directories(base_layer SYSTEM PUBLIC ${RAPIDJSON_HEADERS})
target_compile_definitions(base_layer PUBLIC NUMPROBE_VERSION="${PROJECT_VERSION}")
target_link_libraries(base_layer PUBLIC fmt::fmt ${YAML_TARGET} Threads::Threads)

# The kernels read one tensor's memory as numbers and as bits. With its default grouping and order
# of their instructions GCC runs out of registers. Only they gain from -O3.
set_target_properties(kernels_layer PROPERTIES UNITY_BUILD OFF)
target_compile_options(kernels_layer PRIVATE $<IF:$<CONFIG:Release>,-O3,-O1> -fno-strict-aliasing
  "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-reassoc;-fno-tree-ter>")

include(cmake/WebFiles.cmake)
target_sources(page_layer PRIVATE ${PROJECT_BINARY_DIR}/web_files.cpp)
