pontoon_library(control LINK pt_node pt_fsck PACKAGES jansson libmicrohttpd libcrypto libcurl)

# The web page's files, which page.c includes as lists of bytes.
foreach(name index.html page.js page.css)
  set(input ${CMAKE_CURRENT_SOURCE_DIR}/page/${name})
  set(script ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  add_custom_command(OUTPUT ${name}.inc DEPENDS ${input} ${script}
                     COMMAND ${CMAKE_COMMAND} -DINPUT=${input} -DOUTPUT=${name}.inc -P ${script}
                     VERBATIM)
  target_sources(pt_control PRIVATE ${name}.inc)
endforeach()
