// `numprobe msprobe` with op_generate, parse and data2db, and the commands that are refused.
#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

#include "base/error.h"
#include "cli/child_process.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/output.h"

namespace numprobe {
namespace {

struct ToolFlags {
  std::string input;
  std::string output = "./output";
  std::string type = "pt";
  std::string format = "auto";
  std::string mapping;
  std::string by_micro_step = "true";
  CheckOptions check;
};

void add_refused(CLI::App& app, const std::string& name, const std::string& reason) {
  app.add_subcommand(name, "Not supported")->allow_extras()->callback([name, reason] {
    throw Error(fmt::format("{} is not supported: {}", name, reason));
  });
}

void run_prompt_line(const std::string& line, const msprobe::Console& console) {
  CLI::App app("Looks at .npy and .pt files. End with exit.", "");
  app.require_subcommand(1);
  msprobe::TensorFilesRequest request;
  CLI::App* print_tensor = app.add_subcommand("pt", "Describe a file, and write it as text");
  print_tensor->add_option("-n,--name", request.target)->required();
  print_tensor->callback([&] { msprobe::describe_tensor_file(request.target, true, console); });
  CLI::App* compare = app.add_subcommand("cn", "Compare two files element by element");
  compare->add_option("-m,--my_dump_path", request.target)->required();
  compare->add_option("-g,--golden_dump_path", request.golden)->required();
  compare->add_option("-p,--print", request.most_printed);
  compare->add_option("--atol", request.atol, "(-al)");
  compare->add_option("--rtol", request.rtol, "(-rl)");
  compare->add_flag("-s,--save", request.saves_text);
  compare->callback([&] { msprobe::compare_tensor_files(request, console); });
  for (const char* name : {"cad", "vc", "dc"})
    add_refused(app, name, "it needs CANN. Use its msaccucmp.py on dumps of Ascend's kernels.");
  add_refused(app, "pk",
              "msprobe writes no .pkl files any more. Use `numprobe show DUMP --calls`.");
  std::vector<std::string> words = CLI::detail::split_up(line);
  for (std::string& word : words) {
    CLI::detail::remove_quotes(word);
    word = word == "-al" ? "--atol" : word == "-rl" ? "--rtol" : word;
  }
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) != 0) throw Error("The commands are pt, cn and exit.");
  }
}

// Returns the exit code.
int run_prompt(const msprobe::Console& console) {
  int code = kNothingFound;
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "Parse >>> ";
    if (!std::getline(std::cin, line) || CLI::detail::trim(line) == "exit") return code;
    try {
      if (!line.empty()) run_prompt_line(line, console);
    } catch (const Error& error) {
      console.warn(error.what());
      code = kCannotTell;
    }
  }
}

void add_parse(CLI::App& app, const msprobe::Console& console, int& code) {
  const auto flags = std::make_shared<ToolFlags>();
  CLI::App* command = app.add_subcommand(
      "parse", "Convert ATB's .bin files; in 8.x's spelling, a prompt to look at tensor files");
  command->add_option("-d,--dump_path", flags->input, "A .bin file, or a folder of them");
  command->add_option("-t,--type", flags->type, "(pt)")->check(CLI::IsMember({"pt", "npy"}));
  command->add_option("-o,--output_path", flags->output, "The folder for the files (./output)");
  command->callback([&app, &code, flags, console] {
    if (!flags->input.empty())
      return msprobe::convert_tensor_files(flags->input, flags->output, flags->type, console);
    if (app.count("--framework") == 0) throw Error("parse needs --dump_path.");
    code = run_prompt(console);
  });
}

void add_op_generate(CLI::App& app, const msprobe::Console& console) {
  const auto flags = std::make_shared<ToolFlags>();
  CLI::App* command = app.add_subcommand("op_generate", "Write a script that runs one API alone");
  command->add_option("-i,--config_input", flags->input, "JSON with dump_json_path and api_name")
      ->required();
  command->add_option("-o,--api_output_path", flags->output, "The folder for it (./output)");
  command
      ->add_option("--import", flags->check.imports,
                   "A module or a .py file that registers kernels")
      ->allow_extra_args(false);
  add_python(*command, flags->check.python, "The interpreter that has the framework");
  command->callback([flags, console] {
    msprobe::generate_script(flags->input, flags->output, flags->check, console);
  });
}

// Python has SQLite, which the program would otherwise have to link.
void add_data2db(CLI::App& app, const msprobe::Console& console, int& code) {
  const auto flags = std::make_shared<ToolFlags>();
  CLI::App* command =
      app.add_subcommand("data2db", "Put a dump's or a monitor's statistics into SQLite");
  command->add_option("--data", flags->input, "A dump, or a monitor's output folder")->required();
  command->add_option("--db", flags->output, "The folder for the databases")->required();
  command->add_option("--format", flags->format, "(auto)")
      ->check(CLI::IsMember({"auto", "dump", "monitor"}));
  command->add_option("--mapping", flags->mapping, "JSON that maps parts of names to others");
  command->add_option("--micro_step", flags->by_micro_step, "Count each as a step (true)")
      ->transform(CLI::IsMember({"true", "false"}, CLI::ignore_case));
  command->add_option("--process_num", flags->check.workers)->group("");
  add_python(*command, flags->check.python, "An interpreter that has numprobe");
  command->callback([&code, flags, console] {
    if (flags->check.workers > 1)
      console.warn("--process_num has no effect: one process reads all.");
    const int status =
        run_child({flags->check.python, "-m", "numprobe.msprobe.trends", flags->input,
                   flags->output, flags->format, flags->mapping, flags->by_micro_step},
                  {});
    code = status == 0 ? kNothingFound : kCannotTell;
  });
}

}  // namespace

void add_msprobe_tools(CLI::App& app, const msprobe::Console& console, int& code) {
  add_op_generate(app, console);
  add_parse(app, console, code);
  add_data2db(app, console, code);
  add_refused(
      app, "run_overflow_check",
      "it reads the overflow flag of an NPU. `numprobe msprobe acc_check` fails a call that "
      "makes NaN or Inf where its reference does not.");
  add_refused(app, "offline_dump",
              "it runs offline models through CANN. To record an ONNX model, use numprobe.onnx.");
  add_refused(app, "install_deps",
              "it builds Ascend's tools for offline models, which numprobe does not use.");
}

void warn_of_unused(const CLI::App& command, const msprobe::Console& console,
                    std::initializer_list<const char*> flags, std::string_view reason) {
  for (const char* flag : flags) {
    if (command.count(flag) > 0) console.warn(fmt::format("{} has no effect: {}.", flag, reason));
  }
}

}  // namespace numprobe
