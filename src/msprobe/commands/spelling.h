// How msprobe's result files spell names and values.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "msprobe/dump/dump_file.h"

namespace numprobe::msprobe {

inline constexpr std::string_view kNotAvailable = "N/A";

// "input", "parameters", "output", "parameters_grad" or "debug".
std::string_view side_name(const DumpEntry& entry, const DumpLeaf& leaf);

// Such as "Functional.linear.0.forward.input.1".
std::string row_name(const DumpEntry& entry, const DumpLeaf& leaf);

// The op, peer and tag of a P2POp, which describe its tensor and have no rows.
inline bool is_p2p_field(const DumpLeaf& leaf) {
  return leaf.kind == DumpLeaf::Kind::kScalar && leaf.type.empty();
}

// Such a field of the P2POp that holds `tensor`; "None" if there is none.
std::string p2p_field(const DumpEntry& entry, const DumpLeaf& tensor, std::string_view key);

std::string dtype_text(const DumpLeaf& leaf);
std::string shape_text(const DumpLeaf& leaf);
std::string checksum_text(const DumpLeaf& leaf);

// As Python prints a list of texts.
std::string python_list(const std::vector<std::string_view>& items);

std::string json_string(std::string_view text);
std::string json_list(const std::vector<std::string_view>& items);

std::vector<std::string_view> frame_texts(const std::vector<DumpFrame>* stack);

// Creates `folder`, and returns the path in it. Throws Error.
std::filesystem::path result_path(const std::filesystem::path& folder, const std::string& name);

// The time in the names of files: "20260131235959", or in nanoseconds since 1970.
std::string time_stamp();
std::string nanosecond_stamp();

}  // namespace numprobe::msprobe
