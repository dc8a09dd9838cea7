#include <stdexcept>

#include "machine.hpp"

std::unique_ptr<Machine> make_gpu() {
  throw std::runtime_error("this program is built without the CUDA driver; pass --cpu, or run equivariant_host");
}
