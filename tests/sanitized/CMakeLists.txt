# The tests again, with the runtime under the sanitizers. To be quick enough for CI, the ops and the tuner are not compiled
# again: the sanitized objects come first on the link line, and the ordinary library supplies the rest.
# `tools/test.sh --full` sanitizes whole builds instead.
get_directory_property(layers DIRECTORY ${PROJECT_SOURCE_DIR}/src DEFINITION layers)
list(FILTER layers EXCLUDE REGEX "^(ops|tuner)")
set(areas base compile deploy equivariant faults formats fuzz input launch network recipe remote store tuning)
# ThreadSanitizer must see every atomic operation, so these are compiled again too.
set(threaded_tests
    compile/worker_pool_test.cpp deploy/deployment.cpp deploy/stand_in_test.cpp equivariant/cpu_doubles.cpp
    equivariant/cpu_test.cpp faults/lifetime_test.cpp launch/fake_gpu.cpp launch/source_launch_test.cpp
    launch/template_launch_test.cpp network/run_test.cpp remote/redis_test.cpp remote/servers.cpp store/sharing_test.cpp)

function(add_sanitized_runtime kind sanitizers)
  set(target warpkiln_${kind}_runtime)
  add_library(${target} OBJECT)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  foreach(layer IN LISTS layers)
    get_target_property(sources warpkiln_${layer} SOURCES)
    list(FILTER sources EXCLUDE REGEX "/embedded_[a-z_]*\\.cpp$")
    target_sources(${target} PRIVATE ${sources})
    # Private names may repeat from layer to layer, so each is one group. That also shows any that clash within one.
    foreach(source IN LISTS sources)
      # A source's properties hold in one folder only.
      get_source_file_property(digest ${source} TARGET_DIRECTORY warpkiln_${layer} COMPILE_DEFINITIONS)
      if(digest)
        set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS "${digest}")
      endif()
      get_source_file_property(alone ${source} TARGET_DIRECTORY warpkiln_${layer} SKIP_UNITY_BUILD_INCLUSION)
      if(NOT alone)
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${layer})
      endif()
    endforeach()
    target_include_directories(${target} SYSTEM PRIVATE $<TARGET_PROPERTY:warpkiln_${layer},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:warpkiln_${layer},COMPILE_DEFINITIONS>)
  endforeach()
  target_compile_options(${target} PUBLIC -fsanitize=${sanitizers} -fno-sanitize-recover=all -g1)
  target_link_options(${target} INTERFACE -fsanitize=${sanitizers})
endfunction()

function(add_sanitized_tests target kind prefix)
  add_executable(${target} $<TARGET_OBJECTS:warpkiln_${kind}_runtime> ${ARGN})
  target_link_libraries(${target} PRIVATE warpkiln_${kind}_runtime)
  # A sanitizer calls dlopen in the caller's place, so only an RPATH, not a RUNPATH, leads it to the fake driver.
  target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--disable-new-dtags)
  add_dependencies(sanitized ${target})
  catch_discover_tests(${target} TEST_PREFIX ${prefix} PROPERTIES LABELS sanitized SKIP_RETURN_CODE 77 TIMEOUT 3600)
endfunction()

add_custom_target(sanitized)
add_dependencies(sanitized warpkiln_cli)

add_sanitized_runtime(asan address,undefined)
# These check every use of a pointer, which slows the build. AddressSanitizer sees most of what they would.
target_compile_options(warpkiln_asan_runtime PRIVATE -fno-sanitize=null,alignment,vptr,object-size,pointer-overflow)
foreach(area IN LISTS areas)
  add_sanitized_tests(asan_${area}_tests asan "asan:${area}:" $<TARGET_OBJECTS:${area}_tests>)
  get_target_property(libraries ${area}_tests LINK_LIBRARIES)
  list(FILTER libraries INCLUDE REGEX "^warpkiln")
  target_link_libraries(asan_${area}_tests PRIVATE ${libraries})
endforeach()

add_sanitized_runtime(tsan thread)
list(TRANSFORM threaded_tests PREPEND ../)
add_sanitized_tests(tsan_tests tsan "tsan:" ${threaded_tests})
target_link_libraries(tsan_tests PRIVATE warpkiln_test_main warpkiln_fake_driver)
target_compile_definitions(tsan_tests PRIVATE $<TARGET_PROPERTY:warpkiln_remote,COMPILE_DEFINITIONS>)
