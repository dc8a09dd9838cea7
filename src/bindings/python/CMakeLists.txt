# The wheel's native parts: the extension module and the CLI. Only scikit-build-core adds this folder.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# nanobind keeps to the stable ABI only if that component was asked for.
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN warpkiln ${sources})
target_link_libraries(_native PRIVATE warpkiln_internal)
# The project's warnings are not for nanobind's own sources.
get_target_property(nanobind_library _native LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE -w)
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD OFF)
# The library's threads and fork handlers outlive the interpreter, and a host may hold another copy of it.
target_link_options(_native PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
# nanobind's headers cost more to compile than any of these files.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

set_target_properties(_native warpkiln_cli PROPERTIES INSTALL_RPATH $ORIGIN)
# RPATH, not RUNPATH, which would hide a conda interpreter's libstdc++ and so break the imports that come later.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
install(TARGETS _native warpkiln_cli DESTINATION warpkiln)

set(WARPKILN_WHEEL_EXTRAS "" CACHE STRING "For a wheel that auditwheel repairs: a folder of files to add to the package")
if(WARPKILN_WHEEL_EXTRAS)
  install(DIRECTORY ${WARPKILN_WHEEL_EXTRAS} DESTINATION warpkiln)
  return()
endif()

# Few machines have fmt, and its name changes with each major version, so the wheel carries its own.
get_target_property(fmt_type fmt::fmt TYPE)
if(fmt_type STREQUAL "SHARED_LIBRARY")
  install(FILES $<TARGET_FILE:fmt::fmt> DESTINATION warpkiln RENAME $<TARGET_SONAME_FILE_NAME:fmt::fmt>)
endif()
