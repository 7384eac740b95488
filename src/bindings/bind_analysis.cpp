#include "bindings/bindings.h"
namespace numprobe { void bind_analysis(nanobind::module_&) {} }
