// As much of the shell's grammar as launch scripts use: quotes, variables, arrays and continued
// lines. Every branch counts as taken, and what only running could tell stays as it is written.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "base/number_set.h"
#include "settings/configuration.h"

namespace numprobe {
namespace {

using ShellWords = std::vector<std::string>;

constexpr size_t kMaxExpandedBytes = size_t{16} << 20;
constexpr int kMaxShellNesting = 32;

bool is_name_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

size_t name_length(std::string_view text) {
  return static_cast<size_t>(std::ranges::find_if_not(text, is_name_letter) - text.begin());
}

ShellWords split_at_spaces(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

bool starts_training(const std::string& word) {
  constexpr std::array kPrograms{"python",     "python[0-9]*", "torchrun", "msrun", "deepspeed",
                                 "accelerate", "mpirun",       "*.py",     "*-cli", "swift"};
  const std::string name = word.substr(word.rfind('/') + 1);
  return std::ranges::any_of(
      kPrograms, [&](const char* program) { return fnmatch(program, name.c_str(), 0) == 0; });
}

// The integers, + - * / % and brackets of $((...)). Anything else gives nothing.
class Arithmetic {
 public:
  Arithmetic(std::string text, const std::map<std::string, std::string>& variables)
      : text_(std::move(text)), variables_(variables) {
    std::erase_if(text_, [](char letter) {
      return std::string_view(" \t\n${}").find(letter) != std::string_view::npos;
    });
  }

  std::optional<int64_t> value() {
    const double result = chain(true, 0);
    return at_ == text_.size() && std::abs(result) < 0x1p53
               ? std::optional(static_cast<int64_t>(result))
               : std::nullopt;
  }

 private:
  double chain(bool is_sum, int depth) {
    double left = is_sum ? chain(false, depth) : operand(depth);
    while (at_ < text_.size() &&
           std::string_view(is_sum ? "+-" : "*/%").find(text_[at_]) != std::string_view::npos) {
      const char sign = text_[at_++];
      const double right = is_sum ? chain(false, depth) : operand(depth);
      if (is_sum) {
        left += sign == '+' ? right : -right;
      } else {
        left = sign == '*'   ? left * right
               : sign == '/' ? std::trunc(left / right)
                             : std::fmod(left, right);
      }
    }
    return left;
  }

  double operand(int depth) {
    if (depth < kMaxShellNesting && at_ < text_.size() && text_[at_] == '(') {
      ++at_;
      const double inner = chain(true, depth + 1);
      if (at_ == text_.size()) return NAN;
      return text_[at_++] == ')' ? inner : NAN;
    }
    const std::string word = text_.substr(at_, name_length(std::string_view(text_).substr(at_)));
    at_ += word.size();
    const auto known = variables_.find(word);
    const std::optional<int64_t> number =
        number_after("", known != variables_.end() ? known->second : word);
    return number ? static_cast<double>(*number) : NAN;
  }

  std::string text_;
  const std::map<std::string, std::string>& variables_;
  size_t at_ = 0;
};

struct Shell {
  std::map<std::string, std::string> variables;
  size_t expanded = 0;
  Configuration found;
  std::vector<Settings> commands;     // The options of each that starts a program.
  std::map<std::string, int> counts;  // Of the kinds of lines in the section "script".
};

class ShellReader {
 public:
  ShellReader(std::string_view text, Shell& shell, int depth = 0)
      : rest_(text), shell_(shell), depth_(depth) {
    if (depth > kMaxShellNesting) throw Error("its variables are nested over 32 deep");
  }

  void read_commands() {
    while (!rest_.empty()) {
      ShellWords words;
      for (skip_blanks(); !rest_.empty() && !is_at("\n;&|()"); skip_blanks()) {
        if (is_at("<>") || (rest_.size() > 1 && is_at("12") && rest_[1] == '>')) {
          skip_redirection();
        } else if (const bool is_first = words.empty() || words[0] == "export" ||
                                         words[0] == "then" || words[0] == "else" ||
                                         words[0] == "local" || words[0] == "declare";
                   !is_first || !read_assignment()) {
          read_word(words, true);
        }
      }
      if (take(1) == "\n") skip_document();
      run(words);
    }
  }

 private:
  [[nodiscard]] bool is_at(std::string_view letters) const {
    return !rest_.empty() && letters.find(rest_[0]) != std::string_view::npos;
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_blanks() {
    while (is_at(" \t") || rest_.starts_with("\\\n")) take(rest_[0] == '\\' ? 2 : 1);
    if (is_at("#")) take(rest_.find('\n'));
  }

  void skip_redirection() {
    if (is_at("12")) take(1);
    const std::string_view sign = take(rest_.find_first_not_of("<>&-"));
    skip_blanks();
    ShellWords target;
    read_word(target, false);
    if ((sign == "<<" || sign == "<<-") && !target.empty()) document_end_ = target[0];
  }

  void skip_document() {
    while (!document_end_.empty() && !rest_.empty()) {
      const std::string_view line = take(rest_.find('\n'));
      take(1);
      if (line.substr(std::min(line.find_first_not_of('\t'), line.size())) == document_end_) break;
    }
    document_end_.clear();
  }

  bool read_assignment() {
    const size_t length = name_length(rest_);
    const bool appends = rest_.substr(length).starts_with("+=");
    if (length == 0 || !(appends || rest_.substr(length).starts_with('='))) return false;
    const std::string name(take(length));
    take(appends ? 2 : 1);
    ShellWords words;
    const bool is_array = is_at("(");
    if (is_array) {
      for (take(1), skip_blanks(); !rest_.empty() && !is_at(")"); skip_blanks()) {
        is_at("\n;&|(<>") ? static_cast<void>(take(1)) : read_word(words, true);
      }
      take(1);
    } else {
      read_word(words, false);
    }
    std::string& value = shell_.variables[name];
    if (!appends) value.clear();
    for (const std::string& word : words) value.append(is_array ? " " : "").append(word);
    if (is_numerical_variable(name)) shell_.found["environment"][name] = value;
    return true;
  }

  // Up to the bracket that closes the one at the start.
  std::string_view take_bracketed(char open, char close) {
    size_t end = 0;
    for (size_t depth = 0; end < rest_.size();) {
      const char letter = rest_[end++];
      if (letter == open) ++depth;
      if (letter == close && --depth == 0) break;
    }
    return take(end);
  }

  // After the dollar sign.
  std::string expand(bool& is_list) {
    if (is_at("(")) {
      const std::string inner(take_bracketed('(', ')'));
      const std::optional<int64_t> number =
          inner.starts_with("((") ? Arithmetic(inner, shell_.variables).value() : std::nullopt;
      return number ? std::to_string(*number) : '$' + inner;
    }
    const bool is_braced = is_at("{");
    const std::string_view written =
        is_braced ? take_bracketed('{', '}') : take(name_length(rest_));
    std::string_view inner = is_braced ? written.substr(1, written.size() - 2) : written;
    const std::string name(inner.substr(0, name_length(inner)));
    if (name.empty()) return '$' + std::string(written);
    inner.remove_prefix(name.size());
    is_list = inner == "[@]" || inner == "[*]";
    if (inner.starts_with(':')) inner.remove_prefix(1);
    const bool has_default = inner.starts_with('-') || inner.starts_with('=');
    const auto known = shell_.variables.find(name);
    if (has_default && (known == shell_.variables.end() || known->second.empty())) {
      std::string fallback = ShellReader(inner.substr(1), shell_, depth_ + 1).read_text();
      return inner[0] == '=' ? shell_.variables[name] = fallback : fallback;
    }
    if (known == shell_.variables.end() || !(inner.empty() || has_default || is_list))
      return '$' + std::string(written);
    shell_.expanded += known->second.size();
    if (shell_.expanded > kMaxExpandedBytes) throw Error("its variables expand to over 16 MiB");
    return known->second;
  }

  std::string read_text() {
    std::string text;
    for (bool is_list = false; !rest_.empty();) {
      const char letter = take(1)[0];
      if (letter == '$') {
        text += expand(is_list);
      } else if (letter != '"' && letter != '\'') {
        text += letter;
      }
    }
    return text;
  }

  // Adds no word for a variable that is empty, and several for one that `splits`.
  void read_word(ShellWords& words, bool splits) {
    std::string word;
    bool is_quoted = false;
    const auto end_word = [&] {
      if (!word.empty()) words.push_back(std::exchange(word, {}));
    };
    while (!rest_.empty() && (is_quoted || !is_at(" \t\n;&|()<>"))) {
      const char letter = take(1)[0];
      if (letter == '"') {
        is_quoted = !is_quoted;
      } else if (letter == '\\') {
        if (const std::string_view next = take(1); next != "\n") word += next;
      } else if (letter == '`' || (letter == '\'' && !is_quoted)) {
        word += take(rest_.find(letter));
        take(1);
      } else if (letter == '$') {
        bool is_list = false;
        const std::string value = expand(is_list);
        const bool is_split = splits && (!is_quoted || is_list) && !value.starts_with('$');
        for (const char part : value)
          is_split&& std::isspace(static_cast<unsigned char>(part)) != 0 ? end_word()
                                                                         : word.push_back(part);
      } else {
        word += letter;
      }
    }
    end_word();
  }

  std::string& next_line(const std::string& kind) {
    return shell_.found["script"][fmt::format("{} {}", kind, ++shell_.counts[kind])];
  }

  // What chooses among branches, what is read from other files and what prepares the data must be
  // alike too. Such a line may hold a secret, so only its checksum is kept.
  void note_other(const ShellWords& words) {
    constexpr std::array kHarmless{"echo",  "printf",  "mkdir", "cd",     "set",   "export",
                                   "local", "declare", "unset", "tee",    "sleep", "wait",
                                   "exit",  "date",    "rm",    "ulimit", "fi",    "done",
                                   "esac",  "{",       "}",     "then",   "else",  "do"};
    if (words.empty() || std::ranges::count(kHarmless, words[0]) > 0) return;
    if (words.size() > 1 && (words[0] == "source" || words[0] == ".")) {
      next_line("source") = without_secrets("source", words[1]);
      return;
    }
    const std::string text = fmt::format("{}", fmt::join(words.begin() + 1, words.end(), " "));
    const std::string sum = fmt::format("#{:08x}", checksum(std::as_bytes(std::span(text))));
    const bool is_condition = words[0] == "if" || words[0] == "elif" || words[0] == "case";
    next_line(is_condition ? "condition" : "command") =
        is_condition ? sum : without_secrets("command", words[0]) + ' ' + sum;
  }

  void run(ShellWords given) {
    if (!given.empty() && (given[0] == "then" || given[0] == "else" || given[0] == "do"))
      given.erase(given.begin());
    // A launcher may take the whole command as one word.
    ShellWords words;
    for (const std::string& word : given) {
      if (word.find(".py ") == std::string::npos) {
        words.push_back(word);
      } else {
        std::ranges::move(split_at_spaces(word), std::back_inserter(words));
        words.emplace_back(".py");  // Ends its last option.
      }
    }
    const auto program = std::ranges::find_if(words, starts_training);
    const bool starts =
        program != words.end() && words[0] != "echo" && std::ranges::count(words, "pip") == 0;
    if (!starts || words[0] == "if" || words[0] == "elif") note_other(given);
    if (!starts) return;
    Settings& options = shell_.commands.emplace_back(options_in({program, words.end()}));
    options.erase("u");
    const auto module = options.extract("m");
    const auto file = std::ranges::find_if(program, words.end(), [](const std::string& word) {
      return word.size() > 3 && word.ends_with(".py");
    });
    next_line("program") = file != words.end() ? file->substr(file->rfind('/') + 1)
                           : module            ? module.mapped()
                                               : *program;
  }

  std::string_view rest_;
  Shell& shell_;
  int depth_;
  std::string document_end_;
};

}  // namespace

Configuration read_shell_script(std::string_view text) {
  std::string lines(text);
  std::erase(lines, '\r');
  Shell shell;
  ShellReader(lines, shell).read_commands();
  // The last command is taken for the training, and its options keep their plain names.
  for (size_t i = 0; i < shell.commands.size(); ++i) {
    for (auto& [key, value] : shell.commands[i])
      shell.found["argument"][i + 1 == shell.commands.size()
                                  ? key
                                  : fmt::format("{} (command {})", key, i + 1)] = std::move(value);
  }
  return std::move(shell.found);
}

}  // namespace numprobe
