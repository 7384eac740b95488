#pragma once

#include <nanobind/nanobind.h>
// A cast whose header is missing compiles, and fails when it runs.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace numprobe {

void bind_observer(nanobind::module_& m);
void bind_recording(nanobind::module_& m);
void bind_following(nanobind::module_& m);
void bind_graphs(nanobind::module_& m);
void bind_replay(nanobind::module_& m);
void bind_monitor(nanobind::module_& m);
void bind_msprobe(nanobind::module_& m);
void bind_device(nanobind::module_& m);
void bind_export(nanobind::module_& m);
void bind_analysis(nanobind::module_& m);

}  // namespace numprobe
