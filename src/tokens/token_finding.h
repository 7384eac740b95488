// A fault among tokens in the user's terms.
#pragma once

#include "tokens/columns.h"
#include "tokens/token_fault.h"

namespace numprobe {

struct TokenFinding {
  Finding finding;
  CallId moment = 0;  // The target's last call that may be at fault.
  bool affects_prefill = false;
  // Else the runs may give equal tokens other gradients by right.
  bool is_sure = true;
};

TokenFinding explain(const TokenFault& fault, const Columns& columns, const Run& target,
                     const std::shared_ptr<const Operators>& operators);

}  // namespace numprobe
