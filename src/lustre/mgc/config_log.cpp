#include "lustre/mgc/config_log.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <ranges>
#include <tuple>
#include <ulnet/config.hpp>
#include <ulnet/format.hpp>

#include "lustre/mgc/default_striping.hpp"
#include "wire/bytes.hpp"

namespace ulnet::lustre {
namespace {

using rpc::detail::align_to_8;

/// Exceeds the size of any failover group, and bounds the memory that a corrupt log can consume.
constexpr std::size_t max_hosts = 32;

enum class ConfigOpcode : std::uint32_t {
  none = 0,
  detach = 0xcf002,
  setup = 0xcf003,
  add_nid = 0xcf005,
  add_host = 0xcf00b,
  remove_host = 0xcf00c,
  add_ost = 0xcf00d,
  remove_ost = 0xcf00e,
  set_device_parameter = 0xcf00f,
  marker = 0xcf010,
  add_inactive_ost = 0xce013,
  add_mdt = 0xcf014,
  remove_mdt = 0xcf015,
  add_security_rule = 0xce016,
  set_parameter = 0xce032,
};

struct RecordHeader {
  static constexpr std::uint32_t type_mask = 0xfff00000;
  static constexpr std::uint32_t type_magic = 0x10600000;
  static constexpr std::uint32_t command_type = 0x10620000;
  static constexpr std::size_t tail_bytes = 8;

  std::uint32_t size_bytes = 0;
  std::uint32_t index = 0;
  std::uint32_t type = 0;
  auto fields() { return std::tie(size_bytes, index, type, padding<4>); }
};

struct Marker {
  static constexpr std::uint32_t start = 0x1;
  static constexpr std::uint32_t skip = 0x4;
  static constexpr std::uint32_t exclude = 0x10;

  std::uint32_t flags = 0;
  auto fields() { return std::tie(padding<4>, flags); }
};

/// `mgs_nidtbl_entry`. The NIDs follow it.
struct NidTableEntry {
  std::uint32_t instance = 0;
  std::uint32_t index = 0;
  std::uint32_t size_bytes = 0;
  std::uint8_t target_type = 0;
  bool large_nids = false;
  std::uint8_t nid_bytes = 0;
  std::uint8_t nid_count = 0;
  auto fields() {
    return std::tie(padding<8>, instance, index, size_bytes, target_type, large_nids, nid_bytes,
                    nid_count);
  }
};

/// Each structure has the byte order of the host that wrote it, which must be inferred from its
/// values. Returns the first order for which `is_valid` holds.
template <class T, class Predicate>
std::optional<std::endian> read_in_either_byte_order(ByteView bytes, T& value,
                                                     const Predicate& is_valid) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    if (unpack_front(bytes, value, order) && is_valid(value)) return order;
  }
  return std::nullopt;
}

auto make_protocol_error(std::string message) { return fail(Errc::protocol, std::move(message)); }

auto get_sort_key(const Target& target) { return std::pair(target.kind, target.index); }

}  // namespace

/// `lustre_cfg`.
struct ConfigLog::Command {
  static constexpr std::uint32_t supported_version = 0x1cf60001;

  std::uint32_t version = 0;
  ConfigOpcode opcode{};
  std::uint64_t nid = 0;
  std::uint32_t argument_count = 0;
  auto fields() { return std::tie(version, opcode, padding<8>, nid, padding<4>, argument_count); }

  std::endian order = std::endian::little;
  std::array<ByteView, 8> arguments{};

  [[nodiscard]] bool parse(ByteView bytes) {
    const auto byte_order = read_in_either_byte_order(bytes, *this, [](const Command& command) {
      return command.version == supported_version &&
             command.argument_count <= command.arguments.size();
    });
    constexpr std::size_t lengths_offset = 32;
    std::size_t offset = align_to_8(lengths_offset + (4 * std::size_t{argument_count}));
    if (!byte_order || offset > bytes.size()) return false;
    order = *byte_order;
    for (std::size_t index = 0; index < argument_count; ++index) {
      std::uint32_t size = 0;
      unpack(bytes.data() + lengths_offset + (4 * index), size, order);
      if (offset + size > bytes.size()) return false;
      arguments[index] = bytes.subspan(offset, size);
      offset += align_to_8(size);
    }
    return true;
  }

  [[nodiscard]] std::string get_text_argument(std::size_t index) const {
    const std::string_view argument(reinterpret_cast<const char*>(arguments[index].data()),
                                    arguments[index].size());
    return std::string(argument.substr(0, argument.find('\0')));
  }
};

Result<void> ConfigLog::process_block(ByteView block) {
  const auto is_record = [](const RecordHeader& record) {
    return (record.type & RecordHeader::type_mask) == RecordHeader::type_magic ||
           record.size_bytes == 0;
  };
  constexpr std::size_t framing_bytes = packed_bytes<RecordHeader> + RecordHeader::tail_bytes;
  for (RecordHeader record; block.size() >= framing_bytes;
       block = block.subspan(record.size_bytes)) {
    const bool is_valid_record = read_in_either_byte_order(block, record, is_record).has_value();
    if (is_valid_record && record.size_bytes == 0) break;
    if (!is_valid_record || record.size_bytes < framing_bytes || record.size_bytes > block.size()) {
      return make_protocol_error(
          std::format("invalid record header after record {}", last_processed_index_));
    }
    if (record.index <= last_processed_index_ || record.index > header_.last_index) continue;
    last_processed_index_ = record.index;
    if (record.type != RecordHeader::command_type || !header_.is_live(record.index)) continue;

    Command command;
    const bool is_parsed =
        command.parse(block.subspan(packed_bytes<RecordHeader>, record.size_bytes - framing_bytes));
    if (const auto result = is_parsed ? apply_command(command)
                                      : make_protocol_error("invalid lustre_cfg structure");
        !result) {
      return make_protocol_error(
          std::format("record {}: {}", record.index, result.error().message));
    }
  }
  return {};
}

Result<void> ConfigLog::apply_command(const Command& command) {
  if (command.opcode == ConfigOpcode::marker) {
    Marker marker;
    if (!unpack_front(command.arguments[1], marker, command.order)) {
      return make_protocol_error(
          std::format("cfg_marker of {} bytes is too short", command.arguments[1].size()));
    }
    is_applying_ = (marker.flags & (Marker::start | Marker::skip)) == Marker::start;
    is_excluded_ = (marker.flags & Marker::exclude) != 0;
  }
  if (!is_applying_) return {};

  const std::string device = command.get_text_argument(0);
  switch (command.opcode) {
    case ConfigOpcode::add_nid:
      return add_nid(command);
    case ConfigOpcode::add_mdt:
      return add_target(command, TargetKind::mdt, !is_excluded_);
    case ConfigOpcode::add_ost:
      return add_target(command, TargetKind::ost, !is_excluded_);
    case ConfigOpcode::add_inactive_ost:
      return add_target(command, TargetKind::ost, false);
    case ConfigOpcode::remove_mdt:
    case ConfigOpcode::remove_ost:
      targets_.erase(command.get_text_argument(1));
      break;
    case ConfigOpcode::setup:
      // For `lov` and `lmv` devices argument 1 is binary and there is no host, so they match no
      // target.
      devices_[device] = {.target_uuid = command.get_text_argument(1),
                          .host_names = {command.get_text_argument(2)}};
      if (is_lov_device(device)) {
        apply_lov_descriptor(command.arguments[1], command.order, default_striping_);
      }
      break;
    case ConfigOpcode::set_parameter:
      parameters_.push_back(command.get_text_argument(1));
      break;
    case ConfigOpcode::set_device_parameter:
      apply_device_parameter(device, command.get_text_argument(1));
      break;
    case ConfigOpcode::add_security_rule:
      security_rules_.push_back({.scope = device, .assignment = command.get_text_argument(1)});
      break;
    case ConfigOpcode::detach:
      devices_.erase(device);
      break;
    case ConfigOpcode::add_host:
    case ConfigOpcode::remove_host: {
      std::vector<std::string>& names = devices_[device].host_names;
      std::erase(names, command.get_text_argument(1));
      if (command.opcode == ConfigOpcode::add_host && names.size() < max_hosts) {
        names.push_back(command.get_text_argument(1));
      }
      break;
    }
    default:
      break;
  }
  return {};
}

Result<void> ConfigLog::add_nid(const Command& command) {
  const auto nid =
      command.nid != 0 ? wire::unpack_nid(command.nid) : Nid::parse(command.get_text_argument(2));
  if (!nid) return fail(nid.error());
  Host& host = hosts_[command.get_text_argument(1)];
  if (!nid->is_any() && host.size() < max_node_nids && !std::ranges::contains(host, *nid)) {
    host.push_back(*nid);
  }
  return {};
}

Result<void> ConfigLog::add_target(const Command& command, TargetKind kind, bool active) {
  Target target{.kind = kind, .uuid = command.get_text_argument(1), .active = active};
  const std::string index = command.get_text_argument(2);
  const char* const end = index.data() + index.size();
  const auto parse_result = std::from_chars(index.data(), end, target.index);
  const auto is_graphic = [](char character) { return character > ' ' && character <= '~'; };
  if (parse_result.ec != std::errc{} || parse_result.ptr != end || target.uuid.empty() ||
      target.uuid.size() > rpc::max_name_bytes || !std::ranges::all_of(target.uuid, is_graphic)) {
    return make_protocol_error(std::format(
        "{:?} with index {:?} is not a valid target UUID and index", target.uuid, index));
  }
  targets_[target.uuid] = target;
  return {};
}

void ConfigLog::apply_device_parameter(std::string_view device, std::string_view assignment) {
  if (is_lov_device(device)) apply_lov_parameter(assignment, default_striping_);
  if (constexpr std::string_view prefix = "llite."; assignment.starts_with(prefix)) {
    parameters_.push_back(std::format("llite.*.{}", assignment.substr(prefix.size())));
  }
  // `lctl conf_param TARGET.osc.active=0` also changes the target's earlier marker, but a client
  // that has already read that sees only this record.
  if (!assignment.starts_with("osc.active=") && !assignment.starts_with("mdc.active=")) return;
  const auto setup = devices_.find(device);
  if (setup == devices_.end()) return;
  if (const auto target = targets_.find(setup->second.target_uuid); target != targets_.end()) {
    target->second.active = !assignment.substr(assignment.find('=')).starts_with("=0");
  }
}

std::vector<Target> ConfigLog::get_targets() const {
  auto by_uuid = targets_;
  for (const auto& [name, device] : devices_) {
    const auto target = by_uuid.find(device.target_uuid);
    if (target == by_uuid.end()) continue;
    std::vector<Host>& hosts = target->second.hosts;
    for (const std::string& host_name : device.host_names) {
      const auto host = hosts_.find(host_name);
      if (host != hosts_.end() && hosts.size() < max_hosts &&
          !std::ranges::contains(hosts, host->second)) {
        hosts.push_back(host->second);
      }
    }
  }
  auto sorted_targets =
      by_uuid | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
  std::ranges::sort(sorted_targets, {}, get_sort_key);
  return sorted_targets;
}

Target* find_target(std::span<Target> targets, TargetKind kind, std::uint32_t index) {
  const auto key = std::pair(kind, index);
  const auto target = std::ranges::lower_bound(targets, key, {}, get_sort_key);
  return target != targets.end() && get_sort_key(*target) == key ? &*target : nullptr;
}

void apply_parameter(std::string_view parameter, std::span<Target> targets) {
  const std::size_t separator = parameter.find('=');
  const std::string pattern(parameter.substr(0, separator));
  if (separator == std::string_view::npos || !pattern.ends_with(".active")) return;
  for (Target& target : targets) {
    // A client's device name ends with the address of its superblock.
    const std::string name =
        std::format("{0}.{1}-{0}-ffff000000000000.active",
                    target.kind == TargetKind::mdt ? "mdc" : "osc", target.get_name());
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) {
      target.active = parameter.substr(separator + 1) != "0";
    }
  }
}

Result<std::vector<Registration>> apply_nid_table(ByteView table, std::span<Target> targets) {
  constexpr std::size_t header_bytes = packed_bytes<NidTableEntry>;
  constexpr std::size_t unit_bytes = 4096;
  const auto is_valid_entry = [&](const NidTableEntry& entry) {
    const std::size_t min_nid_bytes =
        wire::get_nid_size(entry.large_nids ? wire::NidForm::large : wire::NidForm::narrow);
    return entry.size_bytes <= std::min(table.size(), unit_bytes) &&
           entry.nid_bytes >= min_nid_bytes &&
           entry.size_bytes >= header_bytes + (std::size_t{entry.nid_count} * entry.nid_bytes);
  };
  std::vector<Registration> registrations;
  for (NidTableEntry entry; !table.empty(); table = table.subspan(entry.size_bytes)) {
    const auto order = read_in_either_byte_order(table, entry, is_valid_entry);
    if (!order) {
      return make_protocol_error(std::format(
          "NID table entry has an invalid length or NID size; {} bytes of the table remain",
          table.size()));
    }
    const TargetKind kind = (entry.target_type & 1U) != 0 ? TargetKind::mdt : TargetKind::ost;
    Target* const target = find_target(targets, kind, entry.index);
    if (target == nullptr) continue;

    registrations.push_back({.kind = kind, .index = entry.index, .instance = entry.instance});
    target->current_host.clear();
    for (std::size_t index = 0; index < entry.nid_count; ++index) {
      wire::Reader reader(table.data() + header_bytes + (index * entry.nid_bytes), *order);
      const Nid nid =
          reader.read_nid(entry.large_nids ? wire::NidForm::large : wire::NidForm::narrow);
      if (!nid.is_any() && nid != Nid::loopback()) target->current_host.push_back(nid);
    }
  }
  return registrations;
}

}  // namespace ulnet::lustre
