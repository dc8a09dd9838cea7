file(GLOB sources CONFIGURE_DEPENDS *.cpp)
warpkiln_add_tests(equivariant ${sources})
add_dependencies(equivariant_tests warpkiln_cli)
