#pragma once

#include "base/sheet_file.h"
#include "compare/any_comparison.h"

namespace numprobe {

// A row for each measured pair of tensors.
void write_sheet(const AnyComparison& result, const std::filesystem::path& path,
                 SheetFile::Format format);

// Leaves out the lists that are given only on request, or else has the text show them.
void set_listing(AnyComparison& result, bool lists_all);

}  // namespace numprobe
