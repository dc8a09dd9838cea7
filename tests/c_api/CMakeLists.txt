# Ahead of the static library that all tests link, so that these go through the shared one, as a host does.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
warpkiln_add_tests(c_api ${sources} strict_c.c)
set_source_files_properties(strict_c.c PROPERTIES COMPILE_OPTIONS "-pedantic-errors;-Wstrict-prototypes")
get_target_property(libraries c_api_tests LINK_LIBRARIES)
set_target_properties(c_api_tests PROPERTIES LINK_LIBRARIES "warpkiln::warpkiln;${libraries}")
add_dependencies(c_api_tests cpp_host c_host equivariant_host)
