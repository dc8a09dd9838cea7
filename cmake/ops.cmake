# The layers of src/ops.

# A layer with a generator of source, which nothing calls: it registers itself. A generated kernel's id names the
# generator by the code that the patterns match, as other kernels' ids name their sources.
function(warpkiln_add_generator layer folder digest_reader)
  warpkiln_add_layer(${layer} ${folder} ON warpkiln_recipe)
  target_link_options(warpkiln_${layer} INTERFACE LINKER:--undefined=warpkiln_${layer}_generator)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(digest "")
  foreach(source IN LISTS sources)
    cmake_path(NORMAL_PATH source)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
    file(READ ${source} text)
    string(SHA256 digest "${digest}${text}")
  endforeach()
  set_source_files_properties(${folder}/${digest_reader} PROPERTIES COMPILE_DEFINITIONS
                              WARPKILN_GENERATOR_DIGEST="${digest}")
  set(layers ${layers} PARENT_SCOPE)
  set(generator_layers ${generator_layers} warpkiln_${layer} PARENT_SCOPE)
endfunction()

# The equivariant ops' maths. Its headers go by "polynomial/", and the generator's digest covers those lines.
set(polynomial ops/equivariant/polynomial)
warpkiln_add_generator(polynomial ${polynomial} generator/source.cpp generator/*.[ch]pp polynomial.hpp)
# The bits of coefficients go into recipe ids, which must be the same on every kind of CPU.
target_compile_options(warpkiln_polynomial PRIVATE -ffp-contract=off)
file(GLOB vector_sources CONFIGURE_DEPENDS ${polynomial}/cpu*.cpp)
set_source_files_properties(${vector_sources} PROPERTIES COMPILE_OPTIONS -O3)

warpkiln_add_generator(pointwise ops/glue/pointwise generator.cpp *.cpp)

warpkiln_add_generator(dense ops/equivariant/dense generator.cpp *.cpp)

set(maths ../../equivariant/polynomial)
warpkiln_add_generator(convolution ops/potentials/convolution generator.cpp *.[ch]pp ${maths}/clebsch_gordan.cpp
                       ${maths}/instructions.cpp ${maths}/generator/circuit.cpp ${maths}/generator/statements.cpp)
target_link_libraries(warpkiln_convolution PUBLIC warpkiln_polynomial)
target_compile_options(warpkiln_convolution PRIVATE -ffp-contract=off)

warpkiln_add_layer(ops ops ON warpkiln_deploy ${generator_layers}
                   EXCEPT equivariant/polynomial equivariant/dense glue/pointwise potentials/convolution)

# Gives a folder of ops/ a target of its own, since sources that each have options cannot be compiled in groups.
function(warpkiln_compile_ops_with folder)
  get_target_property(others warpkiln_ops SOURCES)
  set(sources ${others})
  list(FILTER sources INCLUDE REGEX "/ops/${folder}/[^/]*$")
  list(REMOVE_ITEM others ${sources})
  set_target_properties(warpkiln_ops PROPERTIES SOURCES "${others}")
  add_library(warpkiln_ops_${folder} OBJECT ${sources})
  target_link_libraries(warpkiln_ops_${folder} PRIVATE warpkiln_ops)
  target_compile_options(warpkiln_ops_${folder} PRIVATE ${ARGN})
  set(layers ${layers} ops_${folder} PARENT_SCOPE)
endfunction()

warpkiln_compile_ops_with(reference ${hot_options})
warpkiln_compile_ops_with(equivariant -ffp-contract=off)
warpkiln_compile_ops_with(potentials -ffp-contract=off)
# These mean polynomial::Factor, and a group's other sources may include case_mixer.hpp, which has a Factor too.
set_source_files_properties(ops/equivariant/pass_choice.cpp ops/equivariant/polynomial_reference.cpp
                            ops/equivariant/random_polynomial.cpp ops/equivariant/turned_inputs.cpp
                            ops/equivariant/dense_products.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
