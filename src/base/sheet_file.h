// Tables for spreadsheet programs, written row by row.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace numprobe {

// The shortest text that reads back as `number`, in Python's form: "2.0", "1e-07", "inf", "nan".
std::string float_text(double number);

struct Cell {
  enum class Kind : uint8_t { kText, kNumber, kBool };

  std::string text;  // "True" or "False" for a bool.
  Kind kind = Kind::kText;

  static Cell of(double number) { return {float_text(number), Kind::kNumber}; }
  static Cell of(bool value) { return {value ? "True" : "False", Kind::kBool}; }
};

// Whether a spreadsheet would take this text in a CSV file for a formula.
bool looks_like_formula(std::string_view text);

// No text becomes a formula: in CSV an apostrophe precedes it. Failures throw Error.
class SheetFile {
 public:
  enum class Format : uint8_t { kCsv, kXlsx };

  static std::unique_ptr<SheetFile> create(const std::filesystem::path& path, Format format);
  // With its one sheet begun.
  static std::unique_ptr<SheetFile> create_csv(const std::filesystem::path& path,
                                               const std::vector<std::string>& header);

  SheetFile() = default;
  SheetFile(const SheetFile&) = delete;
  SheetFile& operator=(const SheetFile&) = delete;
  virtual ~SheetFile() = default;

  // A CSV file has one sheet. In XLSX, rows past the format's limit go on in a further sheet.
  virtual void begin_sheet(const std::string& name, const std::vector<std::string>& header) = 0;
  virtual void add_row(std::span<const Cell> cells) = 0;
  virtual void finish() = 0;
};

}  // namespace numprobe
