# Gives libpool::pool to a project that uses add_subdirectory or FetchContent (docs/installing.md).
# The Makefile is the main build: it has the tests, the drop-ins and the installation.
cmake_minimum_required(VERSION 3.19...3.31)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_CURRENT_BINARY_DIR)
  message(FATAL_ERROR "This would overwrite libpool's Makefile. Use `cmake -B build/cmake`.")
endif()

# With a VERSION, this would become CMAKE_PROJECT_VERSION in a parent that has none.
project(libpool LANGUAGES C)

option(LIBPOOL_HWLOC "Use hwloc if it is found" ON)
if(NOT DEFINED LIBPOOL_SHARED)
  set(LIBPOOL_SHARED ${BUILD_SHARED_LIBS})
endif()
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/pool/pool.h)
file(STRINGS include/pool/pool.h parts REGEX "^#define LP_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" parts "${parts}")
list(GET parts 0 major)
list(JOIN parts . version)

# The folder's own name is no pattern, whatever characters it has.
string(REGEX REPLACE "[][*?]" "[\\0]" folder "${PROJECT_SOURCE_DIR}")
file(GLOB_RECURSE sources RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS "${folder}/src/*.c")

if(LIBPOOL_SHARED)
  add_library(libpool SHARED ${sources})
  set(exports "${PROJECT_SOURCE_DIR}/packaging/libpool.map")
  target_link_options(libpool PRIVATE "-Wl,--version-script,${exports}" -Wl,-Bsymbolic-functions)
  set_target_properties(libpool PROPERTIES LINK_DEPENDS "${exports}")
else()
  add_library(libpool STATIC ${sources})
  add_library(libpool::pool_static ALIAS libpool)
endif()
add_library(libpool::pool ALIAS libpool)

set_target_properties(libpool PROPERTIES
  OUTPUT_NAME pool
  VERSION ${version}
  SOVERSION ${major}
  C_STANDARD 11
  C_STANDARD_REQUIRED ON
  C_EXTENSIONS OFF
  C_VISIBILITY_PRESET hidden
  POSITION_INDEPENDENT_CODE ON
  UNITY_BUILD OFF) # the files have static names in common
target_include_directories(libpool BEFORE PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
# Only quoted includes may look in src/, which has a pool/pool.h of its own.
target_compile_options(libpool PRIVATE -pthread "-iquote${PROJECT_SOURCE_DIR}/src")
target_compile_definitions(libpool PRIVATE _GNU_SOURCE)
target_link_libraries(libpool PRIVATE -pthread ${CMAKE_DL_LIBS})

if(LIBPOOL_HWLOC)
  find_path(LIBPOOL_HWLOC_INCLUDE_DIR hwloc.h)
  find_library(LIBPOOL_HWLOC_LIBRARY hwloc)
  mark_as_advanced(LIBPOOL_HWLOC_INCLUDE_DIR LIBPOOL_HWLOC_LIBRARY)
endif()
if(LIBPOOL_HWLOC AND LIBPOOL_HWLOC_INCLUDE_DIR AND LIBPOOL_HWLOC_LIBRARY)
  message(STATUS "libpool ${version}, with hwloc")
  target_compile_definitions(libpool PRIVATE LP_HWLOC=1)
  target_include_directories(libpool SYSTEM PRIVATE "${LIBPOOL_HWLOC_INCLUDE_DIR}")
  target_link_libraries(libpool PRIVATE "${LIBPOOL_HWLOC_LIBRARY}")
else()
  message(STATUS "libpool ${version}, without hwloc")
  target_compile_definitions(libpool PRIVATE LP_HWLOC=0)
endif()
