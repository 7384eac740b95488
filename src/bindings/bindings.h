#pragma once

#include <nanobind/nanobind.h>

namespace numprobe {

void bind_recording(nanobind::module_& m);
void bind_replay(nanobind::module_& m);
void bind_monitor(nanobind::module_& m);
void bind_device(nanobind::module_& m);
void bind_export(nanobind::module_& m);
void bind_analysis(nanobind::module_& m);

}  // namespace numprobe
