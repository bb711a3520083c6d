// Writes a configuration log in the format of an MGS, independently of ConfigLog.
#pragma once

#include <format>
#include <string>
#include <vector>

#include "lustre/wire/mgs.hpp"
#include "lustre/wire/target.hpp"
#include "wire/bytes.hpp"

namespace ulnet::lustre {

class LogWriter {
 public:
  using Block = std::vector<std::byte>;
  static constexpr std::uint32_t skip = 0x4;
  static constexpr std::uint32_t exclude = 0x10;

  explicit LogWriter(std::endian order = std::endian::little) : order_(order) {}

  void add_command(std::uint32_t opcode, const std::vector<std::string>& arguments,
                   std::uint64_t nid = 0) {
    Block record(16);
    append(record, std::array<std::uint32_t, 4>{0x1cf60001, opcode, 0, 0});
    append(record, nid);
    append(record, std::array<std::uint32_t, 2>{0, static_cast<std::uint32_t>(arguments.size())});
    for (const std::string& argument : arguments) {
      append(record, static_cast<std::uint32_t>(argument.size() + 1));
    }
    for (const std::string& argument : arguments) {
      record.resize(rpc::detail::align_to_8(record.size()));
      for (const char character : argument + '\0') append(record, character);
    }
    record.resize(rpc::detail::align_to_8(record.size()));
    const std::uint32_t index = ++header.last_index;
    const auto size = static_cast<std::uint32_t>(record.size() + 8);
    append(record, std::array{size, index});
    pack(record.data(), std::array<std::uint32_t, 3>{size, index, 0x10620000}, order_);
    toggle_record(index);

    if (blocks.empty() || blocks.back().size() + size > mgs::log_block_bytes) {
      blocks.emplace_back();
      last_indexes.emplace_back();
    }
    blocks.back().insert(blocks.back().end(), record.begin(), record.end());
    last_indexes.back() = index;
  }

  /// Toggles the bit of record `index` between live and cancelled.
  void toggle_record(std::uint32_t index) {
    header.bitmap.at(index / 8) ^= static_cast<std::uint8_t>(1U << (index % 8));
  }

  void begin_block(std::uint32_t flags = 0) { add_marker(0x1 | flags); }
  void end_block() { add_marker(0x2); }

  /// Returns the target's UUID.
  std::string add_target(TargetKind kind, std::uint32_t index, const std::vector<Host>& hosts,
                         std::uint32_t flags = 0) {
    const std::string name = std::format("demo-{}{:04x}", get_kind_name(kind), index);
    const std::string device = name + (kind == TargetKind::mdt ? "-mdc" : "-osc");
    begin_block(flags);
    for (const Host& host : hosts) {
      const std::string key = "host " + to_string(host.front());
      for (const Nid& nid : host) {
        add_command(0xcf005, {"", key, nid.is_large() ? to_string(nid) : ""},
                    nid.is_large() ? 0 : wire::pack_nid(nid));
      }
      if (&host == &hosts.front()) {
        add_command(0xcf001, {device, device.substr(device.size() - 3), "demo-clilov_UUID"});
        add_command(0xcf003, {device, name + "_UUID", key});
      } else {
        add_command(0xcf00b, {device, key});
      }
    }
    add_command(kind == TargetKind::mdt ? 0xcf014 : 0xcf00d,
                {"demo", name + "_UUID", std::to_string(index), "1"});
    end_block();
    return name + "_UUID";
  }

  mgs::LogHeader header;
  std::vector<Block> blocks;
  std::vector<std::uint32_t> last_indexes;

 private:
  template <class T>
  void append(Block& block, const T& value) const {
    block.resize(block.size() + packed_bytes<T>);
    pack(block.data() + block.size() - packed_bytes<T>, value, order_);
  }

  void add_marker(std::uint32_t flags) {
    std::string bytes(159, '\0');
    pack(reinterpret_cast<std::byte*>(&bytes[4]), flags, order_);
    add_command(0xcf010, {"demo", bytes});
  }

  std::endian order_;
};

/// Returns an entry of the imperative recovery NID table for an OST.
inline std::vector<std::byte> make_nid_table_entry(std::uint32_t index, const Nid& nid,
                                                   std::endian order = std::endian::little) {
  std::vector<std::byte> entry(32);
  std::byte* const position = pack(&entry[12], std::array<std::uint32_t, 2>{index, 32}, order);
  pack(pack(position, std::array<std::uint8_t, 4>{2, 0, 8, 1}), wire::pack_nid(nid), order);
  return entry;
}

}  // namespace ulnet::lustre
