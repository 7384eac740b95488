// Values as bytes, between processes of one version. A type takes part through `fields()`, which
// ties its members.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <type_traits>

#include "trace/bytes.h"

namespace numprobe {

template <typename T>
concept HasFields = requires(T& value) { value.fields(); };

template <typename T>
void put(ByteWriter& out, const T& value) {
  if constexpr (HasFields<T>) {
    put(out, const_cast<T&>(value).fields());
  } else if constexpr (requires { value.has_value(); }) {
    out.natural(value ? 1 : 0);
    if (value) put(out, *value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    out.string(value);
  } else if constexpr (std::ranges::range<T>) {
    out.natural(value.size());
    for (const auto& item : value) put(out, item);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](const auto&... items) { (put(out, items), ...); }, value);
  } else {
    static_assert(std::is_trivially_copyable_v<T>);
    out.fixed(value);
  }
}

template <typename T>
void take(ByteReader& in, T& value) {
  if constexpr (HasFields<T>) {
    auto fields = value.fields();
    take(in, fields);
  } else if constexpr (requires { value.has_value(); }) {
    if (in.natural() != 0) take(in, value.emplace());
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = in.string();
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (size_t left = in.natural(); left > 0; --left) {
      typename T::key_type key;
      take(in, key);
      take(in, value[key]);
    }
  } else if constexpr (std::ranges::range<T>) {
    for (size_t left = in.natural(); left > 0; --left) {
      value.push_back({});
      take(in, value.back());
    }
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](auto&... items) { (take(in, items), ...); }, value);
  } else {
    value = in.fixed<T>();
  }
}

template <typename... T>
std::string to_wire(const T&... values) {
  ByteWriter out;
  (put(out, values), ...);
  return {reinterpret_cast<const char*>(out.bytes().data()), out.bytes().size()};
}

template <typename T>
T from_wire(std::string_view bytes) {
  ByteReader in(std::as_bytes(std::span(bytes)));
  T value{};
  take(in, value);
  return value;
}

}  // namespace numprobe
