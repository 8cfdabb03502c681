// ctensor from C++17, in libtorch's idiom. Everything here calls the Python library, taking the GIL as it does so.
#pragma once

#include "factories.hpp"
#include "object.hpp"
#include "options.hpp"
#include "python.hpp"
#include "tensor.hpp"
