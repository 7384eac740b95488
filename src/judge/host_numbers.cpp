#include "judge/host_numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/tolerances.h"

namespace numprobe {

bool looks_typed(double number) {
  return std::strtod(fmt::format("{:.{}g}", number, kTolerances.rounding.typed_digits).c_str(),
                     nullptr) == number;
}

void HostNumbers::add(CallId reader, SlotPair tensors) {
  const double ratio = sides_.target.item(tensors.target->value).value_or(0) /
                       sides_.golden.item(tensors.golden->value).value_or(0);
  if (std::isfinite(ratio) && ratio > 0 && ratio != 1 &&
      is_inexact(sides_.target.values[tensors.target->value].dtype))
    numbers_.push_back(
        {sides_.target.enclosing(reader, CallKind::kModule), std::abs(std::log(ratio))});
}

bool HostNumbers::explain(CallId user, double golden, double target) const {
  if (numbers_.empty() || golden * target <= 0 || (looks_typed(golden) && looks_typed(target)))
    return false;
  const double change = std::abs(std::log(target / golden));
  const CallId module = sides_.target.enclosing(forward_of(sides_.target, user), CallKind::kModule);
  return std::ranges::any_of(numbers_, [&](const Number& number) {
    const bool is_power = std::ranges::any_of(std::array{0.5, 1.0, 2.0}, [&](double power) {
      return std::abs(change / (power * number.change) - 1) <= kTolerances.rounding.host_power;
    });
    return is_power || (number.module == module && change <= number.change);
  });
}

}  // namespace numprobe
