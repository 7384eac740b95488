#include "bindings/stack_reader.h"

#include <frameobject.h>

#include <algorithm>
#include <ranges>

#include "bindings/argument_reader.h"

namespace numprobe {

namespace nb = nanobind;

namespace {

constexpr size_t kMaxFrames = 256;

PyFrameObject* as_frame(nb::handle frame) { return reinterpret_cast<PyFrameObject*>(frame.ptr()); }

// The byte offset of the frame's current instruction.
int instruction_of(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030b0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti * 2;
#endif
}

}  // namespace

size_t StackReader::SiteHash::operator()(const Site& site) const {
  return (reinterpret_cast<uintptr_t>(site.code) * 31 + site.caller) * 1000003 +
         static_cast<size_t>(site.instruction);
}

StackReader::StackReader(nb::handle bridge, Recorder& recorder)
    : recorder_(recorder),
      frame_role_(bridge.attr("frame_role")),
      source_line_(nb::module_::import_("linecache").attr("getline")),
      bridge_(nb::borrow(bridge)) {}

StackReader::Role StackReader::role_of(nb::handle code) {
  auto& recent =
      recent_roles_[(reinterpret_cast<uintptr_t>(code.ptr()) >> 4) % recent_roles_.size()];
  if (recent.first == code.ptr()) return recent.second;
  auto known = codes_.find(code.ptr());
  if (known == codes_.end()) {
    const auto role = static_cast<Role>(nb::cast<int>(frame_role_(code)));
    known = codes_.emplace(code.ptr(), Code{nb::borrow(code), role}).first;
  }
  return (recent = {code.ptr(), known->second.role}).second;
}

StackId StackReader::read() {
  walked_.clear();
  innermost_ = nullptr;
  origin_ = nullptr;
  was_compiling_ = false;
  StackId stack = 0;
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame && walked_.size() < kMaxFrames) {
    if (!anchors_.empty() && anchors_.back().frame == frame.ptr()) {
      stack = anchors_.back().stack;
      break;
    }
    const nb::object code =
        nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(as_frame(frame))));
    const Role role = role_of(code);
    was_compiling_ = role == Role::kCompiler;
    if (role == Role::kBoundary || was_compiling_) break;
    if (role != Role::kHidden) {
      if (walked_.empty()) innermost_ = frame.ptr();
      walked_.push_back({{0, instruction_of(as_frame(frame)), code.ptr()},
                         role != Role::kUser,
                         role == Role::kGraph});
    }
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(as_frame(frame))));
  }
  for (Walked& step : walked_ | std::views::reverse) {
    step.site.caller = stack;
    stack = intern(step);
    if (!step.is_graph) continue;
    if (const auto known = origins_.find(stack); known != origins_.end()) origin_ = &known->second;
  }
  return stack;
}

StackId StackReader::read_and_anchor() {
  const StackId stack = read();
  anchors_.push_back({std::this_thread::get_id(), innermost_, stack});
  return stack;
}

void StackReader::release() {
  const auto own = std::ranges::find(anchors_ | std::views::reverse, std::this_thread::get_id(),
                                     &Anchor::thread);
  if (own.base() != anchors_.begin()) anchors_.erase(std::prev(own.base()));
}

StackId StackReader::frame_at(nb::handle code, int line) {
  const Walked frame{{0, -line - 1, code.ptr()}, role_of(code) != Role::kUser};
  const auto known = stacks_.find(frame.site);
  return known != stacks_.end() ? known->second : add(frame, line);
}

StackId StackReader::intern(const Walked& frame) {
  auto& recent = recent_stacks_[SiteHash()(frame.site) % recent_stacks_.size()];
  if (recent.first == frame.site) return recent.second;
  const auto known = stacks_.find(frame.site);
  auto* code = reinterpret_cast<PyCodeObject*>(frame.site.code);
  recent = {frame.site,
            known != stacks_.end()
                ? known->second
                : add(frame, std::max(PyCode_Addr2Line(code, frame.site.instruction), 0))};
  return recent.second;
}

StackId StackReader::add(const Walked& frame, int line) {
  const nb::handle code = frame.site.code;
  const nb::object file = code.attr("co_filename");
  const std::string text =
      frame.in_framework ? "" : text_of(source_line_(file, line).attr("strip")());
  StackId stack =
      recorder_.add_frame({frame.site.caller, static_cast<uint32_t>(line), frame.in_framework,
                           text_of(file), text_of(code.attr("co_name")), text});
  if (frame.is_graph) stack = add_node(frame, line, stack);
  stacks_.emplace(frame.site, stack);
  return stack;
}

// A line of a graph's code stands for the frames from which its node was traced.
StackId StackReader::add_node(const Walked& frame, int line, StackId own) {
  const nb::object found = bridge_.attr("origin_of")(nb::handle(frame.site.code), line);
  if (found.is_none()) return own;
  const StackId stack = frames_below(own, found[1]);
  NodeOrigin& origin = origins_[stack] = {{}, line};
  for (const nb::handle module : found[0]) {
    origin.modules.push_back({texts_.keep(text_of(module[0])), texts_.keep(text_of(module[1])),
                              texts_.keep(text_of(module[2])), stack});
  }
  return stack;
}

StackId StackReader::frames_below(StackId caller, nb::handle frames) {
  for (const nb::handle frame : frames) {
    const std::string file = text_of(frame[0]);
    const auto line = nb::cast<uint32_t>(frame[1]);
    const auto [known, is_new] = source_frames_.try_emplace({caller, file, line});
    if (is_new) {
      known->second = recorder_.add_frame(
          {caller, line, nb::cast<bool>(frame[4]), file, text_of(frame[2]), text_of(frame[3])});
    }
    caller = known->second;
  }
  return caller;
}

}  // namespace numprobe
