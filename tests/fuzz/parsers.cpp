// Fuzz targets for stateless parsers: text formats, and structures that need no node.

#include <set>
#include <ulnet/fs/address.hpp>
#include <ulnet/nid_range.hpp>
#include <ulnet/route.hpp>

#include "config/load.hpp"
#include "config/site_document.hpp"
#include "fuzz/target.hpp"
#include "lustre/log_writer.hpp"
#include "lustre/mgc/config_log.hpp"
#include "lustre/wire/statfs.hpp"
#include "rpc/wire/connect.hpp"
#include "rpc/wire/message.hpp"
#include "support/capture.hpp"
#include "support/results.hpp"
#include "triage/findings.hpp"
#include "triage/scanner.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fuzz {
namespace {

using test::parse_nid;
using test::require_value;

// NIDs, and the formats that contain NIDs.

template <class T>
bool check_round_trip(std::string_view text) {
  const Result<T> value = T::parse(text);
  if (!check_result(value)) return false;
  const std::string written = to_string(*value);
  expect_one_line(written);
  const T reparsed = require_value(T::parse(written));
  EXPECT_EQ(to_string(reparsed), written);
  if constexpr (std::equality_comparable<T>) {
    EXPECT_TRUE(reparsed == *value) << written;
  }
  return true;
}

/// Never calls the system's resolver.
NidResolver make_fake_resolver() {
  return NidResolver([](const std::string& host_name) -> Result<Nid> {
    if (host_name.starts_with('x')) return fail(Errc::invalid_argument, "unknown host");
    return Nid({.type = NetType::tcp}, 0xc0000200 + static_cast<std::uint32_t>(host_name.size()));
  });
}

bool run_nid(std::string_view text) {
  constexpr std::size_t limit = 300;
  const auto range = NidRange::parse(text);
  if (check_result(range)) {
    for (const Nid& item : range->expand(limit).value_or(std::vector<Nid>())) {
      EXPECT_TRUE(range->contains(item)) << item;
      EXPECT_EQ(require_value(Nid::parse(to_string(item))), item);
    }
  }
  NidResolver resolver = make_fake_resolver();
  const auto list = resolver.resolve_nids(text, limit);
  if (check_result(list)) {
    EXPECT_LE(list->size(), limit);
    EXPECT_EQ(std::set(list->begin(), list->end()).size(), list->size());
  }
  const std::array valid{check_round_trip<Nid>(text),
                         check_round_trip<Net>(text),
                         check_round_trip<Route>(text),
                         check_round_trip<fs::Address>(text),
                         check_result(fs::Address::resolve(text, resolver)),
                         range || list};
  return std::ranges::count(valid, true) > 0;
}

Seeds make_nid_seeds() {
  return {"192.0.2.7@tcp1",
          "2001:db8::7@o2ib",
          "o2ib3",
          "0@lo",
          "10.0.[1,3].[2-20/2]@tcp1",
          "10.1.0.0/28@tcp",
          "2001:db8::/124@tcp",
          "*@o2ib",
          "[0-63]@gni, 0x10@kfi 192.0.2.1",
          "mgs-1.example.com@tcp1, 192.0.2.[1-2]",
          "db1:db2@tcp,mgs3@o2ib:/demo",
          "o2ib1=192.0.2.1@tcp,hops=2,priority=1",
          "192.0.2.1@tcp,192.0.2.1@o2ib:2001:db8::7@tcp:/demo/home"};
}

// Configuration files, separated by form feeds.

bool run_config(std::string_view text) {
  static const config::Host host{{require_value(config::HostAddress::parse("eth0=192.0.2.7")),
                                  require_value(config::HostAddress::parse("eth1=10.0.0.7")),
                                  require_value(config::HostAddress::parse("ib0=192.168.0.7")),
                                  require_value(config::HostAddress::parse("ib1=2001:db8::7"))}};
  std::vector<config::File> files(1, {.name = "file"});
  for (const char item : text) {
    if (item == '\f') {
      files.push_back({.name = "file"});
    } else {
      files.back().bytes += item;
    }
  }
  NidResolver resolver = make_fake_resolver();
  const auto site = config::parse_site(files, host, &resolver);
  if (!check_result(site)) return false;

  Config node;
  std::vector<std::string> notes;
  config::apply_settings(*site, node, notes);
  for (const Result<Nid>& item : config::get_site_nids(*site, notes)) {
    if (check_result(item)) node.nids.push_back(*item);
  }
  config::apply_routes_and_peers(*site, node, notes);
  std::ranges::for_each(notes, expect_one_line);

  const config::File written{"written", config::to_yaml(config::to_lnet_conf(*site))};
  const auto reparsed = config::parse_site({&written, 1}, host);
  EXPECT_EQ(reparsed ? config::to_json(config::to_summary(*reparsed)) : reparsed.error().message,
            config::to_json(config::to_summary(*site)))
      << written.bytes;
  return true;
}

Seeds make_config_seeds() { return read_seed_files("configs", ".conf"); }

// Hang reports. A form feed may be followed by known bugs, which replace the built-in ones.

bool run_triage(std::string_view input) {
  static const auto built_in = triage::parse_known_bugs("bugs", triage::get_built_in_known_bugs());
  const std::size_t end = input.find('\f');
  const auto bugs = end == std::string_view::npos
                        ? built_in
                        : triage::parse_known_bugs("bugs", input.substr(end + 1));
  std::string text(input.substr(0, end));
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      fmemopen(text.data(), text.size(), "r"), std::fclose);
  const auto dump = triage::scan_file(file.get());
  if (!check_result(bugs) || !check_result(dump) || !has_report(*dump)) return false;
  std::string report = format_summary(*dump, analyze_dump(*dump, *bugs), text.size() % 2 == 0);
  std::erase(report, '\n');
  expect_one_line(report);
  return true;
}

Seeds make_triage_seeds() {
  Seeds seeds = read_seed_files("hangs", ".txt");
  seeds.push_back(seeds.front() + '\f' + std::string(triage::get_built_in_known_bugs()));
  return seeds;
}

// The ping buffer.

bool run_ping(std::string_view input) {
  const Bytes bytes = to_bytes(input);
  const auto node = wire::decode_ping_buffer(bytes);
  if (!check_result(node)) return false;
  EXPECT_LE(require_value(wire::get_ping_buffer_size(bytes)), bytes.size());
  PeerInfo reparsed = require_value(wire::decode_ping_buffer(wire::encode_ping_buffer(*node)));
  // A peer may list a narrow NID among the large ones, but the encoder does not.
  EXPECT_TRUE(std::ranges::is_permutation(reparsed.interfaces, node->interfaces));
  reparsed.interfaces = node->interfaces;
  EXPECT_TRUE(reparsed == *node);
  return true;
}

Seeds make_ping_seeds() {
  const Nid narrow = parse_nid("192.0.2.1@tcp");
  const Nid large = parse_nid("2001:db8::1@tcp1");
  const PeerInfo single_rail_peer{.primary = narrow, .interfaces = {{narrow}}, .routing = true};
  const PeerInfo multi_rail_peer{
      .primary = large, .interfaces = {{large}, {narrow, false}}, .multi_rail = true};
  return {to_text(wire::encode_ping_buffer(single_rail_peer)),
          to_text(wire::encode_ping_buffer(multi_rail_peer))};
}

// A PtlRPC message in either byte order, decoded as each type that Lustre services send to a
// client.

template <class T>
void expect_contents_round_trip(const rpc::Message& message) {
  const auto encode_message = [](const T& value, const rpc::Message& original) {
    rpc::MessageBuffer buffer;
    buffer.write(rpc::Contents(value));
    buffer.write_headers(original.header, original.body);
    return to_bytes(to_text(buffer.get_bytes()));
  };
  const auto value = rpc::detail::decode<T>(message.contents);
  if (!check_result(value)) return;
  const Bytes written = encode_message(*value, message);
  rpc::Message reparsed;
  ASSERT_STREQ(reparsed.parse(written), nullptr);
  EXPECT_TRUE(encode_message(require_value(rpc::detail::decode<T>(reparsed.contents)), reparsed) ==
              written);
}

bool run_rpc_message(std::string_view input) {
  const Bytes bytes = to_bytes(input);
  rpc::Message message;
  if (message.parse(bytes) != nullptr) return false;
  std::ignore = message.has_valid_checksum();
  expect_contents_round_trip<rpc::ConnectRequest>(message);
  expect_contents_round_trip<lustre::Statfs>(message);
  expect_contents_round_trip<lustre::mgs::OpenLog>(message);
  expect_contents_round_trip<lustre::mgs::LogBlock>(message);
  expect_contents_round_trip<std::vector<std::uint32_t>>(message);
  return !message.is_truncated;
}

/// Returns the first captured kernel request and reply for each opcode.
Seeds make_rpc_message_seeds() {
  Seeds seeds;
  std::set<std::pair<std::uint32_t, rpc::MessageType>> seen;
  for (const test::CapturedMessage& item : test::read_capture("tcp-mount-df-read.pcap", 48)) {
    if (item.kind != test::CapturedMessage::Kind::frame) continue;
    const std::string_view payload = std::string_view(item.bytes).substr(96);
    rpc::Message message;
    if (message.parse(std::as_bytes(std::span(payload))) == nullptr &&
        seen.emplace(message.body.opcode, message.body.type).second) {
      seeds.emplace_back(payload);
    }
  }
  return seeds;
}

// The MGS configuration log: the target NID table, followed by blocks of records.

bool run_config_log(std::string_view bytes) {
  Input input(bytes);
  const Bytes table = to_bytes(input.read_chunk());
  lustre::mgs::LogHeader header{.last_index = 1000};
  header.bitmap.fill(0xff);
  header.bitmap[3] = 0x7f;
  lustre::ConfigLog log(header);
  bool valid = true;
  while (valid && !input.get_remaining().empty()) {
    valid = check_result(log.process_block(to_bytes(input.read_chunk())));
  }

  std::vector<lustre::Target> targets = log.get_targets();
  valid = check_result(lustre::apply_nid_table(table, targets)) && valid;
  for (const lustre::Target& target : targets) expect_one_line(target.uuid);
  return valid && !targets.empty() && !targets.back().current_host.empty();
}

Seeds make_config_log_seeds() {
  Seeds seeds;
  const lustre::Host host{parse_nid("192.0.2.1@tcp"), parse_nid("2001:db8::1@tcp1")};
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    lustre::LogWriter log(order);
    log.add_target(lustre::TargetKind::mdt, 0, {host});
    log.add_target(lustre::TargetKind::ost, 7, {{parse_nid("192.0.2.2@o2ib")}, host});
    const Bytes table = lustre::make_nid_table_entry(7, host[0], order);
    seeds.push_back(encode_chunk(to_text(table)) + encode_chunk(to_text(log.blocks.front())));
  }
  return seeds;
}

}  // namespace

std::vector<Target> get_parser_targets() {
  return {{"nid", run_nid, make_nid_seeds},
          {"config", run_config, make_config_seeds},
          {"triage", run_triage, make_triage_seeds},
          {"ping", run_ping, make_ping_seeds},
          {"rpc-message", run_rpc_message, make_rpc_message_seeds},
          {"config-log", run_config_log, make_config_log_seeds}};
}

}  // namespace ulnet::fuzz
