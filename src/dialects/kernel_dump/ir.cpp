#include "dialects/kernel_dump/ir.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "base/error.h"
#include "base/file.h"
#include "import/step_builder.h"

namespace numprobe {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view trimmed(std::string_view text) {
  const size_t start = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  return text.substr(start, text.find_last_not_of(" \t\r\n") + 1 - start);
}

// The text from the end of `key` to the first of the characters `ends`; empty if there is no key.
std::string_view field(std::string_view text, std::string_view key, std::string_view ends) {
  const size_t start = text.find(key);
  if (start == kNowhere) return {};
  text.remove_prefix(start + key.size());
  return text.substr(0, text.find_first_of(ends));
}

class IrParser {
 public:
  explicit IrParser(std::string_view text) : rest_(text) {}

  std::vector<IrNode> parse() && {
    bool has_entry = false;
    while (!rest_.empty()) {
      const std::string_view line = next_line();
      if (line.empty()) continue;
      has_entry = has_entry || (line.starts_with('#') && line.find("IR entry") != kNowhere);
      if (!has_entry && !line.starts_with('#')) break;
      read(line);
    }
    if (!has_entry) fail("it is not MindSpore's IR, which begins with '# IR entry'");
    if (open_graph_ != 0) {
      fail(fmt::format("the file is cut off inside the subgraph that begins in line {}",
                       open_graph_));
    }
    std::erase_if(nodes_, [](const IrNode& node) { return node.scope.empty(); });
    return std::move(nodes_);
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const {
    throw Error(fmt::format("line {}: {}", std::max<size_t>(line_, 1), cause));
  }

  std::string_view next_line() {
    const std::string_view line = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
    ++line_;
    return trimmed(line);
  }

  void read(std::string_view line) {
    if (line.starts_with("subgraph @") && line.ends_with('{')) {
      open_graph_ = line_;
    } else if (open_graph_ == 0) {
      if (line.starts_with("%para")) read_parameter(line);
    } else if (line == "}") {
      open_graph_ = 0;
      in_node_ = false;
    } else if (line.starts_with('%')) {
      read_node(line);
    } else if (line.starts_with("Return(") || line.starts_with("# Corresponding ")) {
      in_node_ = in_node_ && line.starts_with('#') && nodes_.back().stack.empty();
    } else if (in_node_ && line.starts_with("# Fullname with scope")) {
      if (!line.ends_with(')') || line.find('(') == kNowhere)
        fail("the scope is not in parentheses");
      line.remove_suffix(1);
      nodes_.back().scope = line.substr(line.find('(') + 1);
    } else if (in_node_ && line.starts_with('#') && line.find("In file ") != kNowhere) {
      read_frame(line.substr(line.find("In file ") + std::string_view("In file ").size()));
    }
  }

  void read_parameter(std::string_view line) {
    const std::string_view weight = field(line, "ref_key=", ",>");
    values_[trimmed(line.substr(0, line.find(':')))] = {
        weight.empty() ? IrArgument::Kind::kInput : IrArgument::Kind::kReference,
        std::string(weight)};
  }

  void read_node(std::string_view line) {
    const size_t equals = line.find(" = ");
    const size_t open = line.find('(', equals);
    if (open == kNowhere) fail("a node is not of the form '%1(name) = Operator(arguments)'");
    const std::string_view operation = line.substr(equals + 3, open - equals - 3);
    IrNode& node = nodes_.emplace_back();
    const std::string_view attributes = read_arguments(line.substr(open + 1), node);
    node.forward_id = field(attributes, "forward_unique_id: \"", "\"");
    for (const std::string_view key : {"{unique_id: \"", " unique_id: \""}) {
      if (node.id.empty()) node.id = field(attributes, key, "\"");
    }
    IrArgument result{IrArgument::Kind::kComputed, {}};
    if ((operation == "Load" || operation == "Depend") && !node.arguments.empty()) {
      result = node.arguments[0];
      if (operation == "Load" && !result.weight.empty()) result.kind = IrArgument::Kind::kWeight;
    }
    values_[line.substr(0, line.find_first_of("( "))] = std::move(result);
    in_node_ = true;
    function_ = {};
  }

  // Returns what follows them. A constant tensor may take several lines.
  std::string_view read_arguments(std::string_view line, IrNode& node) {
    const size_t first_line = line_;
    int depth = 0;
    bool is_quoted = false;
    for (size_t start = 0, at = 0;; ++at) {
      while (at == line.size()) {
        if (rest_.empty() || trimmed(rest_.substr(0, 64)).starts_with(": (")) {
          line_ = first_line;
          fail("the arguments of a node are not closed");
        }
        line = next_line();
        start = at = 0;
      }
      const char c = line[at];
      is_quoted = is_quoted != (c == '"');
      if (is_quoted) continue;
      if (depth == 0 && (c == ',' || c == ')')) {
        if (node.arguments.size() == kMostIrArguments) fail("a node has over 1,048,576 arguments");
        const auto known = values_.find(trimmed(line.substr(start, at - start)));
        node.arguments.push_back(known != values_.end() ? known->second : IrArgument{});
        if (c == ')') return line.substr(at);
        start = at + 1;
      }
      depth += (c == '(' || c == '[' ? 1 : 0) - (c == ')' || c == ']' ? 1 : 0);
    }
  }

  // Such as "net.py:9, 12~14/        y = -x/". A function's header comes before its lines.
  void read_frame(std::string_view text) {
    IrFrame frame;
    size_t colon = 0;
    do {
      colon = text.find(':', colon + 1);
      if (colon == kNowhere) fail("a source location has no line number");
    } while (std::from_chars(text.data() + colon + 1, text.data() + text.size(), frame.line).ec !=
             std::errc());
    std::string_view code = text.substr(std::min(text.find('/', colon), text.size() - 1) + 1);
    if (code.ends_with('/')) code.remove_suffix(1);
    code = trimmed(code);
    if (code.starts_with("def ") || code.starts_with('@')) {
      function_ = field(code, "def ", "(");
      return;
    }
    frame.file = text.substr(0, colon);
    frame.function = function_;
    frame.code = code;
    std::vector<IrFrame>& stack = nodes_.back().stack;
    if (stack.empty() || stack.back().file != frame.file || stack.back().line != frame.line) {
      stack.push_back(std::move(frame));
    }
  }

  std::string_view rest_;
  size_t line_ = 0;
  size_t open_graph_ = 0;  // The line in which it began.
  bool in_node_ = false;
  std::string_view function_;
  std::unordered_map<std::string_view, IrArgument> values_;
  std::vector<IrNode> nodes_;
};

}  // namespace

bool IrFrame::in_framework() const { return is_framework_file(file); }

std::vector<IrNode> parse_ir(std::string_view text) { return IrParser(text).parse(); }

std::vector<IrNode> read_ir(const std::filesystem::path& path) {
  const Mapping file = map_input(path);
  try {
    if (file.bytes().size() > kMaxIrBytes) throw Error("it is larger than 2 GiB");
    return parse_ir(text_of(file));
  } catch (const Error& cause) {
    throw Error(fmt::format("{}: {}.", path.string(), cause.what()));
  }
}

}  // namespace numprobe
