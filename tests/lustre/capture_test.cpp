// Decodes a capture in which a kernel client mounts demo (one MDT, two OSTs), runs df, reads files
// and unmounts.
#include "support/capture.hpp"

#include <gmock/gmock.h>

#include <map>

#include "lustre/mgc/config_log.hpp"
#include "lustre/status/target_query.hpp"
#include "rpc/wire/connect.hpp"
#include "rpc/wire/message.hpp"
#include "support/results.hpp"

namespace ulnet::lustre {
namespace {

using test::require_value;
using testing::ElementsAre;

struct Put {
  Portal portal;
  std::uint64_t match_bits;
  std::size_t offset;
  std::string payload;

  [[nodiscard]] rpc::Bytes get_bytes() const { return std::as_bytes(std::span(payload)); }
};

struct CapturedCall {
  Portal request_portal = 0;
  Portal reply_portal = 0;
  std::size_t reply_offset = 0;
  rpc::Message request;
  rpc::Message reply;
};

class Capture : public testing::Test {
 protected:
  void SetUp() override {
    for (const auto& [kind, from_connector, port, frame] :
         test::read_capture("tcp-mount-df-read.pcap", 48)) {
      if (kind != test::CapturedMessage::Kind::frame || test::read_integer(frame, 48, 4) != 1) {
        continue;
      }
      puts.push_back({static_cast<Portal>(test::read_integer(frame, 88, 4)),
                      test::read_integer(frame, 72, 8), test::read_integer(frame, 92, 4),
                      frame.substr(96)});
    }
    std::map<std::uint64_t, CapturedCall> requests_by_match_bits;
    for (const Put& put : puts) {
      const bool is_bulk = put.portal == 8 || put.portal == 14 || put.portal == 33;
      if (is_bulk || put.portal == 0) continue;
      rpc::Message message;
      ASSERT_STREQ(message.parse(put.get_bytes()), nullptr);
      ASSERT_FALSE(message.is_truncated);
      if (message.body.type == rpc::MessageType::request) {
        // This client uses REP_MBITS, so replies to bulk calls carry the bulk match bits.
        const std::uint64_t bits = message.body.bulk_match_bits;
        requests_by_match_bits[put.match_bits] =
            requests_by_match_bits[bits] = {.request_portal = put.portal, .request = message};
      } else {
        CapturedCall& call = captured_calls.emplace_back(requests_by_match_bits.at(put.match_bits));
        call.reply_portal = put.portal;
        call.reply_offset = put.offset;
        call.reply = message;
      }
    }
  }

  /// Returns the successful calls of `method`, and checks their portals, role, version and reply
  /// offset against ulnet's declarations.
  template <class Request, class Reply>
  std::vector<CapturedCall> find_calls(const rpc::Protocol& protocol,
                                       const rpc::Method<Request, Reply>& method) {
    std::vector<CapturedCall> matching_calls;
    for (const CapturedCall& call : captured_calls) {
      if (call.request.body.opcode != method.opcode || call.reply.body.status < 0) continue;
      EXPECT_EQ(call.request_portal, method.portal != 0 ? method.portal : protocol.request_portal);
      EXPECT_EQ(call.reply_portal, protocol.reply_portal);
      EXPECT_EQ(call.request.header.flavor >> 24U, protocol.role);
      EXPECT_EQ(call.request.body.version, rpc::encode_version(method.version));
      EXPECT_EQ(call.reply_offset,
                call.request.header.has_adaptive_timeouts() ? rpc::empty_message_bytes : 0);
      matching_calls.push_back(call);
    }
    return matching_calls;
  }

  template <class T>
  static T decode_contents(const rpc::Message& message) {
    return require_value(rpc::detail::decode<T>(message.contents));
  }

  std::vector<Put> puts;
  std::vector<CapturedCall> captured_calls;
};

TEST_F(Capture, DecodesConnectTargetsAndFeatures) {
  std::vector<std::string> targets;
  for (const rpc::Protocol& protocol : {mgs::protocol, mdt::protocol, ost::protocol}) {
    for (const CapturedCall& connect : find_calls(protocol, rpc::make_connect_method(protocol))) {
      targets.emplace_back(text_of(decode_contents<rpc::ConnectRequest>(connect.request).target));
      const auto features = decode_contents<rpc::Features>(connect.reply);
      EXPECT_EQ(features.version >> 8U, 0x021139U);  // 2.17.57
      EXPECT_EQ(features.flags & rpc::rpc_layer_features, rpc::rpc_layer_features);
      EXPECT_NE(connect.reply.body.handle, 0U);
    }
    EXPECT_FALSE(find_calls(protocol, rpc::make_disconnect_method(protocol)).empty());
  }
  EXPECT_THAT(targets, testing::UnorderedElementsAre("MGS", "demo-MDT0000_UUID",
                                                     "demo-OST0000_UUID", "demo-OST0001_UUID"));
}

TEST_F(Capture, DecodesStatfsReplies) {
  std::vector<CapturedCall> mdt_calls = find_calls(mdt::protocol, mdt::statfs);
  const std::vector<CapturedCall> ost_calls = find_calls(ost::protocol, ost::statfs);
  ASSERT_FALSE(mdt_calls.empty());
  ASSERT_GE(ost_calls.size(), 2U);
  // Earlier MDT calls may request the sum for the whole file system.
  for (const CapturedCall& call : {mdt_calls.back(), ost_calls.front(), ost_calls.back()}) {
    const Capacity capacity = get_capacity(decode_contents<Statfs>(call.reply));
    EXPECT_EQ(capacity.bytes, (Space{1520740UL * 1024, 0, 1520740UL * 1024}));
    EXPECT_EQ(capacity.inodes, (Space{380185, 0, 380185}));
  }
}

TEST_F(Capture, DecodesConfigLogAndNidTable) {
  const auto open_calls = find_calls(mgs::protocol, mgs::open_log);
  const auto client_log_open = std::ranges::find(
      open_calls, "demo-client",
      [](const CapturedCall& call) { return decode_contents<mgs::OpenLog>(call.request).name; });
  ASSERT_NE(client_log_open, open_calls.end());
  const auto is_client_log_call = [&](const CapturedCall& call) {
    return decode_contents<mgs::LogCursor>(call.request).object ==
           decode_contents<mgs::LogCursor>(client_log_open->reply).object;
  };
  const auto headers = find_calls(mgs::protocol, mgs::read_log_header);
  ConfigLog log(
      decode_contents<mgs::LogHeader>(std::ranges::find_if(headers, is_client_log_call)->reply));
  for (const CapturedCall& call : find_calls(mgs::protocol, mgs::read_log_block)) {
    if (is_client_log_call(call)) {
      require_value(log.process_block(decode_contents<mgs::LogBlock>(call.reply).records));
    }
  }

  std::vector<Target> targets = log.get_targets();
  const CapturedCall nid_table_call = find_calls(mgs::protocol, mgs::read_nid_table).at(0);
  EXPECT_EQ(text_of(decode_contents<mgs::NidTableRequest>(nid_table_call.request).name),
            "demo-cliir");
  const auto table = std::ranges::find_if(puts, [&](const Put& put) {
    return put.portal == mgs::protocol.bulk_portal &&
           put.match_bits == nid_table_call.request.body.bulk_match_bits;
  });
  ASSERT_NE(table, puts.end());
  require_value(apply_nid_table(table->get_bytes(), targets));

  const Host server{test::parse_nid("192.0.2.11@tcp")};
  const auto match_target = [&](TargetKind kind, std::uint32_t index, const char* uuid) {
    return testing::FieldsAre(kind, index, uuid, ElementsAre(server), server, true);
  };
  EXPECT_THAT(targets, ElementsAre(match_target(TargetKind::mdt, 0, "demo-MDT0000_UUID"),
                                   match_target(TargetKind::ost, 0, "demo-OST0000_UUID"),
                                   match_target(TargetKind::ost, 1, "demo-OST0001_UUID")));
}

}  // namespace
}  // namespace ulnet::lustre
