// How scalars, values and summaries are laid out in records; each writer beside its reader.
#pragma once

#include "tensor/summary.h"
#include "trace/bytes.h"
#include "trace/call.h"
#include "trace/value.h"

namespace numprobe {

// Cuts text to the format's limit, at a character boundary.
std::string_view clipped(std::string_view text);

void write_scalar(ByteWriter& out, const Scalar& scalar);
Scalar read_scalar(ByteReader& in);

void write_value(ByteWriter& out, const Value& value);
Layout read_layout(ByteReader& in);
Value read_value(ByteReader& in, ValueId id, SharingReader<Layout>& layouts);

void write_summary(ByteWriter& out, const Summary& summary, DType dtype);
// It borrows its sketch from the bytes, and a copy does not.
Summary read_summary(ByteReader& in);

}  // namespace numprobe
