#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/output.h"
#include "dialects/kernel_dump/dump_folder.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

struct MapArguments {
  std::string dump;
  std::vector<std::string> ir;
  std::optional<std::string> json;
};

struct MappedKernel {
  std::string name;
  const IrNode* node = nullptr;
  const IrNode* forward = nullptr;
  const IrFrame* source = nullptr;  // The innermost line outside MindSpore, or else inside it.
};

std::vector<MappedKernel> map_kernels(const DumpFolders& folders, const KernelMap& map,
                                      Unread& unread) {
  std::vector<MappedKernel> kernels;
  std::unordered_set<std::string> seen;
  for (const auto& steps : folders | std::views::values) {
    for (const auto& step : steps | std::views::values) {
      for (const DumpedTensor& tensor : list_dumped(step, unread)) {
        if (tensor.is_weight() || !seen.insert(file_spelling(tensor.kernel)).second) continue;
        MappedKernel& kernel =
            kernels.emplace_back(MappedKernel{tensor.kernel, map.find(tensor.kernel)});
        if (kernel.node == nullptr) continue;
        kernel.name = kernel.node->scope;
        kernel.forward = map.forward_of(*kernel.node);
        for (const IrFrame& frame : map.stack_of(*kernel.node)) {
          if (!frame.in_framework() || kernel.source == nullptr || kernel.source->in_framework())
            kernel.source = &frame;
        }
      }
    }
  }
  return kernels;
}

std::string to_text(const std::vector<MappedKernel>& kernels) {
  std::string text;
  for (const MappedKernel& kernel : kernels) {
    const IrFrame* source = kernel.source;
    text += printable(kernel.name) + "\n    ";
    text += source != nullptr
                ? printable(fmt::format("{}:{}  {}", source->file, source->line, source->code))
            : kernel.node != nullptr ? "the IR gives it no line"
                                     : "not in the IR";
    text += '\n';
  }
  return text;
}

std::string to_json(const std::vector<MappedKernel>& kernels, const KernelMap& map) {
  JsonWriter json;
  const auto write_frame = [&](const IrFrame& frame) {
    json.object([&] {
      json.key("file").value(frame.file);
      json.key("line").value(frame.line);
      json.key("code").value(frame.code);
    });
  };
  json.object([&] {
    json.key("kernels").array(kernels, [&](const MappedKernel& kernel) {
      json.object([&] {
        json.key("name").value(kernel.name);
        json.key("module").value(module_in_scope(kernel.name));
        json.key("forward").text_or_null(kernel.forward != nullptr ? kernel.forward->scope : "");
        json.key("source");
        kernel.source != nullptr ? write_frame(*kernel.source) : json.null();
        json.key("stack").array(
            kernel.node != nullptr ? map.stack_of(*kernel.node) : std::vector<IrFrame>{},
            write_frame);
      });
    });
  });
  return json.text();
}

// So that `compare` and `nan` find it.
void keep_with_dump(const fs::path& ir, const fs::path& dump) {
  const fs::path kept = added_ir_folder(dump) / ir.filename().replace_extension(".ir");
  fs::create_directories(kept.parent_path());
  if (!fs::exists(kept) || !fs::equivalent(ir, kept))
    fs::copy_file(ir, kept, fs::copy_options::overwrite_existing);
}

int map_command(const MapArguments& arguments) {
  const DumpFolders folders = find_dump_folders(arguments.dump);
  if (folders.empty())
    throw Error(fmt::format("{} holds no kernels that MindSpore dumped.", arguments.dump));
  KernelMap map;
  Unread unread;
  std::vector<fs::path> given;
  for (const std::string& path : arguments.ir)
    std::ranges::copy(ir_files_at(path), std::back_inserter(given));
  for (const fs::path& file : given) map.add(file);
  if (arguments.ir.empty()) {
    for (const int rank : folders | std::views::keys)
      add_ir_of_dump(map, arguments.dump, rank, unread);
  }
  const std::vector<MappedKernel> kernels = map_kernels(folders, map, unread);
  print_caveats(unread.caveats());
  const auto mapped =
      std::ranges::count_if(kernels, [](auto& one) { return one.source != nullptr; });
  if (mapped == 0) {
    throw Error(
        "No dumped kernel is in the IR. Run the same script with MS_DEV_SAVE_GRAPHS=1, and give "
        "--ir the folder that it writes.");
  }
  for (const fs::path& file : given) keep_with_dump(file, arguments.dump);
  if (arguments.json != "-") {
    print(fmt::format("{}\n{} of {} have a source line.\n", to_text(kernels), grouped(mapped),
                      counted(std::ssize(kernels), "kernel")));
  }
  if (arguments.json) write_json(*arguments.json, to_json(kernels, map));
  return kNothingFound;
}

}  // namespace

void add_map(CLI::App& app, int& code) {
  CLI::App& command =
      *app.add_subcommand("map", "Tie each kernel that MindSpore dumped to its source line");
  auto& arguments = run_when_parsed(command, code, map_command);
  command.add_option("dump", arguments.dump, "The dump's folder")->required();
  add_list(command, "--ir", arguments.ir, "PATH",
           "An .ir file or a folder of them, if the dump has none; a copy is kept with the dump");
  add_value(command, "--json", arguments.json, "FILE", kJsonHelp);
}

}  // namespace numprobe
