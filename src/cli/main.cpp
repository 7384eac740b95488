#include <mimalloc.h>
#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>

#include "base/text.h"
#include "cli/commands.h"
#include "kernels/summary_blocks.h"

namespace numprobe {
namespace {

int dispatch(int argc, char** argv) {
  if (argc > 1 && argv[1] == std::string_view("msprobe")) {
    return msprobe_command({argv + 2, argv + argc});
  }
  CLI::App app("numprobe finds the operator where two runs of a model diverge.", "numprobe");
  app.set_version_flag("--version",
                       std::string("numprobe " NUMPROBE_VERSION " (") + simd_target() + ")");
  app.require_subcommand(0, 1);
  int code = kCannotTell;
  add_run(app, code);
  add_compare(app, code);
  add_nan(app, code);
  add_check(app, code);
  add_sensitivity(app, code);
  add_monitor(app, code);
  add_config(app, code);
  add_show(app, code);
  add_map(app, code);
  add_export(app, code);
  app.add_subcommand("msprobe", "Run msprobe's commands, with its flags and its files");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kNothingFound : kCannotTell;
  }

  if (app.get_subcommands().empty()) std::fputs(app.help().c_str(), stderr);
  return code;
}

}  // namespace
}  // namespace numprobe

int main(int argc, char** argv) {
// A step of a million calls takes GBs, and faulting those in by 4 kB is half of its time.
#ifndef __SANITIZE_ADDRESS__
  mi_option_enable(mi_option_large_os_pages);
#endif
  try {
    return numprobe::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "numprobe: %s\n", numprobe::printable(error.what()).c_str());
    return numprobe::kCannotTell;
  }
}
