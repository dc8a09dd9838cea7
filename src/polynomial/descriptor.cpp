#include "polynomial/descriptor.hpp"
