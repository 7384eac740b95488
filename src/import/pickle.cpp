#include "import/pickle.h"

#include <fmt/format.h>

#include <unordered_map>

#include "base/error.h"

namespace numprobe {
namespace {

using Kind = Pickled::Kind;

// The opcodes have the names that Python's pickletools gives them.
class Unpickler {
 public:
  Unpickler(std::span<const std::byte> bytes, std::deque<Pickled>& objects, size_t most_bytes)
      : rest_(reinterpret_cast<const char*>(bytes.data()), bytes.size()),
        size_(bytes.size()),
        most_bytes_(most_bytes),
        objects_(objects) {}

  [[nodiscard]] size_t bytes_read() const { return size_ - rest_.size(); }

  const Pickled& run() {
    constexpr uint64_t kStop = '.';
    for (uint64_t code = number(1); code != kStop; code = number(1)) {
      if (bytes_read() > most_bytes_ || objects_.size() > kMostObjects) {
        throw Error(fmt::format("its pickle is over {} MiB, or has over 4 million objects",
                                most_bytes_ >> 20));
      }
      if (!push_constant(code) && !combine(code)) {
        throw Error(
            fmt::format("its pickle has opcode {:#x}, which plain data does not need", code));
      }
    }
    return top();
  }

 private:
  [[noreturn]] static void fail() { throw Error("its pickle is damaged"); }

  std::string_view take(size_t size) {
    if (size > rest_.size()) fail();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string line() {
    std::string text(take(rest_.find('\n')));
    take(1);
    return text;
  }

  uint64_t number(size_t size) {
    if (size > sizeof(uint64_t)) fail();
    uint64_t value = 0;
    take(size).copy(reinterpret_cast<char*>(&value), size);
    return value;
  }

  int64_t signed_number(size_t size) {
    const uint64_t value = number(size);
    const size_t unused = 64 - 8 * size;
    return size == 0 ? 0 : static_cast<int64_t>(value << unused) >> unused;
  }

  Pickled& top() {
    if (stack_.empty()) fail();
    return *stack_.back();
  }

  std::vector<const Pickled*> pop(size_t count) {
    if (count > stack_.size()) fail();
    std::vector<const Pickled*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) fail();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  Pickled& push(Kind kind) {
    stack_.push_back(&objects_.emplace_back());
    top().kind = kind;
    return top();
  }

  void wrap(Kind kind, size_t count) {
    std::vector<const Pickled*> items = pop(count);
    push(kind).items = std::move(items);
  }

  void append(size_t count) {
    const std::vector<const Pickled*> items = pop(count);
    if (top().kind != Kind::kSequence) return;
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void set_items(size_t count) {
    const std::vector<const Pickled*> items = pop(count);
    top().entries.insert(top().entries.end(), items.begin(), items.end());
  }

  void push_long(size_t size) {
    if (size <= sizeof(int64_t)) return push_integer(signed_number(size));
    skip(size);
  }

  void skip(size_t size) {
    take(size);
    push(Kind::kOther);
  }

  void recall(uint64_t key) {
    if (!memo_.contains(key)) fail();
    stack_.push_back(memo_[key]);
  }

  void push_integer(int64_t value) { push(Kind::kInteger).integer = value; }

  void push_name(const std::string& module, const std::string& name) {
    push(Kind::kName).text = module + '.' + name;
  }

  bool push_constant(uint64_t code) {
    // clang-format off
    switch (code) {
      case 'K':  push_integer(static_cast<int64_t>(number(1))); break;     // BININT1
      case 'M':  push_integer(static_cast<int64_t>(number(2))); break;     // BININT2
      case 'J':  push_integer(signed_number(4)); break;                    // BININT
      case 0x8a: push_long(number(1)); break;                              // LONG1
      case 0x88: push_integer(1); break;                                   // NEWTRUE
      case 0x89: push_integer(0); break;                                   // NEWFALSE
      case 'N':  push(Kind::kOther); break;                                // NONE
      case 'G':  skip(8); break;                                           // BINFLOAT
      case 'C':  skip(number(1)); break;                                   // SHORT_BINBYTES
      case 'B': case 0x8b: skip(number(4)); break;                         // BINBYTES, LONG4
      case 0x8e: case 0x96: skip(number(8)); break;                        // BINBYTES8, BYTEARRAY8
      case 'T':  push(Kind::kText).text = take(number(4)); break;          // BINSTRING
      case 'U':  push(Kind::kText).text = take(number(1)); break;          // SHORT_BINSTRING
      case 0x8f: push(Kind::kSequence); break;                             // EMPTY_SET
      case 'X':  push(Kind::kText).text = take(number(4)); break;          // BINUNICODE
      case 0x8c: push(Kind::kText).text = take(number(1)); break;          // SHORT_BINUNICODE
      case ')': case ']': case '}': push(Kind::kSequence); break;          // EMPTY_*
      case 'c':  { const auto module = line(); push_name(module, line()); break; }  // GLOBAL
      default:   return false;
    }
    // clang-format on
    return true;
  }

  bool combine(uint64_t code) {
    // clang-format off
    switch (code) {
      case 0x80: take(1); break;                                           // PROTO
      case 0x95: take(8); break;                                           // FRAME
      case '(':  marks_.push_back(stack_.size()); break;                   // MARK
      case 't':  wrap(Kind::kSequence, since_mark()); break;               // TUPLE
      case 0x85: case 0x86: case 0x87: wrap(Kind::kSequence, code - 0x84); break;  // TUPLE1-3
      case 'a':  append(1); break;                                         // APPEND
      case 's':  set_items(2); break;                                      // SETITEM
      case 'u':  set_items(since_mark()); break;                           // SETITEMS
      case 'e': case 0x90: append(since_mark()); break;                    // APPENDS, ADDITEMS
      case 0x91: wrap(Kind::kSequence, since_mark()); break;               // FROZENSET
      case 'R': case 0x81: wrap(Kind::kCall, 2); break;                    // REDUCE, NEWOBJ
      case 0x92: wrap(Kind::kCall, 3); break;                              // NEWOBJ_EX
      case 'b':  { const Pickled* state = pop(1)[0]; top().state = state; break; }  // BUILD
      case '0':  pop(1); break;                                            // POP
      case 'Q':  wrap(Kind::kPersistent, 1); break;                        // BINPERSID
      case 'q':  memo_[number(1)] = &top(); break;                         // BINPUT
      case 'r':  memo_[number(4)] = &top(); break;                         // LONG_BINPUT
      case 0x94: memo_.emplace(memo_.size(), &top()); break;               // MEMOIZE
      case 'h':  recall(number(1)); break;                                 // BINGET
      case 'j':  recall(number(4)); break;                                 // LONG_BINGET
      case 0x93: {                                                         // STACK_GLOBAL
        const std::vector<const Pickled*> parts = pop(2);
        push_name(parts[0]->text.substr(0, kLongestName), parts[1]->text.substr(0, kLongestName));
        break;
      }
      default:   return false;
    }
    // clang-format on
    return true;
  }

  // A remembered text could otherwise be copied without end.
  static constexpr size_t kLongestName = 100;

  static constexpr size_t kMostObjects = 4'000'000;

  std::string_view rest_;
  size_t size_;
  size_t most_bytes_;
  std::deque<Pickled>& objects_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, Pickled*> memo_;
};

}  // namespace

const Pickled& read_pickle(std::span<const std::byte>& bytes, std::deque<Pickled>& objects,
                           size_t most_bytes) {
  Unpickler reader(bytes, objects, most_bytes);
  const Pickled& top = reader.run();
  bytes = bytes.subspan(reader.bytes_read());
  return top;
}

}  // namespace numprobe
