# Finds the system libraries, and names all that are missing in one line that installs them.

set(missing_packages "")
set(missing_rpms "")
macro(require found package rpm)
  if(NOT ${found})
    string(APPEND missing_packages " ${package}")
    string(APPEND missing_rpms " ${rpm}")
  endif()
endmacro()

find_package(Threads REQUIRED)

find_package(hwy CONFIG QUIET)
require(hwy_FOUND libhwy-dev highway-devel)

find_package(fmt CONFIG QUIET)
require(fmt_FOUND libfmt-dev fmt-devel)

find_package(CLI11 CONFIG QUIET)
require(CLI11_FOUND libcli11-dev cli11-devel)

find_package(yaml-cpp CONFIG QUIET)
require(yaml-cpp_FOUND libyaml-cpp-dev yaml-cpp-devel)
if(TARGET yaml-cpp::yaml-cpp)
  set(YAML_TARGET yaml-cpp::yaml-cpp)
else()
  set(YAML_TARGET yaml-cpp)
endif()

# Debian 12 ships no CMake package for libdeflate, and RapidJSON's differs between releases.
find_path(RAPIDJSON_HEADERS rapidjson/document.h)
require(RAPIDJSON_HEADERS rapidjson-dev rapidjson-devel)

find_library(DEFLATE_LIBRARY deflate)
require(DEFLATE_LIBRARY libdeflate-dev libdeflate-devel)

find_library(CSV_LIBRARY csv)
require(CSV_LIBRARY libcsv-dev libcsv-devel)

find_library(ZIP_LIBRARY zip)
require(ZIP_LIBRARY libzip-dev libzip-devel)

find_library(XLSX_LIBRARY xlsxwriter)
require(XLSX_LIBRARY libxlsxwriter-dev libxlsxwriter-devel)

find_library(EXPAT_LIBRARY expat)
require(EXPAT_LIBRARY libexpat1-dev expat-devel)

# Reading a dump makes millions of small objects, which takes glibc half as long again.
find_library(MIMALLOC_LIBRARY mimalloc)
require(MIMALLOC_LIBRARY libmimalloc-dev mimalloc-devel)

if(NUMPROBE_TESTS)
  find_package(GTest CONFIG QUIET)
  require(GTest_FOUND "libgtest-dev libgmock-dev" "gtest-devel gmock-devel")
endif()

if(missing_packages)
  message(FATAL_ERROR
    "numprobe needs system libraries that are missing. On Debian or Ubuntu, run:\n"
    "  sudo apt-get install${missing_packages}\n"
    "On Fedora, or with EPEL:\n  sudo dnf install${missing_rpms}\n"
    "Where those are not packaged, tools/wheel builds a wheel with micromamba.\n")
endif()
