file(GLOB sources CONFIGURE_DEPENDS *.cpp)
warpkiln_add_tests(faults ${sources})
add_dependencies(faults_tests warpkiln_cli)
