#include "triage/registers.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string>
#include <utility>

namespace ulnet::triage {
namespace {

using namespace std::string_view_literals;

/// The register allocation of a ticket lock's spin loop.
struct SpinLoop {
  unsigned lock_register;
  unsigned drawn_register;
  unsigned served_register;
  std::uint16_t step;
  /// True if the interrupted instruction is the load of the served ticket.
  bool is_at_load;
  std::string_view evidence;
};

/// The bytes of a `Code:` line, and the index of the interrupted instruction.
struct CodeBytes {
  explicit CodeBytes(std::string_view line) {
    for (std::size_t position = line.find(':') + 1; position + 2 <= line.size(); ++position) {
      if (line[position] == '<') interrupted_index = bytes.size();
      unsigned value = 0;
      if (std::from_chars(&line[position], &line[position] + 2, value, 16).ptr !=
          &line[position] + 2) {
        continue;
      }
      bytes += static_cast<char>(value);
      ++position;
    }
  }

  [[nodiscard]] unsigned get_byte(std::size_t position) const {
    return position < bytes.size() ? static_cast<unsigned char>(bytes[position]) : 0;
  }
  /// Returns the REX prefix of the instruction at `position`, or 0.
  [[nodiscard]] unsigned get_rex_prefix(std::size_t position) const {
    return (get_byte(position - 1) & 0xf8U) == 0x40 ? get_byte(position - 1) : 0;
  }
  /// Returns the two registers encoded in the byte at `modrm` of the instruction at `position`.
  [[nodiscard]] std::pair<unsigned, unsigned> get_operands(std::size_t position,
                                                           std::size_t modrm) const {
    return {((get_byte(modrm) >> 3U) & 7U) | ((get_rex_prefix(position) & 4U) << 1U),
            (get_byte(modrm) & 7U) | ((get_rex_prefix(position) & 1U) << 3U)};
  }
  /// Returns the index nearest to `centre` that satisfies `predicate`, or npos.
  [[nodiscard]] std::size_t find_nearest(std::size_t centre, const auto& predicate) const {
    for (std::size_t distance = 0; distance <= 16; ++distance) {
      if (predicate(centre + distance)) return centre + distance;
      if (distance <= centre && predicate(centre - distance)) return centre - distance;
    }
    return std::string_view::npos;
  }

  std::string bytes;
  std::size_t interrupted_index = std::string_view::npos;
};

/// Every 16-bit ticket lock spins on three instructions: pause, load the served ticket, and compare
/// it with the drawn ticket. Their operands identify the registers for any compiler.
std::optional<SpinLoop> decode_loop(const CodeBytes& code) {
  const std::size_t pause = code.find_nearest(code.interrupted_index, [&](std::size_t position) {
    return code.get_byte(position) == 0xf3 && code.get_byte(position + 1) == 0x90;
  });
  if (pause == std::string_view::npos) return std::nullopt;
  const std::size_t load = code.find_nearest(pause, [&](std::size_t position) {
    const unsigned modrm = code.get_byte(position + 2);
    return code.get_byte(position) == 0x0f && code.get_byte(position + 1) == 0xb7 && modrm < 0x40 &&
           (modrm & 6U) != 4;
  });
  if (load == std::string_view::npos) return std::nullopt;
  const unsigned served = code.get_operands(load, load + 2).first;
  const std::size_t compare = code.find_nearest(load, [&](std::size_t position) {
    const auto [first_operand, second_operand] = code.get_operands(position, position + 1);
    return code.get_byte(position) == 0x39 && code.get_byte(position + 1) >= 0xc0 &&
           (first_operand == served || second_operand == served);
  });
  // The loop also has prefixes before the first of these instructions, and a jump after the last.
  if (compare == std::string_view::npos ||
      code.interrupted_index + 2 < std::min({pause, load, compare}) ||
      code.interrupted_index > std::max({pause + 2, load + 3, compare + 2})) {
    return std::nullopt;
  }
  const auto [first_operand, second_operand] = code.get_operands(compare, compare + 1);
  // Paravirtual locks use bit 0 as a flag, and count down from 0x8000 between checks.
  const bool is_paravirtual =
      code.bytes.contains("\0\0\2\0\xf0"sv) || code.bytes.contains("\xb8\0\x80\0\0"sv);
  return SpinLoop{
      .lock_register = code.get_operands(load, load + 2).second,
      .drawn_register = first_operand == served ? second_operand : first_operand,
      .served_register = served,
      .step = static_cast<std::uint16_t>(is_paravirtual ? 2 : 1),
      .is_at_load = code.interrupted_index + (code.get_rex_prefix(load) != 0 ? 1 : 0) == load,
      .evidence = "the operands of the spin loop in the Code: line"};
}

/// The spin loops of the two kernel builds that produce most reports without a `Code:` line.
std::optional<SpinLoop> find_known_loop(std::string_view function, std::uint32_t offset) {
  if (function == "_spin_lock" && offset >= 24 && offset <= 33) {
    return SpinLoop{rdi, rax, rdx, 1, false, "RDI, RAX and RDX in the spin loop of Linux 2.6.32"};
  }
  if (function == "_raw_spin_lock" && offset >= 0x30 && offset <= 0x3d) {
    return SpinLoop{
        rdi, rdx, rcx, 2, offset == 0x37, "RDI, RDX and RCX in the spin loop of Linux 3.10"};
  }
  return std::nullopt;
}

std::optional<LockWait> read_ticket_wait(const SpinLoop& loop, const RegisterSet& registers) {
  const auto& values = registers.values;
  const std::uint64_t address = values.at(loop.lock_register).value_or(0);
  const std::uint64_t drawn = values.at(loop.drawn_register).value_or(~0ULL);
  if (!is_kernel_address(address) || drawn > 0xffff) return std::nullopt;
  Ticket ticket{.drawn = static_cast<std::uint16_t>(drawn), .step = loop.step};
  const bool not_yet_loaded = loop.step == 2 && loop.is_at_load && values[rax] == 0x8000U;
  if (const auto served = values.at(loop.served_register); served && !not_yet_loaded) {
    if (*served > 0xffff) return std::nullopt;
    ticket.served = static_cast<std::uint16_t>(*served - (*served % loop.step));
  }
  return LockWait{LockType::ticket, address, ticket, std::nullopt, loop.evidence};
}

/// Returns 4002000 for 4.2.x, 2006032 for 2.6.32, and 0 for an unknown release.
long parse_release_number(std::string_view kernel) {
  long number = 0;
  for (int part = 0; part < 3; ++part) {
    std::uint8_t value = 0;
    std::from_chars(kernel.data(), kernel.data() + kernel.size(), value);
    number = (number * 1000) + value;
    kernel.remove_prefix(kernel.find('.') + 1);
  }
  return number;
}

}  // namespace

std::optional<Nid> decode_nid(std::uint64_t value) {
  const auto type = value >> 48U;
  const auto number = static_cast<std::uint16_t>(value >> 32U);
  const auto address = static_cast<std::uint32_t>(value);
  const bool is_ip_net =
      type == std::to_underlying(NetType::tcp) || type == std::to_underlying(NetType::o2ib);
  // An XID also begins with 5, the o2ib net type, but its next 16 bits are rarely below 2048.
  const bool is_plausible =
      number < 2048 && address >> 24U >= 1 && address >> 24U < 224 && (address & 0xffffU) != 0;
  if (!is_ip_net || !is_plausible) return std::nullopt;
  return Nid({.type = static_cast<NetType>(type), .number = number}, address);
}

std::optional<LockWait> read_x86_wait(const RegisterSet& registers, const Function& function,
                                      std::string_view kernel, std::optional<LockWait> stack_wait) {
  if (function.role == FunctionRole::queued) {
    // The paravirtual slow path reuses RDI.
    const std::uint64_t first_argument = registers.values[rdi].value_or(0);
    if (stack_wait && is_kernel_address(first_argument) && first_argument % 4 == 0 &&
        !function.name.contains("pv_")) {
      stack_wait->address = first_argument;
      stack_wait->evidence = "RDI, which the slow path usually preserves";
    }
    return stack_wait;
  }

  const CodeBytes code(registers.code);
  const bool has_code = code.interrupted_index != std::string_view::npos;
  const bool draws_ticket = code.bytes.contains("\x0f\xc1");
  if (function.role == FunctionRole::spin || draws_ticket) {
    const auto loop =
        has_code ? decode_loop(code) : find_known_loop(function.name, registers.offset);
    if (auto wait = loop ? read_ticket_wait(*loop, registers) : std::nullopt) return wait;
  }
  if (function.role != FunctionRole::spin || !stack_wait) return stack_wait;

  // x86 used ticket locks from Linux 2.6.25 to 4.1. In later releases, waiters are in the slow
  // path.
  const long release = parse_release_number(kernel);
  if (release >= 4'002'000) return std::nullopt;
  const bool has_legacy_name = function.name.starts_with("_spin_lock") && release == 0;
  if (draws_ticket || has_legacy_name || release >= 2'006'025) stack_wait->type = LockType::ticket;
  return stack_wait;
}

}  // namespace ulnet::triage
