// Fuzz targets for the tcp and o2ib drivers. An input is a handshake followed by a sequence of
// steps. Each step is either input from the peer or a local event.
#include <sys/socket.h>

#include <ulnet/node.hpp>

#include "drivers/o2ib/model.hpp"
#include "fuzz/socket_link.hpp"
#include "node/node_impl.hpp"
#include "simulation/host.hpp"
#include "support/capture.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fuzz {
namespace {

using namespace std::chrono_literals;
using fabric::ReceiveAction;
using test::parse_nid;
using test::require_value;
using wire::MessageType;

enum class Step : std::uint8_t {
  receive,
  start,
  revoke,
  pause,
  stall,
  resume_delayed,
  zeros,
  count
};

Step read_step(Input& input) {
  return static_cast<Step>(input.read_byte() % static_cast<unsigned>(Step::count));
}
std::string encode_step(Step step, std::uint8_t argument = 0) {
  return {static_cast<char>(step), static_cast<char>(argument)};
}
std::string encode_receive_step(std::string_view bytes) {
  return encode_step(Step::receive) + encode_chunk(bytes);
}

// tcp

/// A router with regions of each kind, connected to a socket pair. Each buffer is freed as soon as
/// the node releases it, so that ASan detects any later access.
class TcpRouter {
 public:
  static constexpr Portal lazy_portal = 3;

  explicit TcpRouter(const tcp::Hello& hello)
      : local_nid(parse_nid(hello.source.nid.is_large() ? "2001:db8::11@tcp" : "192.0.2.11@tcp")),
        peer(parse_nid(hello.source.nid.is_large() ? "2001:db8::12@tcp" : "192.0.2.12@tcp")) {
    Config config{.nids = {local_nid, parse_nid("198.51.100.11@tcp1")},
                  .routing = true,
                  .router = {.tiny_buffers = 2, .small_buffers = 2, .large_buffers = 2},
                  .peer_credits = 2,
                  .lazy_portals = {lazy_portal},
                  .log = [](LogLevel, std::string_view line) { expect_one_line(line); }};
    const auto make_driver = [this](NetType) {
      auto driver = std::make_unique<SocketDriver>(sent_headers);
      driver_ = driver.get();
      return driver;
    };
    node_ = std::make_unique<Node>(require_value(Node::Impl::create(
        std::move(config),
        {.clock = scheduler_.clock, .make_driver = make_driver, .uses_host = false})));
    scheduler_.add(get_loop());

    std::array<int, 2> descriptors{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, descriptors.data()), 0);
    socket_ = runtime::Descriptor(descriptors[0]);
    const runtime::Loop::Scope scope(get_loop());
    get_link().connect({.socket = runtime::Descriptor(descriptors[1]), .peer_hello = hello});
    expose(0, {.portal = 1, .allow = Access::put | Access::get, .truncate = true});
    expose(1,
           {.portal = 2, .ignore_bits = 0xff, .placement = Placement::append, .max_size = 20'000});
    expose(2, {.portal = 1, .match_bits = 1, .threshold = 1});
    for (Exposure exposure :
         {Exposure{.allow = Access::get}, Exposure{.from = parse_nid("10.0.0.1")}}) {
      exposure.portal = 4;
      node_->worker().expose(protected_memory_, exposure).value().detach();
    }
  }

  ~TcpRouter() {
    simulation::run_on_worker(node_->worker(),
                              [this] { std::ranges::for_each(buffers_, &ExposedBuffer::unlink); });
    node_.reset();
    EXPECT_EQ(pending_count_, 0U);
    EXPECT_EQ(protected_memory_, Bytes(protected_memory_.size()));
  }

  /// Returns true if the peer is still connected and the node has received messages and dropped
  /// none.
  bool run_steps(Input input) {
    while (!input.get_remaining().empty()) {
      const Step step = read_step(input);
      const std::uint8_t argument = input.read_byte();
      if (step == Step::receive) write(input.read_chunk());
      if (step == Step::zeros) write(std::string(std::size_t{argument} * 256, '\0'));
      if (step == Step::stall) reads_stalled_ = !reads_stalled_;
      simulation::run_on_worker(node_->worker(), [&] {
        if (step == Step::start) start_operation(argument);
        if (step == Step::revoke) buffers_[argument % buffers_.size()].unlink();
        if (step == Step::resume_delayed) {
          expose(3, {.portal = lazy_portal, .threshold = 1 + argument});
        }
      });
      scheduler_.run_for(step == Step::pause ? argument * 250ms : 0ms);
      while (!reads_stalled_ &&
             recv(socket_.get(), read_buffer_.data(), read_buffer_.size(), 0) > 0) {
        scheduler_.run_for({});
      }
    }
    const runtime::Loop::Scope scope(get_loop());
    return !get_link().is_idle() && node_->counters().received > 0 &&
           node_->counters().dropped == 0;
  }

  const Nid local_nid;
  const Nid peer;
  std::vector<wire::Header> sent_headers;

 private:
  struct ExposedBuffer {
    void unlink() {
      region.unlink();
      memory = Bytes();
    }
    Bytes memory;
    Region region;
  };

  [[nodiscard]] runtime::Loop& get_loop() const { return node::get_context(node_->worker()).loop; }
  [[nodiscard]] SocketLink& get_link() const { return driver_->get_link(local_nid, peer); }

  /// Bytes that do not fit in the socket buffer are discarded.
  void write(std::string_view bytes) {
    send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  void expose(std::size_t index, const Exposure& exposure) {
    ExposedBuffer& buffer = buffers_.at(index);
    buffer.unlink();
    buffer.memory.resize(50'000);
    buffer.region = require_value(
        node_->worker().expose(buffer.memory, exposure, [&buffer](const Event& event) {
          EXPECT_LE(event.offset + event.size_bytes, buffer.memory.size());
          if (event.unlinked) buffer.memory = Bytes();
        }));
  }

  void start_operation(std::uint8_t kind) {
    Worker& worker = node_->worker();
    const auto memory = std::make_shared<Bytes>(kind % 8 < 4 ? 100 : 40'000);
    const auto on_complete = [this, memory](const auto& result) {
      if (!result) expect_one_line(result.error().message);
      *memory = Bytes();
      --pending_count_;
    };
    ++pending_count_;
    if (kind % 4 == 0) worker.put({peer, 1}, *memory, {.ack = true, .timeout = 5s}, on_complete);
    if (kind % 4 == 1) worker.get({peer, 1}, *memory, {.timeout = 5s}, on_complete);
    if (kind % 4 == 2) worker.ping(peer, {}, on_complete);
    if (kind % 4 == 3) worker.discover(peer, {}, on_complete);
  }

  test::Random random_{1};
  simulation::Scheduler scheduler_{random_};
  Bytes protected_memory_ = Bytes(64);
  Bytes read_buffer_ = Bytes(16384);
  std::array<ExposedBuffer, 4> buffers_;
  std::size_t pending_count_ = 0;
  bool reads_stalled_ = false;
  runtime::Descriptor socket_;
  const SocketDriver* driver_ = nullptr;  ///< Owned by `node_`.
  std::unique_ptr<Node> node_;
};

/// Reads as many bytes as `get_required_bytes` returns, as the Acceptor does.
std::optional<Bytes> read_handshake(Input& input,
                                    std::size_t (*get_required_bytes)(std::span<const std::byte>)) {
  std::string bytes;
  for (std::size_t size = 0; (size = get_required_bytes(to_bytes(bytes))) > bytes.size();) {
    if (input.get_remaining().empty()) return std::nullopt;
    bytes += input.read_bytes(size - bytes.size());
  }
  return to_bytes(bytes);
}

bool run_tcp(std::string_view bytes) {
  Input input(bytes);
  const auto request = read_handshake(input, tcp::get_request_bytes);
  const auto hello_bytes = read_handshake(input, tcp::get_hello_bytes);
  if (!request || !hello_bytes) return false;
  const auto requested_nid = tcp::decode_request(*request);
  const auto hello = tcp::decode_hello(*hello_bytes);
  if (!requested_nid || !hello || !tcp::is_version_supported(hello->version, hello->source.nid)) {
    return false;
  }
  EXPECT_EQ(require_value(tcp::decode_request(tcp::encode_request(*requested_nid))),
            *requested_nid);
  const tcp::Hello decoded = require_value(tcp::decode_hello(tcp::encode_hello(*hello)));
  EXPECT_TRUE(decoded.source == hello->source && decoded.destination == hello->destination &&
              decoded.incarnation == hello->incarnation && decoded.type == hello->type);
  return TcpRouter(*hello).run_steps(input);
}

/// Returns what a kernel sent on its first connection, except ACKs and REPLYs, whose handles would
/// not match.
std::string make_capture_seed(const std::string& name, std::size_t type_offset) {
  std::string seed;
  const std::vector<test::CapturedMessage> messages = test::read_capture(name, type_offset);
  for (const auto& [kind, from_initiator, port, bytes] : messages) {
    if (!from_initiator || port != messages.front().initiator_port) continue;
    if (kind != test::CapturedMessage::Kind::frame) {
      seed += bytes;
    } else if (const auto type = test::read_integer(bytes, type_offset, 4);
               type == 1 || type == 2) {
      seed += encode_receive_step(bytes);
    }
  }
  return seed;
}

/// Runs `steps`, sends `requests`, and responds to each request from the node. Returns the
/// resulting input.
std::string make_session_seed(const std::string& steps,
                              std::initializer_list<wire::Header> requests) {
  const tcp::Hello hello{.source = parse_nid("192.0.2.12@tcp")};
  TcpRouter router(hello);
  std::string seed =
      to_text(tcp::encode_request(router.local_nid)) + to_text(tcp::encode_hello(hello));
  const auto run_steps = [&](const std::string& additional_steps) {
    router.run_steps(Input(additional_steps));
    seed += additional_steps;
  };
  const auto send = [&](wire::Header header, const Bytes& payload = {}) {
    header.source = router.peer;
    if (header.destination.nid.is_any()) header.destination = router.local_nid;
    Bytes prefix(tcp::get_frame_prefix_bytes(wire::NidForm::narrow));
    tcp::encode_frame_prefix(header, wire::NidForm::narrow, prefix.data());
    run_steps(encode_receive_step(to_text(prefix) + to_text(payload)));
    const std::size_t remaining_bytes = header.payload_bytes - payload.size();
    if (remaining_bytes > 0) {
      run_steps(encode_step(Step::zeros, static_cast<std::uint8_t>(remaining_bytes / 256)));
    }
  };
  const Bytes ping_buffer =
      wire::encode_ping_buffer({.primary = router.peer,
                                .interfaces = {{router.peer}, {parse_nid("198.51.100.12@tcp2")}},
                                .multi_rail = true,
                                .discovery = true});
  run_steps(steps);
  for (const wire::Header& request : requests) send(request);
  // NOLINTNEXTLINE(modernize-loop-convert): each response may append to the list.
  for (std::size_t next = 0; next < router.sent_headers.size(); ++next) {
    const wire::Header sent_header = router.sent_headers[next];
    wire::Header response{.type = MessageType::ack,
                          .handle = sent_header.handle,
                          .length = sent_header.payload_bytes};
    if (sent_header.type == MessageType::put && !sent_header.handle.is_none()) send(response);
    if (sent_header.type != MessageType::get) continue;
    const bool is_ping = sent_header.portal == wire::ping_portal;
    response.type = MessageType::reply;
    response.payload_bytes =
        is_ping ? static_cast<std::uint32_t>(ping_buffer.size()) : sent_header.length & ~255U;
    send(response, is_ping ? ping_buffer : Bytes());
  }
  return seed;
}

Seeds make_tcp_seeds() {
  const auto make_put = [](Portal portal, std::uint32_t size, const ProcessId& destination = {}) {
    return wire::Header{
        .destination = destination, .payload_bytes = size, .handle = {1, 2}, .portal = portal};
  };
  const wire::Header get{.type = MessageType::get, .handle = {3, 4}, .portal = 1, .length = 40'000};
  const Nid routed_nid = parse_nid("198.51.100.13@tcp1");
  return {make_capture_seed("tcp-ping-discover.pcap", 48),
          make_capture_seed("tcp-ipv6.pcap", 72),
          make_session_seed(encode_step(Step::start, 0) + encode_step(Step::start, 5) +
                                encode_step(Step::start, 3),
                            {}),
          make_session_seed(encode_step(Step::start, 4),
                            {make_put(1, 40'960), make_put(2, 256), make_put(2, 10'240), get}),
          make_session_seed({}, {make_put(1, 0), make_put(TcpRouter::lazy_portal, 256),
                                 make_put(TcpRouter::lazy_portal, 40'960)}) +
              encode_step(Step::resume_delayed, 1),
          make_session_seed({}, {make_put(1, 0), make_put(1, 0, routed_nid),
                                 make_put(1, 256, routed_nid), make_put(1, 10'240, routed_nid)}) +
              encode_step(Step::pause, 4)};
}

// o2ib

namespace model = o2ib::model;

/// A session with a fake fabric that receives, drops or delays each message according to its
/// portal.
class O2ibEndpoint {
 public:
  explicit O2ibEndpoint(std::uint16_t depth) : endpoint_(model::local_nid, model::peer_nid, depth) {
    endpoint_.device.queue_capacity = 6;
    endpoint_.device.max_open_sinks = 3;
    endpoint_.device.max_write_bytes = 4096;
    endpoint_.header_handler = [this](const fabric::ReceivedHeader& received) {
      return select_action(received);
    };
  }

  ~O2ibEndpoint() {
    endpoint_.session.fail_all({});
    EXPECT_EQ(endpoint_.device.mapped_count, 0U);
    EXPECT_TRUE(
        std::ranges::all_of(endpoint_.get_sent_messages(), &model::CompletionState::is_complete));
    EXPECT_TRUE(std::ranges::all_of(endpoint_.get_received_messages(),
                                    &model::CompletionState::is_complete));
  }

  /// Returns true if the peer is still connected and all transfers have completed.
  bool run_steps(Input input) {
    while (!input.get_remaining().empty()) {
      const Step step = read_step(input);
      const std::uint8_t argument = input.read_byte();
      if (step == Step::receive && !receive(to_bytes(input.read_chunk()))) return false;
      if (step == Step::start) start_operation(argument);
      if (step == Step::stall) stalled_ = !stalled_;
      if (step == Step::resume_delayed) resume_delayed(argument);
      if (step == Step::revoke && !transfer_buffers_.empty()) {
        transfer_buffers_[argument % transfer_buffers_.size()]->revoke();
      }
      if (step == Step::pause) endpoint_.time += argument * 250ms;
      if (!endpoint_.session.check_timeouts(50s, 10s)) return false;
      while (run_iteration()) {
      }
    }
    return endpoint_.session.is_idle();
  }

 private:
  struct DelayedMessage {
    fabric::ReceivedHeader received;
    model::ReceivedMessage* stored;
  };

  /// Cookies differ between runs, so a small cookie in the input is an index into `cookies_`.
  bool receive(Bytes bytes) {
    o2ib::Message message;
    if (o2ib::decode(bytes, message) && message.header.type <= MessageType::reply) {
      const Bytes written = model::encode_message(message, message.payload);
      o2ib::Message decoded;
      EXPECT_TRUE(o2ib::decode(written, decoded));
      EXPECT_TRUE(model::encode_message(decoded, decoded.payload) == written);
      if (message.cookie < cookies_.size()) {
        message.cookie = cookies_[message.cookie];
        bytes = model::encode_message(message, message.payload);
      }
    }
    return endpoint_.session.receive(bytes).has_value();
  }

  void start_operation(std::uint8_t kind) {
    const std::uint32_t size = kind % 4 < 2 ? 100 : 9000U + kind;
    model::SentMessage& message = kind % 2 == 0
                                      ? endpoint_.create_message(MessageType::put, Bytes(size))
                                      : endpoint_.create_message(MessageType::get);
    message.header.length = size;
    message.whole_reply = kind % 2 == 1;
    send(message);
  }

  void send(model::SentMessage& message) {
    transfer_buffers_.push_back(&message.payload);
    endpoint_.session.send(message);
  }

  ReceiveAction select_action(const fabric::ReceivedHeader& received) {
    const wire::Header& header = received.header;
    if (const char* reject_reason = wire::validate_header(header)) {
      return {.kind = ReceiveAction::Kind::reject, .violation = reject_reason};
    }
    if (header.portal % 3 == 1) return {};
    if (header.portal % 3 == 2) {
      return {
          .kind = ReceiveAction::Kind::delay,
          .incoming = delayed_messages_.emplace_back(received, &endpoint_.create_sink(0)).stored};
    }
    return accept_message(received);
  }

  ReceiveAction accept_message(const fabric::ReceivedHeader& received) {
    const wire::Header& header = received.header;
    if (header.type == MessageType::get) {
      model::SentMessage& reply =
          endpoint_.create_message(MessageType::reply, Bytes(std::min(header.length, 20'000U)));
      reply.token = received.token;
      send(reply);
      return {.kind = ReceiveAction::Kind::done};
    }
    const bool is_reply = header.type == MessageType::reply;
    const ReceiveAction action = endpoint_.make_receive_action(
        is_reply ? header.payload_bytes : std::min(header.payload_bytes, 20'000U));
    transfer_buffers_.push_back(&action.incoming->payload);
    return action;
  }

  void resume_delayed(std::uint8_t choice) {
    if (delayed_messages_.empty()) return;
    const DelayedMessage delayed = delayed_messages_.front();
    delayed_messages_.pop_front();
    delayed.stored->complete(nullptr);
    delayed.received.receiver->resume(choice % 2 == 0 ? accept_message(delayed.received)
                                                      : ReceiveAction{});
  }

  bool run_iteration() {
    bool made_progress = endpoint_.flush();
    for (const model::WorkRequest& work : std::exchange(endpoint_.device.queued, {})) {
      o2ib::Message message;
      if (work.remote) continue;
      EXPECT_TRUE(o2ib::decode(work.bytes, message));
      if (message.type == o2ib::Type::put_ack) cookies_.push_back(message.sink_cookie);
      if (message.type == o2ib::Type::put_request || message.type == o2ib::Type::get_request) {
        cookies_.push_back(message.cookie);
      }
    }
    while (!stalled_ && endpoint_.device.complete_one()) {
      endpoint_.session.finish_completed_transfers();
      made_progress = endpoint_.flush_requested = true;
    }
    return made_progress;
  }

  model::Endpoint endpoint_;
  std::deque<DelayedMessage> delayed_messages_;
  std::vector<portals::TransferBuffer*> transfer_buffers_;
  std::vector<std::uint64_t> cookies_;
  bool stalled_ = false;
};

o2ib::ConnectionSetup make_remote_setup() {
  return {.local = model::make_endpoint_id(model::peer_nid),
          .peer = model::make_endpoint_id(model::local_nid),
          .parameters = {.queue_depth = 4, .max_fragment_count = o2ib::offered_fragment_count}};
}

bool run_o2ib(std::string_view bytes) {
  Input input(bytes);
  const Bytes handshake = to_bytes(input.read_chunk());
  o2ib::ConnectionSetup proposal = make_remote_setup();
  std::swap(proposal.local, proposal.peer);
  if (const auto rejection = o2ib::decode_rejection(handshake)) {
    o2ib::ConnectionParameters next = proposal.parameters;
    expect_one_line(o2ib::handle_rejection(*rejection, true, next).error.message);
  }
  const o2ib::ListenerConfig listener_config{.nids = {model::local_nid},
                                             .incarnation = proposal.local.incarnation,
                                             .max_queue_depth = 128};
  const auto request_result = o2ib::validate_connect_request(listener_config, handshake,
                                                             model::peer_nid.address()[0], 1000);
  const auto reply_result = o2ib::validate_connect_ack(proposal, handshake);
  if (!request_result && !reply_result) return false;
  return O2ibEndpoint((request_result ? *request_result : *reply_result).parameters.queue_depth)
      .run_steps(input);
}

Seeds make_o2ib_seeds() {
  using o2ib::Type;
  const auto encode_message_step = [](o2ib::Message fields) {
    fields.source = make_remote_setup().local;
    fields.destination = make_remote_setup().peer;
    fields.header.source = model::peer_nid;
    fields.header.destination = model::local_nid;
    fields.sink = {{{9, 0}, 5000}, {{9, 8192}, 4000}};
    const Bytes payload(fields.type == Type::immediate ? fields.header.payload_bytes : 0);
    return encode_receive_step(to_text(model::encode_message(fields, payload)));
  };
  const std::string request_chunk =
      encode_chunk(to_text(o2ib::encode_private_data(Type::connect_request, make_remote_setup())));
  const std::string reply_chunk =
      encode_chunk(to_text(o2ib::encode_private_data(Type::connect_ack, make_remote_setup())));
  const wire::Header get{.type = MessageType::get, .length = 9000};
  return {
      request_chunk +
          encode_message_step(
              {.type = Type::immediate, .header = {.payload_bytes = 8, .portal = 2}}) +
          encode_step(Step::resume_delayed) +
          encode_message_step({.type = Type::get_request, .header = get}),
      request_chunk +
          encode_message_step({.type = Type::put_request, .header = {.payload_bytes = 9000}}) +
          encode_message_step({.type = Type::put_done, .status = 9000}),
      reply_chunk + encode_step(Step::start, 0) + encode_step(Step::start, 2) +
          encode_step(Step::start, 6) + encode_message_step({.type = Type::put_ack, .credits = 2}) +
          encode_message_step({.type = Type::put_nak, .cookie = 1}),
      reply_chunk + encode_step(Step::start, 3) +
          encode_message_step({.type = Type::get_done, .status = 9003}) +
          encode_step(Step::pause, 50) + encode_message_step({.type = Type::noop, .credits = 1})};
}

}  // namespace

std::vector<Target> get_driver_targets() {
  return {{"tcp", run_tcp, make_tcp_seeds}, {"o2ib", run_o2ib, make_o2ib_seeds}};
}

}  // namespace ulnet::fuzz
