file(GLOB sources CONFIGURE_DEPENDS *.cpp)
warpkiln_add_tests(remote ${sources} ../deploy/deployment.cpp)
add_dependencies(remote_tests warpkiln_cli)
target_compile_definitions(remote_tests PRIVATE $<TARGET_PROPERTY:warpkiln_remote,COMPILE_DEFINITIONS>)
