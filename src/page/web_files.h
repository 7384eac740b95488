// The files in web/, which the build puts into web_files.cpp.in.
#pragma once

#include <string_view>

namespace numprobe {

extern const std::string_view kPageHtml;  // A format string.
extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace numprobe
