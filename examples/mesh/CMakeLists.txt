# A renderer's own project: cmake -S examples/mesh -B build/mesh && cmake --build build/mesh
cmake_minimum_required(VERSION 3.19...3.31)
project(render_mesh CXX)

set(CMAKE_CXX_STANDARD 17)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Your project would name a URL or a GIT_REPOSITORY.
include(FetchContent)
FetchContent_Declare(libpool SOURCE_DIR "${PROJECT_SOURCE_DIR}/../..")
FetchContent_MakeAvailable(libpool)

find_package(embree REQUIRED)
find_package(OpenEXR 3 REQUIRED)
find_package(tinyobjloader REQUIRED)
find_package(Threads REQUIRED)
find_package(TBB QUIET)

# All but the parallel layer.
add_library(renderer OBJECT main.cpp mesh.cpp options.cpp scene.cpp)
target_compile_definitions(renderer PUBLIC EMBREE_MAJOR=${EMBREE_VERSION_MAJOR})
target_link_libraries(renderer PUBLIC embree OpenEXR::OpenEXR tinyobjloader::tinyobjloader Threads::Threads)

add_executable(render-mesh with_libpool.cpp)
target_link_libraries(render-mesh PRIVATE renderer libpool::pool)

if(TBB_FOUND)
  add_executable(render-mesh-onetbb with_onetbb.cpp)
  target_link_libraries(render-mesh-onetbb PRIVATE renderer TBB::tbb)
endif()
