# Puts the page's HTML, CSS and JavaScript into a source file.

function(read_web_files variable)
  set(all "")
  foreach(name IN LISTS ARGN)
    set(path ${PROJECT_SOURCE_DIR}/src/page/web/${name})
    file(READ ${path} text)
    string(APPEND all "${text}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  set(${variable} "${all}" PARENT_SCOPE)
endfunction()

read_web_files(page_html page.html)
read_web_files(page_style page.css)
# They share one scope, in this order.
read_web_files(page_script dom.js step_view.js chart.js answer.js plot.js tree.js pictures.js details.js
  overview.js tokens.js ranking.js main.js)
configure_file(${PROJECT_SOURCE_DIR}/src/page/web_files.cpp.in web_files.cpp @ONLY)
