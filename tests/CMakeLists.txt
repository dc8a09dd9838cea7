# Each folder of tests is one executable, and each of its test cases one ctest test. A folder with a CMakeLists.txt
# of its own is built by that instead. gpu/ runs on the real driver; every other folder gets the fake one.
find_package(Catch2 REQUIRED)
include(Catch)

# Test code is compiled far more often than it is hot.
add_compile_options(-O0)
add_subdirectory(fake_driver)
add_subdirectory(support)

function(warpkiln_add_tests area)
  set(target ${area}_tests)
  add_executable(${target} ${ARGN})
  add_dependencies(${target} warpkiln)
  if(area STREQUAL "gpu")
    target_link_libraries(${target} PRIVATE warpkiln_gpu_test_main)
    set(properties RESOURCE_LOCK gpu)
  else()
    target_link_libraries(${target} PRIVATE warpkiln_test_main warpkiln_fake_driver)
    # Only tests that call the fake have it loaded from the start.
    target_link_options(${target} PRIVATE LINKER:--as-needed)
  endif()
  catch_discover_tests(${target} TEST_PREFIX "${area}:"
                       PROPERTIES LABELS ${area} SKIP_RETURN_CODE 77 TIMEOUT 3600 ${properties})
endfunction()

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp */CMakeLists.txt)
list(TRANSFORM entries REPLACE "/.*" "" OUTPUT_VARIABLE areas)
list(REMOVE_DUPLICATES areas)
list(REMOVE_ITEM areas fake_driver sanitized support)
foreach(area IN LISTS areas)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${area}/CMakeLists.txt)
    add_subdirectory(${area})
  else()
    file(GLOB sources CONFIGURE_DEPENDS ${area}/*.cpp)
    warpkiln_add_tests(${area} ${sources})
  endif()
endforeach()

option(WARPKILN_SANITIZED_TESTS "Add the tests again, with the runtime under the sanitizers" OFF)
if(WARPKILN_SANITIZED_TESTS)
  add_subdirectory(sanitized)
endif()
