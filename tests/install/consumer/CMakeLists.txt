# A user's project. PROGRAM.c and PROGRAM.cpp are the README's program.
cmake_minimum_required(VERSION 3.19)
project(consumer C CXX)

# The next patch release, the next major one, and a range that stops just short of this one.
string(REGEX MATCHALL "[0-9]+" parts ${VERSION})
list(POP_FRONT parts major minor patch)
math(EXPR next_patch "${patch} + 1")
math(EXPR next_major "${major} + 1")
foreach(request ${major}.${minor}.${next_patch} ${next_major} ${major}...<${VERSION})
  find_package(libpool ${request} QUIET)
  if(libpool_FOUND)
    message(FATAL_ERROR "libpool ${libpool_VERSION} was accepted for ${request}")
  endif()
endforeach()

find_package(libpool ${major} REQUIRED)
find_package(libpool 0.1 REQUIRED) # as projects written for the first release do
find_package(libpool ${VERSION} EXACT REQUIRED)

foreach(language c cpp)
  add_executable(${language}-shared ${PROGRAM}.${language})
  target_link_libraries(${language}-shared PRIVATE libpool::pool)
  add_executable(${language}-static ${PROGRAM}.${language})
  target_link_libraries(${language}-static PRIVATE libpool::pool_static)
endforeach()
