#include "msprobe/commands/xlsx_reader.h"

#include <expat.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/number_set.h"
#include "base/zip_archive.h"

namespace numprobe::msprobe {
namespace {

constexpr size_t kMostColumns = 16384;

// "C7" is column 2.
size_t column_of(std::string_view reference) {
  size_t column = 0;
  for (const char letter : reference) {
    if (letter < 'A' || letter > 'Z' || column > kMostColumns) break;
    column = column * 26 + static_cast<size_t>(letter - 'A') + 1;
  }
  return column - 1;
}

// Takes the shared strings first, then the sheets.
struct Workbook {
  std::vector<std::string> shared;
  std::vector<CsvRow> rows;
  std::string text;
  std::string type;
  size_t column = 0;
  bool is_in_text = false;
  bool is_damaged = false;  // No exception may pass through the parser.

  void open(std::string_view tag, const char** attributes) {
    is_in_text = tag == "t" || tag == "v";
    if (tag == "row") rows.emplace_back();
    if (tag != "c" && tag != "si") return;
    text.clear();
    type.clear();
    column = rows.empty() ? 0 : rows.back().size();
    for (; *attributes != nullptr; attributes += 2) {
      if (attributes[0] == std::string_view("t")) type = attributes[1];
      if (attributes[0] == std::string_view("r")) column = column_of(attributes[1]);
    }
  }

  void close(std::string_view tag) {
    is_in_text = false;
    if (tag == "si") shared.push_back(text);
    if (tag != "c") return;
    const auto index = static_cast<size_t>(type == "s" ? number_after("", text).value_or(-1) : 0);
    if (rows.empty() || column >= kMostColumns || (type == "s" && index >= shared.size())) {
      is_damaged = true;
      return;
    }
    if (type == "b") text = text == "1" ? "True" : "False";
    rows.back().resize(std::max(rows.back().size(), column + 1));
    rows.back()[column] = type == "s" ? shared[index] : text;
  }
};

// Without a namespace's prefix.
std::string_view local_name(std::string_view tag) { return tag.substr(tag.find(':') + 1); }

void parse(ZipArchive& archive, const std::string& member, Workbook& book) {
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate(nullptr),
                                                                       XML_ParserFree);
  XML_SetUserData(parser.get(), &book);
  XML_SetElementHandler(
      parser.get(),
      [](void* self, const char* tag, const char** attributes) {
        static_cast<Workbook*>(self)->open(local_name(tag), attributes);
      },
      [](void* self, const char* tag) { static_cast<Workbook*>(self)->close(local_name(tag)); });
  XML_SetCharacterDataHandler(parser.get(), [](void* self, const char* text, int size) {
    Workbook& open = *static_cast<Workbook*>(self);
    if (open.is_in_text) open.text.append(text, static_cast<size_t>(size));
  });
  std::vector<std::byte> buffer;
  std::span<const std::byte> rest = archive.read(member, buffer);
  while (!rest.empty()) {
    const size_t size = std::min(rest.size(), size_t{1} << 24);
    const XML_Status status = XML_Parse(parser.get(), reinterpret_cast<const char*>(rest.data()),
                                        static_cast<int>(size), size == rest.size() ? 1 : 0);
    if (status != XML_STATUS_OK || book.is_damaged) {
      throw Error(fmt::format("its member {} is damaged", member));
    }
    rest = rest.subspan(size);
  }
}

}  // namespace

std::vector<CsvRow> read_xlsx(const std::filesystem::path& path) {
  const Mapping file = map_input(path);
  Workbook book;
  naming_file(path, [&] {
    ZipArchive archive(file.bytes());
    if (archive.has("xl/sharedStrings.xml")) parse(archive, "xl/sharedStrings.xml", book);
    const auto sheet = [](int number) { return fmt::format("xl/worksheets/sheet{}.xml", number); };
    for (int number = 1; number == 1 || archive.has(sheet(number)); ++number) {
      parse(archive, sheet(number), book);
    }
  });
  std::erase_if(book.rows,
                [](const CsvRow& row) { return std::ranges::all_of(row, &std::string::empty); });
  return std::move(book.rows);
}

}  // namespace numprobe::msprobe
