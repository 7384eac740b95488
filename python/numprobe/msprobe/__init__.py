"""msprobe's interface on numprobe's recorder: import ``pytorch`` or ``mindspore`` from here."""
