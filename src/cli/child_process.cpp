#include "cli/child_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace numprobe {
namespace {

constexpr int kNotFound = 127;
constexpr int kSignalBase = 128;

[[noreturn]] void exec_command(std::vector<std::string> command,
                               const std::map<std::string, std::string>& environment) {
  // Killing numprobe must not leave the training running.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  std::perror(("numprobe: cannot start " + command[0]).c_str());
  _exit(kNotFound);
}

}  // namespace

int run_child(const std::vector<std::string>& command,
              const std::map<std::string, std::string>& environment) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2})
    sigaddset(&watched, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &before);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &before, nullptr);
    exec_command(command, environment);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t received{};
    const int signal = sigwaitinfo(&watched, &received);
    // What the terminal sends, such as Ctrl-C, has reached the child by itself.
    if (signal > 0 && signal != SIGCHLD && received.si_code != SI_KERNEL) kill(child, signal);
  }
  return WIFSIGNALED(status) ? kSignalBase + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace numprobe
