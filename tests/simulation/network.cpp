#include "simulation/network.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>

namespace ulnet::simulation {
namespace {

using fabric::OutgoingMessage;
using fabric::ReceiveAction;
using runtime::Delegate;

/// A sender blocks while its peer has this many unread messages.
constexpr std::size_t receive_window = 6;
/// The maximum time to detect that a peer has disappeared without closing the connection.
constexpr Duration max_detection_delay = 2s;

}  // namespace

/// One endpoint of a connection. A message passes through separate steps, and other events may
/// interleave with them: start_send(), write_packet() and complete_send() at the sender,
/// deliver_header() and store_payload() at the receiver.
class Network::Link final : public fabric::Link, public fabric::Receiver {
 public:
  Link(Network& network, fabric::LinkContext& context) : network_(network), context_(context) {
    network.links_.push_back(this);
  }
  ~Link() override {
    EXPECT_TRUE(is_idle()) << "link destroyed while connected or with queued messages";
    std::erase(network_.links_, this);
  }

  void send(OutgoingMessage& message) override {
    const bool is_shaped =
        network_.faults_.has_single_queue || message.header.payload_bytes >= fabric::min_bulk_bytes;
    if (is_shaped && get_transmission_time(message) > Duration{}) {
      if (shaped_queue_.empty()) get_loop().arm(shaping_timer_, get_transmission_time(message));
      shaped_queue_.push_back(message);
      return;
    }
    queue_.push_back(message);
    schedule_step();
  }

  [[nodiscard]] bool is_lingering() const override { return false; }
  [[nodiscard]] bool is_idle() const override {
    return !connected_ && queue_.empty() && shaped_queue_.empty();
  }
  [[nodiscard]] bool is_quiescent() const {
    return shaped_queue_.empty() && queue_.empty() && started_.empty() && unconfirmed_.empty() &&
           receive_queue_.empty() && !current_packet_ && !disconnect_timer_.is_armed();
  }

  void close(const Error& error) override {
    break_connection();
    connected_ = false;
    disconnect_timer_.cancel();
    connect_timer_.cancel();
    shaping_timer_.cancel();
    receive_queue_.clear();
    fabric::OutgoingList failed_messages;
    for (auto* list : {&unconfirmed_, &started_, &queue_, &shaped_queue_}) {
      failed_messages.splice(failed_messages.end(), *list);
    }

    context_.on_link_failure(error);
    current_packet_.reset();
    if (auto* incoming = std::exchange(action_, {}).incoming) incoming->on_received(&error);
    while (OutgoingMessage* message = base::pop(failed_messages)) {
      context_.on_send_complete(*message, &error);
    }
  }

  void break_if_partitioned() {
    if (!is_reachable()) break_connection();
  }

 private:
  [[nodiscard]] runtime::Loop& get_loop() const { return context_.loop; }
  [[nodiscard]] test::Random& get_random() const { return network_.scheduler_.random; }
  [[nodiscard]] bool is_reachable() const {
    return network_.are_connected(context_.local_nid, context_.peer);
  }
  [[nodiscard]] Duration pick_delay() const {
    return network_.scheduler_.pick_duration(network_.faults_.max_delay);
  }
  [[nodiscard]] Duration pick_detection_delay() const {
    return get_random().is_one_in(2) ? pick_delay()
                                     : network_.scheduler_.pick_duration(max_detection_delay);
  }

  [[nodiscard]] Duration get_transmission_time(const OutgoingMessage& message) const {
    Duration time{};
    for (const auto& [nid, bytes_per_second] : network_.faults_.bytes_per_second) {
      if (nid != context_.local_nid && nid != context_.peer) continue;
      time = std::max(time, Duration(1s) * message.header.payload_bytes /
                                static_cast<Duration::rep>(bytes_per_second));
    }
    return time;
  }

  void release_shaped_message() {
    queue_.push_back(*base::pop(shaped_queue_));
    schedule_step();
    if (shaped_queue_.empty()) return;
    get_loop().arm(shaping_timer_, get_transmission_time(shaped_queue_.front()));
  }

  void schedule_step() {
    if (step_timer_.is_armed()) return;
    if (get_random().is_one_in(4)) {
      get_loop().arm(step_timer_, pick_delay());
    } else {
      get_loop().defer(step_job_);
    }
  }

  void run_step() {
    if (!connected_) {
      if (queue_.empty() || connect_timer_.is_armed() || context_.is_stopped()) return;
      get_loop().arm(connect_timer_, is_reachable() ? pick_delay() : pick_detection_delay());
      return;
    }
    const std::array steps{&Link::start_send, &Link::write_packet, &Link::complete_send,
                           &Link::deliver_header, &Link::store_payload};
    const std::size_t first = get_random().next_below(steps.size());
    for (std::size_t attempt = 0; attempt < steps.size(); ++attempt) {
      if ((this->*steps[(first + attempt) % steps.size()])()) return schedule_step();
    }
  }

  // Connection setup and teardown.

  void connect() {
    const auto listener = network_.listeners_.find(context_.peer);
    if (!is_reachable()) {
      return close({.code = Errc::unreachable, .message = "peer is in another partition"});
    }
    if (listener == network_.listeners_.end()) {
      return close({.code = Errc::no_listener, .message = "nothing listens"});
    }
    const fabric::NodeContext& peer_node = *listener->second;
    {
      const runtime::Loop::Scope scope(
          peer_node.get_loop(peer_node.get_worker_index(context_.local_nid)));
      peer_link_ = &static_cast<Link&>(peer_node.get_link(context_.peer, context_.local_nid));
      if (peer_link_->connected_) peer_link_->handle_disconnect();
      peer_link_->attach_peer(*this);
    }
    attach_peer(*peer_link_);
  }

  void attach_peer(Link& peer_link) {
    peer_link_ = &peer_link;
    connected_ = true;
    connect_timer_.cancel();
    schedule_step();
  }

  /// Discards all further writes of both endpoints. Each detects the failure after a random delay.
  void break_connection() {
    if (peer_link_ == nullptr) return;
    for (Link* endpoint : {peer_link_, this}) {
      endpoint->peer_link_ = nullptr;
      endpoint->get_loop().arm(endpoint->disconnect_timer_, pick_detection_delay());
      endpoint->schedule_step();
    }
  }

  void handle_disconnect() { close({.code = Errc::connection_lost, .message = "connection lost"}); }

  // The steps. Each returns true if it made progress.

  bool start_send() {
    if (queue_.empty() || !started_.empty()) return false;
    if (peer_link_ != nullptr && peer_link_->receive_queue_.size() >= receive_window) return false;
    OutgoingMessage& message = *base::pop(queue_);
    std::unique_lock lock(message.payload);
    if (message.payload.is_revoked()) {
      lock.unlock();
      context_.on_send_skipped(message);
    } else {
      message.payload.start();
      started_.push_back(message);
    }
    return true;
  }

  bool write_packet() {
    OutgoingMessage* const message = base::pop(started_);
    if (message == nullptr) return false;
    EXPECT_EQ(message->payload.size(), message->header.payload_bytes);
    Packet packet{.header = message->header,
                  .payload = std::vector<std::byte>(message->payload.size())};
    {
      const std::lock_guard lock(message->payload);
      message->payload.read(packet.payload.data());
    }
    unconfirmed_.push_back(*message);
    const Faults& faults = network_.faults_;
    for (std::size_t copies = faults.mutate_packet ? faults.mutate_packet(packet) : 1; copies > 0;
         --copies) {
      if (peer_link_ == nullptr || get_random().is_one_in(faults.drop_odds)) continue;
      std::deque<Packet>& receive_queue = peer_link_->receive_queue_;
      const auto reorder_distance =
          static_cast<int>(get_random().next_below(receive_queue.size() + 1));
      receive_queue.insert(receive_queue.end() - reorder_distance, packet);
      peer_link_->schedule_step();
    }
    if (get_random().is_one_in(faults.disconnect_odds)) break_connection();
    return true;
  }

  /// As with RDMA, the response may precede the send completion, and a delivered message may still
  /// fail.
  bool complete_send() {
    if (unconfirmed_.empty() || (peer_link_ == nullptr && get_random().is_one_in(2))) return false;
    OutgoingMessage& message = *base::pop(unconfirmed_);
    {
      const std::lock_guard lock(message.payload);
      message.payload.finish();
    }
    context_.on_send_complete(message, nullptr);
    return true;
  }

  bool deliver_header() {
    if (current_packet_ || receive_queue_.empty()) return false;
    current_packet_ = std::make_unique<Packet>(std::move(receive_queue_.front()));
    receive_queue_.pop_front();
    if (peer_link_ != nullptr) peer_link_->schedule_step();
    action_ = context_.on_header({.header = current_packet_->header, .receiver = this});
    EXPECT_NE(action_.kind, ReceiveAction::Kind::reject)
        << "protocol violation: " << action_.violation;
    return true;
  }

  void resume(const ReceiveAction& action) override {
    EXPECT_EQ(action_.kind, ReceiveAction::Kind::delay)
        << "resume() called for a message that is not delayed";
    action_ = action;
    schedule_step();
  }

  bool store_payload() {
    if (!current_packet_ || action_.kind == ReceiveAction::Kind::delay) return false;
    const std::unique_ptr<Packet> packet = std::move(current_packet_);
    if (fabric::IncomingMessage* const incoming = std::exchange(action_, {}).incoming) {
      {
        const std::lock_guard lock(incoming->payload);
        incoming->payload.write(0, packet->payload);
      }
      incoming->on_received(nullptr);
    }
    return true;
  }

  Network& network_;
  fabric::LinkContext& context_;
  /// This endpoint's view. The connection is intact only while `peer_link_` is also set.
  bool connected_ = false;
  Link* peer_link_ = nullptr;

  /// Messages that wait for the bandwidth of a slow link.
  fabric::OutgoingList shaped_queue_;
  fabric::OutgoingList queue_;
  fabric::OutgoingList started_;
  fabric::OutgoingList unconfirmed_;
  std::deque<Packet> receive_queue_;
  std::unique_ptr<Packet> current_packet_;
  ReceiveAction action_;

  runtime::Job step_job_{Delegate::bind<&Link::run_step>(this)};
  runtime::Timer step_timer_{Delegate::bind<&Link::run_step>(this)};
  runtime::Timer shaping_timer_{Delegate::bind<&Link::release_shaped_message>(this)};
  runtime::Timer connect_timer_{Delegate::bind<&Link::connect>(this)};
  runtime::Timer disconnect_timer_{Delegate::bind<&Link::handle_disconnect>(this)};
};

class Network::Driver final : public fabric::Driver {
 public:
  explicit Driver(Network& network) : network_(network) {}

  Result<void> start_interface(fabric::NodeContext& node, std::size_t interface) override {
    nids_.push_back(node.get_nid(interface));
    network_.listeners_[nids_.back()] = &node;
    return {};
  }

  std::unique_ptr<fabric::Link> create_link(fabric::LinkContext& context) override {
    return std::make_unique<Link>(network_, context);
  }

  void stop_listening() override {
    for (const Nid& nid : nids_) network_.listeners_.erase(nid);
  }

 private:
  Network& network_;
  std::vector<Nid> nids_;
};

std::unique_ptr<fabric::Driver> Network::make_driver() { return std::make_unique<Driver>(*this); }

void Network::set_faults(Faults faults) {
  faults_ = std::move(faults);
  for (Link* link : links_) link->break_if_partitioned();
}

bool Network::is_quiescent() const { return std::ranges::all_of(links_, &Link::is_quiescent); }

}  // namespace ulnet::simulation
