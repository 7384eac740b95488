// TrainerMon's key squash_name.
#pragma once

#include <string_view>

namespace numprobe::msprobe {

// "layers.0.fc" for "model.decoder.layers.0.fc". A name with no such landmark stays whole.
std::string_view short_name(std::string_view name);

}  // namespace numprobe::msprobe
