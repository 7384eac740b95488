#include "check/worker_pool.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <memory>
#include <system_error>

#include "base/error.h"

namespace numprobe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::minutes kStartTimeout{10};
constexpr std::string_view kStillWorking = "working\n";

class WorkerProcess {
 public:
  explicit WorkerProcess(std::vector<std::string> command) {
    std::vector<char*> words;
    words.reserve(command.size() + 1);
    for (std::string& word : command) words.push_back(word.data());
    words.push_back(nullptr);
    std::array<int, 2> ends{};
    pid_ = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? fork() : -1;
    if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a worker");
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      // Ctrl-C is for the parent, and standard output for its result.
      setpgid(0, 0);
      dup2(STDERR_FILENO, STDOUT_FILENO);
      dup2(ends[1], kWorkerSocket);
      fcntl(kWorkerSocket, F_SETFD, 0);
      execvp(words[0], words.data());
      _exit(127);
    }
    close(ends[1]);
    socket = ends[0];
  }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() {
    end();
    close(socket);
  }

  // Returns how it ended.
  std::string end() {
    if (pid_ == 0) return "";
    kill(-pid_, SIGKILL);
    kill(pid_, SIGKILL);
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                               : fmt::format("exit code {}", WEXITSTATUS(status));
  }

  void give(const std::string& next) {
    task = next;
    since = Clock::now();
    send(socket, (task + '\n').c_str(), task.size() + 1, MSG_NOSIGNAL);
  }

  // Returns false once it has gone.
  bool receive() {
    std::array<char, 4096> buffer{};
    const ssize_t count = read(socket, buffer.data(), buffer.size());
    if (count > 0) received.append(buffer.data(), static_cast<size_t>(count));
    return count > 0 || (count < 0 && errno == EINTR);
  }

  int socket = -1;
  std::string task;  // Empty while it starts.
  std::string received;
  Clock::time_point since = Clock::now();

 private:
  pid_t pid_ = 0;
};

class Pool {
 public:
  explicit Pool(const PoolWork& work)
      : work_(work), workers_(std::min(work.commands.size(), work.tasks.size())) {}

  void run() {
    while (done_ < work_.tasks.size()) {
      std::vector<pollfd> sockets;
      for (size_t i = 0; i < workers_.size(); ++i) {
        if (!workers_[i] && next_ < work_.tasks.size())
          workers_[i] = std::make_unique<WorkerProcess>(work_.commands[i]);
        sockets.push_back({workers_[i] ? workers_[i]->socket : -1, POLLIN, 0});
      }
      poll(sockets.data(), sockets.size(), 100);
      work_.tick();
      for (size_t i = 0; i < workers_.size(); ++i) {
        if (workers_[i] && !serve(*workers_[i], sockets[i].revents != 0, work_.commands[i][0]))
          workers_[i].reset();
      }
    }
  }

 private:
  // Returns whether the worker goes on.
  bool serve(WorkerProcess& worker, bool is_readable, const std::string& program) {
    const bool is_alive = !is_readable || worker.receive();
    // A compiled region takes many compilations, and each has its own time.
    for (; worker.received.starts_with(kStillWorking); worker.since = Clock::now())
      worker.received.erase(0, kStillWorking.size());
    const bool is_late =
        Clock::now() - worker.since > (worker.task.empty() ? kStartTimeout : work_.timeout);
    if (worker.received.ends_with('\n')) {
      const std::string line = std::exchange(worker.received, "");
      if (const std::optional<CaseResult> outcome = CaseResult::parse(line)) {
        finish(*outcome);
      } else if (line != "ready\n") {
        throw Error(line.substr(0, line.size() - 1));
      }
      if (next_ == work_.tasks.size()) return false;
      worker.give(work_.tasks[next_++]);
      return true;
    }
    if (is_alive && !is_late) return true;
    const std::string end = worker.end();
    if (worker.task.empty()) {
      throw Error(
          fmt::format("The worker did not start ({}). {} must be a Python with numprobe and the "
                      "run's framework; choose another with --python.",
                      end, program));
    }
    CaseResult outcome;
    outcome.task = worker.task;
    outcome.flaw =
        is_alive
            ? flaw_of(Cause::kHang,
                      fmt::format("It did not return within {:g} s.", work_.timeout.count()))
            : flaw_of(Cause::kCrash, fmt::format("It ended the process that ran it: {}.", end));
    finish(outcome);
    return false;
  }

  void finish(const CaseResult& outcome) {
    ++done_;
    work_.take(outcome);
  }

  const PoolWork& work_;
  std::vector<std::unique_ptr<WorkerProcess>> workers_;
  size_t next_ = 0;
  size_t done_ = 0;
};

}  // namespace

void run_pool(const PoolWork& work) { Pool(work).run(); }

}  // namespace numprobe
