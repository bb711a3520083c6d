#include "memfs/configuration.hpp"

#include <algorithm>
#include <array>
#include <format>
#include <ranges>
#include <ulnet/fs/error.hpp>
#include <utility>

#include "wire/bytes.hpp"

namespace ulnet::memfs {
namespace {

using lustre::mgs::log_block_bytes;
using rpc::detail::align_to_8;

/// `LCFG_*`.
namespace command {
constexpr std::uint32_t attach = 0xcf001;
constexpr std::uint32_t setup = 0xcf003;
constexpr std::uint32_t add_uuid = 0xcf005;
constexpr std::uint32_t mount_options = 0xcf007;
constexpr std::uint32_t add_connection = 0xcf00b;
constexpr std::uint32_t add_ost = 0xcf00d;
constexpr std::uint32_t set_device_parameter = 0xcf00f;
constexpr std::uint32_t marker = 0xcf010;
constexpr std::uint32_t add_mdt = 0xcf014;
constexpr std::uint32_t set_parameter = 0xce032;
}  // namespace command

constexpr std::uint32_t command_version = 0x1cf60001;
constexpr std::uint32_t command_record_type = 0x10620000;
constexpr std::uint32_t padding_record_type = 0x10600000;
/// `llog_rec_hdr` and `llog_rec_tail`, which is also the size of the smallest record.
constexpr std::size_t record_overhead_bytes = 24;

constexpr std::uint32_t marker_start = 0x1;
constexpr std::uint32_t marker_end = 0x2;
constexpr std::uint32_t marker_exclude = 0x10;

constexpr std::uint64_t client_log_id = 1;
constexpr std::uint64_t parameter_log_id = 2;
constexpr std::size_t max_parameter_bytes = 1024;

/// `lov_desc`. An `lmv_desc` has the same size and UUID, and needs nothing else.
struct DeviceDescriptor {
  std::uint32_t magic = 0xb0ccde5c;
  std::uint32_t stripe_count = 1;
  std::uint32_t pattern = fs::pattern::raid0;
  std::uint64_t stripe_size = std::uint64_t{1} << 20U;
  std::int64_t first_ost = -1;
  std::uint32_t statfs_max_age_seconds = 5;
  Text<40> uuid{};
  auto fields() {
    return std::tie(padding<4>, magic, stripe_count, pattern, stripe_size, first_ost, padding<4>,
                    statfs_max_age_seconds, padding<8>, uuid);
  }
};

/// `mgs_nidtbl_entry`, which the NIDs follow.
struct NidTableHeader {
  std::uint64_t version = 0;
  std::uint32_t instance = 0;
  std::uint32_t index = 0;
  std::uint32_t size_bytes = 0;
  std::uint8_t target_type = 0;
  bool has_large_nids = false;
  std::uint8_t nid_bytes = 0;
  std::uint8_t nid_count = 0;
  auto fields() {
    return std::tie(version, instance, index, size_bytes, target_type, has_large_nids, nid_bytes,
                    nid_count);
  }
};

template <class T>
void append_packed(lustre::Bytes& bytes, const T& value) {
  bytes.resize(bytes.size() + packed_bytes<T>);
  pack(&bytes[bytes.size() - packed_bytes<T>], value);
}

template <class T>
std::string to_binary_argument(const T& value) {
  std::string argument(packed_bytes<T>, '\0');
  pack(reinterpret_cast<std::byte*>(argument.data()), value);
  return argument;
}

std::string to_argument(std::string text) { return std::move(text) + '\0'; }

}  // namespace

std::string get_target_name(const TargetId& id) {
  if (id.kind == TargetKind::mgs) return "MGS";
  return std::format("{}{:04x}", get_kind_name(id.kind), id.index);
}

void LogFile::append_record(std::uint32_t type, Bytes payload) {
  const auto size_bytes = static_cast<std::uint32_t>(record_overhead_bytes + payload.size());
  const std::uint32_t index = ++header_.last_index;
  LogBlock& block = blocks_.back();
  append_packed(block.records, std::array<std::uint32_t, 4>{size_bytes, index, type, 0});
  block.records.append_range(payload);
  append_packed(block.records, std::array{size_bytes, index});
  block.last_index = index;
}

void LogFile::append_command(std::uint32_t command, std::initializer_list<std::string> arguments,
                             std::uint64_t nid) {
  lustre::Bytes payload;
  append_packed(payload, std::array<std::uint32_t, 4>{command_version, command, 0, 0});
  append_packed(payload, nid);
  append_packed(payload, std::array{0U, static_cast<std::uint32_t>(arguments.size())});
  for (const std::string& argument : arguments) {
    append_packed(payload, static_cast<std::uint32_t>(argument.size()));
  }
  for (const std::string& argument : arguments) {
    payload.resize(align_to_8(payload.size()));
    payload.append_range(std::as_bytes(std::span(argument)));
  }
  payload.resize(align_to_8(payload.size()));

  // Each block keeps room for the padding record that fills it.
  const std::size_t free_bytes = log_block_bytes - blocks_.back().records.size();
  if (free_bytes < payload.size() + (2 * record_overhead_bytes)) {
    append_record(padding_record_type, lustre::Bytes(free_bytes - record_overhead_bytes));
    blocks_.emplace_back();
  }
  append_record(command_record_type, payload);
  header_.bitmap.at(header_.last_index / 8) |=
      static_cast<std::uint8_t>(1U << (header_.last_index % 8));
  ++header_.record_count;
}

void LogFile::begin_section(std::string_view target_name, std::string_view comment,
                            std::uint32_t flags) {
  marker_ = {.step = marker_.step + 1,
             .flags = marker_start | flags,
             .target_name = to_text<64>(target_name),
             .comment = to_text<64>(comment)};
  append_command(command::marker, {"", to_binary_argument(marker_)});
}

void LogFile::end_section() {
  marker_.flags ^= marker_start | marker_end;
  append_command(command::marker, {"", to_binary_argument(marker_)});
}

bool LogFile::has_room_for(std::size_t command_count) const {
  // A padding record may precede each.
  return header_.last_index + (2 * command_count) < header_.bitmap.size() * 8;
}

lustre::mgs::LogBlock LogFile::read_block(lustre::mgs::LogCursor cursor) const {
  const auto block =
      std::ranges::lower_bound(blocks_, cursor.requested_index, {}, &LogBlock::last_index);
  if (block == blocks_.end()) return {.cursor = cursor, .records = {}};
  // The header is the first block of the file.
  const auto block_number = static_cast<std::uint64_t>(block - blocks_.begin()) + 1;
  cursor.saved_index = block->last_index;
  cursor.offset = (block_number * log_block_bytes) + block->records.size();
  lustre::mgs::LogBlock reply{.cursor = cursor, .records = block->records};
  reply.records.resize(log_block_bytes);
  return reply;
}

Configuration::Configuration(std::string file_system_name) : name_(std::move(file_system_name)) {
  for (const std::string type : {"lov", "lmv"}) {
    const std::string device = std::format("{}-cli{}", name_, type);
    const std::string uuid = device + "_UUID";
    DeviceDescriptor descriptor{.uuid = to_text<40>(uuid)};
    if (type == "lmv") descriptor = {0, 0, 0, 0, 0, 0, descriptor.uuid};
    client_log_.begin_section(device, type + " setup");
    client_log_.append_command(command::attach,
                               {to_argument(device), to_argument(type), to_argument(uuid)});
    client_log_.append_command(command::setup,
                               {to_argument(device), to_binary_argument(descriptor)});
    client_log_.end_section();
  }
  client_log_.begin_section(name_ + "-client", "mount opts");
  client_log_.append_command(command::mount_options,
                             {"", to_argument(name_ + "-client"), to_argument(name_ + "-clilov"),
                              to_argument(name_ + "-clilmv")});
  client_log_.end_section();
}

std::string Configuration::get_full_name(const TargetId& id) const {
  return id.kind == TargetKind::mgs ? "MGS" : std::format("{}-{}", name_, get_target_name(id));
}

Result<void> Configuration::add_target(const TargetId& id, const std::vector<lustre::Host>& hosts,
                                       bool is_active) {
  const std::string name = get_full_name(id);
  if (has_target(id)) return fs::fail_with_errno(EEXIST, std::format("{} already exists", name));
  if (std::ranges::any_of(hosts, &lustre::Host::empty)) {
    return fs::fail_with_errno(EINVAL, std::format("a host of {} has no NID", name));
  }
  constexpr std::size_t fixed_command_count = 4;
  const auto nid_count = static_cast<std::size_t>(std::ranges::distance(std::views::join(hosts)));
  if (!client_log_.has_room_for(fixed_command_count + hosts.size() + nid_count)) {
    return fs::fail_with_errno(ENOSPC,
                               std::format("the configuration log is too full for {}", name));
  }
  hosts_[id] = hosts;

  const bool is_mdt = id.kind == TargetKind::mdt;
  const std::string type = is_mdt ? "mdc" : "osc";
  const std::string parent = name_ + (is_mdt ? "-clilmv" : "-clilov");
  const std::string device = std::format("{}-{}", name, type);
  const std::string uuid = to_argument(name + "_UUID");
  LogFile& log = client_log_;
  log.begin_section(name, "add " + type, is_active ? 0 : marker_exclude);
  for (const lustre::Host& host : hosts) {
    const std::string key = to_argument(to_string(host.front()));
    for (const Nid& nid : host) {
      if (nid.is_large()) {
        log.append_command(command::add_uuid, {"", key, to_argument(to_string(nid))});
      } else {
        log.append_command(command::add_uuid, {"", key}, wire::pack_nid(nid));
      }
    }
    if (&host != &hosts.front()) {
      log.append_command(command::add_connection, {to_argument(device), key});
      continue;
    }
    log.append_command(command::attach,
                       {to_argument(device), to_argument(type), to_argument(parent + "_UUID")});
    log.append_command(command::setup, {to_argument(device), uuid, key});
  }
  const std::string index = to_argument(std::to_string(id.index));
  const std::string generation = to_argument("1");
  if (is_mdt) {
    log.append_command(command::add_mdt, {to_argument(parent), uuid, index, generation,
                                          to_argument(device + "_UUID")});
  } else {
    log.append_command(command::add_ost, {to_argument(parent), uuid, index, generation});
  }
  log.end_section();
  return {};
}

namespace {

Result<void> append_parameter(LogFile& log, std::uint32_t opcode, const std::string& device,
                              const std::string& assignment) {
  if (!assignment.contains('=') || assignment.size() > max_parameter_bytes) {
    return fs::fail_with_errno(EINVAL,
                               std::format("expected NAME=VALUE of at most {} bytes, got {:?}",
                                           max_parameter_bytes, assignment));
  }
  if (!log.has_room_for(3)) return fs::fail_with_errno(ENOSPC, "the configuration log is full");
  log.begin_section(device, assignment);
  if (opcode == command::set_parameter) {
    log.append_command(opcode, {to_argument(device), to_argument(assignment), to_argument("lctl")});
  } else {
    log.append_command(opcode, {to_argument(device), to_argument(assignment)});
  }
  log.end_section();
  return {};
}

}  // namespace

Result<void> Configuration::add_parameter(const std::string& assignment) {
  return append_parameter(parameter_log_, command::set_parameter, name_, assignment);
}

Result<void> Configuration::add_client_parameter(const std::string& assignment) {
  return append_parameter(client_log_, command::set_device_parameter, name_ + "-client",
                          assignment);
}

void Configuration::register_target(const TargetId& id, std::uint32_t instance, lustre::Host host) {
  std::erase_if(registrations_, [&id](const auto& entry) { return entry.second.id == id; });
  registrations_[++table_version_] = {.id = id, .instance = instance, .host = std::move(host)};
}

std::uint64_t Configuration::find_log_id(std::string_view name) const {
  if (name == name_ + "-client") return client_log_id;
  return name == "params" ? parameter_log_id : 0;
}

const LogFile* Configuration::find_log(std::uint64_t id) const {
  if (id == client_log_id) return &client_log_;
  return id == parameter_log_id ? &parameter_log_ : nullptr;
}

/// No entry crosses a page boundary: the last one of each page is as long as the rest of it.
lustre::mgs::NidTableReply Configuration::read_nid_table(
    const lustre::mgs::NidTableRequest& request, lustre::Bytes& table) const {
  constexpr std::size_t header_bytes = packed_bytes<NidTableHeader>;
  constexpr std::size_t max_nid_count = 32;
  const wire::NidForm form = request.nid_bytes == 0 ? wire::NidForm::narrow : wire::NidForm::large;
  const std::size_t nid_bytes = wire::get_nid_size(form);
  const std::size_t max_bytes =
      std::min(std::size_t{request.unit_count} * lustre::page_bytes, max_payload_bytes);
  NidTableHeader header;
  const auto fill_page = [&] {
    const std::size_t free_bytes = (0 - table.size()) % lustre::page_bytes;
    if (free_bytes == 0) return;
    const std::size_t offset = table.size() - header.size_bytes;
    header.size_bytes += static_cast<std::uint32_t>(free_bytes);
    table.resize(table.size() + free_bytes);
    pack(&table[offset], header);
  };

  for (const auto& [version, registration] : std::ranges::subrange(
           registrations_.lower_bound(request.first_version), registrations_.end())) {
    lustre::Host nids = registration.host;
    if (form == wire::NidForm::narrow) std::erase_if(nids, std::mem_fn(&Nid::is_large));
    if (nids.empty()) continue;
    nids.resize(std::min(nids.size(), max_nid_count));
    const std::size_t size_bytes = align_to_8(header_bytes + (nids.size() * nid_bytes));
    if ((table.size() % lustre::page_bytes) + size_bytes > lustre::page_bytes) fill_page();
    if (table.size() + size_bytes > max_bytes) {
      return {.end_version = version - 1, .last_version = table_version_};
    }
    header = {.version = version,
              .instance = registration.instance,
              .index = registration.id.index,
              .size_bytes = static_cast<std::uint32_t>(size_bytes),
              .target_type = static_cast<std::uint8_t>(registration.id.kind),
              .has_large_nids = form == wire::NidForm::large,
              .nid_bytes = static_cast<std::uint8_t>(nid_bytes),
              .nid_count = static_cast<std::uint8_t>(nids.size())};
    table.resize(table.size() + size_bytes);
    wire::Writer writer(pack(&table[table.size() - size_bytes], header));
    for (const Nid& nid : nids) writer.write_nid(nid, form);
  }
  fill_page();
  return {.end_version = table_version_, .last_version = table_version_};
}

}  // namespace ulnet::memfs
