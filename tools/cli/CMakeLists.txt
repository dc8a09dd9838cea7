find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(commit_source ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_custom_target(
  warpkiln_commit BYPRODUCTS ${commit_source} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit_source} -P
          ${PROJECT_SOURCE_DIR}/cmake/write_commit.cmake)
set_source_files_properties(${commit_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
# httplib.h brings in system headers whose macros, such as `_res`, must not reach other files.
set_source_files_properties(worker/metrics_endpoint.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_executable(warpkiln_cli ${sources} ${commit_source})
add_dependencies(warpkiln_cli warpkiln_commit)
target_include_directories(warpkiln_cli PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(warpkiln_cli PRIVATE warpkiln_internal warpkiln_httplib CLI11::CLI11)
set_target_properties(warpkiln_cli PROPERTIES OUTPUT_NAME warpkiln)
