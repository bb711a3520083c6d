// Symbol lookup and stack unwinding for this process, using libdw.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/immovable.hpp"
#include "runtime/descriptor.hpp"

struct Dwfl;

namespace ulnet::watchdog {

using Address = std::uintptr_t;
/// The instruction pointer, followed by the return addresses.
using Stack = std::vector<Address>;
inline constexpr std::size_t max_stack_depth = 128;

struct CodeLocation {
  /// Without parameters or spaces. Empty if the address has no symbol.
  std::string function;
  /// `file:line`, if there is debugging information.
  std::string source;
  /// `file+0xoffset`, as input for addr2line.
  std::string module;
};

/// Covers the libraries that were loaded at construction.
class Symbols : base::Immovable {
 public:
  Symbols();
  ~Symbols();

  /// Returns the functions that contain `address`: the inlined ones first, then the enclosing
  /// function.
  [[nodiscard]] std::vector<CodeLocation> resolve(Address address) const;
  /// Unwinds as many frames as can be reached from `stack_pointer` and `instruction`.
  Stack unwind(pid_t thread, Address stack_pointer, Address instruction);
  /// Returns nullopt if `address` is not mapped.
  [[nodiscard]] std::optional<std::uint64_t> read_word(Address address) const;

 private:
  Dwfl* session_;
  runtime::Descriptor memory_;
  Address stack_pointer_ = 0;
  Address instruction_ = 0;
};

/// `void a::b<int>(char) const` becomes `a::b`.
std::string shorten_name(std::string_view demangled);

}  // namespace ulnet::watchdog
