# A user's project in C alone, which takes libpool's sources from FOLDER by add_subdirectory.
cmake_minimum_required(VERSION 3.19)
project(parent C)

# Settings of a parent that must not break the library.
set(CMAKE_C_STANDARD 99)
set(CMAKE_UNITY_BUILD ON)

# Describes the variables, cache entries and folder properties that are not libpool's own.
function(describe out)
  get_cmake_property(names VARIABLES)
  list(FILTER names EXCLUDE REGEX "^(libpool_|LIBPOOL_|ARG|out$)")
  foreach(name IN LISTS names)
    string(APPEND text "${name}=${${name}}\n")
  endforeach()
  foreach(name COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_directory_property(value ${name})
    string(APPEND text "${name}=${value}\n")
  endforeach()
  file(WRITE "${CMAKE_BINARY_DIR}/${out}.txt" "${text}")
endfunction()

describe(before)
add_subdirectory("${FOLDER}" libpool)
describe(after)

get_directory_property(targets DIRECTORY "${FOLDER}" BUILDSYSTEM_TARGETS)
if(NOT targets STREQUAL libpool)
  message(FATAL_ERROR "The subproject has the targets ${targets}")
endif()

add_executable(program program.c)
target_link_libraries(program PRIVATE libpool::pool)
