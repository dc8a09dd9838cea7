file(GLOB sources CONFIGURE_DEPENDS *.cpp)
warpkiln_add_tests(interface ${sources})
add_dependencies(interface_tests warpkiln_cli)
