file(GLOB sources CONFIGURE_DEPENDS *.cpp)
warpkiln_add_tests(input ${sources})
add_dependencies(input_tests warpkiln_cli)
