# The example hosts call the driver themselves, so they need a libcuda to link against: the toolkit's stub, the real
# one, or failing both the tests' fake one.
find_library(WARPKILN_CUDA_DRIVER cuda HINTS ${WARPKILN_CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib64/stubs lib/stubs)

add_executable(cpp_host examples/cpp_host/main.cpp)
add_executable(c_host examples/c_host/main.c)
add_executable(c_network_host examples/c_host/network.c)
add_executable(cute_gemm_host examples/cute_gemm/main.cpp)
target_link_libraries(c_host PRIVATE m)

# The floor of the benchmark's compile times.
add_executable(bare_nvrtc tools/bare_nvrtc.c)
target_link_libraries(bare_nvrtc PRIVATE warpkiln_cuda_headers ${CMAKE_DL_LIBS})

add_executable(equivariant_host examples/equivariant_host/main.cpp)
add_executable(pairformer_host examples/pairformer_host/main.cpp)
target_link_libraries(pairformer_host PRIVATE nlohmann_json::nlohmann_json)

foreach(host cpp_host c_host c_network_host cute_gemm_host equivariant_host pairformer_host)
  target_link_libraries(${host} PRIVATE warpkiln::warpkiln warpkiln_cuda_headers)
  if(WARPKILN_CUDA_DRIVER)
    target_link_libraries(${host} PRIVATE ${WARPKILN_CUDA_DRIVER})
  else()
    target_link_libraries(${host} PRIVATE warpkiln_fake_driver)
  endif()
  # The usual RPATH would name the stand-in's folder, and hide the real driver.
  set_target_properties(${host} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
endforeach()
