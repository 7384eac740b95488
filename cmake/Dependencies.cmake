# Finds the system libraries, and names all that are missing in one line that installs them.

set(missing_packages "")
macro(require found package)
  if(NOT ${found})
    string(APPEND missing_packages " ${package}")
  endif()
endmacro()

find_package(Threads REQUIRED)

find_package(hwy CONFIG QUIET)
require(hwy_FOUND libhwy-dev)

find_package(fmt CONFIG QUIET)
require(fmt_FOUND libfmt-dev)

find_package(CLI11 CONFIG QUIET)
require(CLI11_FOUND libcli11-dev)

find_package(yaml-cpp CONFIG QUIET)
require(yaml-cpp_FOUND libyaml-cpp-dev)
if(TARGET yaml-cpp::yaml-cpp)
  set(YAML_TARGET yaml-cpp::yaml-cpp)
else()
  set(YAML_TARGET yaml-cpp)
endif()

# Debian 12 ships no CMake package for libdeflate, and RapidJSON's differs between releases.
find_path(RAPIDJSON_HEADERS rapidjson/document.h)
require(RAPIDJSON_HEADERS rapidjson-dev)

find_library(DEFLATE_LIBRARY deflate)
require(DEFLATE_LIBRARY libdeflate-dev)

find_library(CSV_LIBRARY csv)
require(CSV_LIBRARY libcsv-dev)

find_library(ZIP_LIBRARY zip)
require(ZIP_LIBRARY libzip-dev)

find_library(XLSX_LIBRARY xlsxwriter)
require(XLSX_LIBRARY libxlsxwriter-dev)

find_library(EXPAT_LIBRARY expat)
require(EXPAT_LIBRARY libexpat1-dev)

# Reading a dump makes millions of small objects, which takes glibc half as long again.
find_library(MIMALLOC_LIBRARY mimalloc)
require(MIMALLOC_LIBRARY libmimalloc-dev)

if(NUMPROBE_TESTS)
  find_package(GTest CONFIG QUIET)
  require(GTest_FOUND "libgtest-dev libgmock-dev")
endif()

if(missing_packages)
  message(FATAL_ERROR
    "numprobe needs system libraries that are missing. On Debian or Ubuntu, run:\n"
    "  sudo apt-get install${missing_packages}\n")
endif()
