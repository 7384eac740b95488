#include "base/sheet_file.h"

#include <fmt/format.h>
#include <xlsxwriter.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <fstream>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

std::optional<double> number_in(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

class CsvFile final : public SheetFile {
 public:
  explicit CsvFile(const fs::path& path) : path_(path), file_(path, std::ios::binary) { flush(); }

  void begin_sheet(const std::string& /*name*/, const std::vector<std::string>& header) override {
    for (const std::string& title : header) add(title);
    end_row();
  }

  void add_row(std::span<const Cell> cells) override {
    for (const Cell& cell : cells) {
      if (cell.kind == Cell::Kind::kText) {
        add(cell.text);
      } else {
        pending_.append(cell.text).push_back(',');
      }
    }
    end_row();
  }

  void finish() override { flush(); }

 private:
  static constexpr size_t kFlushBytes = size_t{1} << 18;

  void add(std::string_view text) {
    const bool is_quoted = std::ranges::any_of(std::string_view(",\"\n\r"), [&](char c) {
      return text.find(c) != std::string_view::npos;
    });
    if (is_quoted) pending_ += '"';
    // "=0" is the heading of a histogram's column.
    if (looks_like_formula(text) && text != "=0") pending_ += '\'';
    for (size_t quote = 0; (quote = text.find('"')) != std::string_view::npos;) {
      pending_.append(text.substr(0, quote + 1)).push_back('"');
      text.remove_prefix(quote + 1);
    }
    pending_.append(text).append(is_quoted ? "\"," : ",");
  }

  void end_row() {
    if (pending_.ends_with(',')) pending_.pop_back();
    pending_ += '\n';
    if (pending_.size() >= kFlushBytes) flush();
  }

  // Excel needs the mark to take the file for UTF-8. ASCII goes without, as programs expect.
  void add_byte_order_mark() {
    pending_ = fmt::format("\xEF\xBB\xBF{}{}", file_.tellp() > 0 ? text_of(map_input(path_)) : "",
                           pending_);
    file_.seekp(0);
    file_.clear();  // A pipe has no places.
    has_mark_ = true;
  }

  void flush() {
    if (!has_mark_ && std::ranges::any_of(pending_, [](char c) { return (c & 0x80) != 0; }))
      add_byte_order_mark();
    if (!(file_ << pending_).flush()) {
      throw Error(fmt::format("cannot write {}: {}", path_.string(),
                              std::generic_category().message(errno)));
    }
    pending_.clear();
  }

  fs::path path_;
  std::ofstream file_;
  std::string pending_;
  bool has_mark_ = false;
};

class XlsxFile final : public SheetFile {
 public:
  explicit XlsxFile(const fs::path& path) : path_(path) {
    // The library would open it only at the end, and report a failure on its own.
    write_output(path, "");
    lxw_workbook_options options{};
    options.constant_memory = LXW_TRUE;
    book_ = workbook_new_opt(path.c_str(), &options);
    if (book_ == nullptr) check(LXW_ERROR_MEMORY_MALLOC_FAILED);
  }

  ~XlsxFile() override {
    if (book_ != nullptr) workbook_close(book_);
  }

  void begin_sheet(const std::string& name, const std::vector<std::string>& header) override {
    name_ = name;
    header_ = header;
    parts_ = 0;
    add_sheet();
  }

  void add_row(std::span<const Cell> cells) override {
    if (row_ == LXW_ROW_MAX) add_sheet();
    for (size_t column = 0; column < cells.size(); ++column) {
      write(static_cast<lxw_col_t>(column), cells[column]);
    }
    ++row_;
  }

  void finish() override { check(workbook_close(std::exchange(book_, nullptr))); }

 private:
  void check(lxw_error error) const {
    if (error != LXW_NO_ERROR) {
      throw Error(fmt::format("cannot write {}: {}", path_.string(), lxw_strerror(error)));
    }
  }

  void add_sheet() {
    const std::string name = ++parts_ == 1 ? name_ : fmt::format("{:.26} {}", name_, parts_);
    sheet_ = workbook_add_worksheet(book_, name.c_str());
    if (sheet_ == nullptr) check(LXW_ERROR_CREATING_TMPFILE);
    worksheet_freeze_panes(sheet_, 1, 0);
    row_ = 0;
    for (size_t column = 0; column < header_.size(); ++column) {
      write(static_cast<lxw_col_t>(column), {header_[column]});
    }
    ++row_;
  }

  void write(lxw_col_t column, const Cell& cell) {
    if (cell.kind == Cell::Kind::kBool) {
      check(worksheet_write_boolean(sheet_, row_, column, cell.text == "True" ? 1 : 0, nullptr));
      return;
    }
    const auto number = cell.kind == Cell::Kind::kNumber ? number_in(cell.text) : std::nullopt;
    if (number && std::isfinite(*number)) {
      check(worksheet_write_number(sheet_, row_, column, *number, nullptr));
      return;
    }
    std::string text = valid_utf8(std::string_view(cell.text).substr(0, kLongestText));
    // The library would copy such a text into the XML as it is.
    if (text.starts_with("<r>")) text.insert(0, " ");
    check(worksheet_write_string(sheet_, row_, column, text.c_str(), nullptr));
  }

  // A cell holds 32,767 characters.
  static constexpr size_t kLongestText = 32760;

  fs::path path_;
  lxw_workbook* book_ = nullptr;
  lxw_worksheet* sheet_ = nullptr;
  std::string name_;
  std::vector<std::string> header_;
  int parts_ = 0;
  lxw_row_t row_ = 0;
};

}  // namespace

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  if (is_plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

bool looks_like_formula(std::string_view text) {
  if (text.empty() || std::string_view("=+-@\t\r").find(text[0]) == std::string_view::npos) {
    return false;
  }
  return !number_in(text.substr(text[0] == '+' ? 1 : 0));
}

std::unique_ptr<SheetFile> SheetFile::create(const fs::path& path, Format format) {
  if (format == Format::kCsv) return std::make_unique<CsvFile>(path);
  return std::make_unique<XlsxFile>(path);
}

std::unique_ptr<SheetFile> SheetFile::create_csv(const fs::path& path,
                                                 const std::vector<std::string>& header) {
  auto file = std::make_unique<CsvFile>(path);
  file->begin_sheet("", header);
  return file;
}

}  // namespace numprobe
