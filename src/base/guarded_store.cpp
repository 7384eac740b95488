#include "base/guarded_store.h"

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <mutex>

namespace numprobe {

// A signal handler is one for the process, and can be handed nothing but through statics.
struct BusErrorHandler {
  static inline thread_local GuardedStore* active = nullptr;

  static inline struct sigaction previous{};
  static inline std::mutex installing;

  static void install() {
    const std::scoped_lock lock(installing);
    struct sigaction own{};
    struct sigaction replaced{};
    own.sa_sigaction = &handle;
    own.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &own, &replaced);
    if (replaced.sa_sigaction != &handle) previous = replaced;
  }

  static void handle(int signal, siginfo_t* details, void* /*context*/) {
    GuardedStore* store = active;
    if (store != nullptr && !store->has_failed_ &&
        mmap(store->mapping_.data(), store->mapping_.size(), PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {
      store->has_failed_ = true;
      return;
    }
    // That handler may hand the signal back, and the default must end it then.
    sigaction(SIGBUS, &previous, nullptr);
    previous = {};
    // A fault comes again by itself, and a signal that was sent does not.
    if (details->si_code <= 0) raise(signal);
  }
};

void GuardedStore::prepare() { BusErrorHandler::install(); }

GuardedStore::GuardedStore(std::span<std::byte> mapping) : mapping_(mapping) {
  BusErrorHandler::active = this;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

GuardedStore::~GuardedStore() { BusErrorHandler::active = nullptr; }

bool GuardedStore::has_failed() const {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return has_failed_;
}

}  // namespace numprobe
