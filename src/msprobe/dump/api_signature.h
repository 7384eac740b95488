// What a dump does not say about the APIs in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace numprobe {

// These take an API's base name, such as "layer_norm".

// Empty if it is not known.
std::string_view argument_name(std::string_view api, size_t position);

// kRandom, kAllocates or none.
uint16_t flags_of_api(std::string_view api);

// Whether its first argument is only written, and so may hold garbage before the call.
bool overwrites_first_argument(std::string_view api);

}  // namespace numprobe
