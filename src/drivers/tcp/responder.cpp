#include "drivers/tcp/responder.hpp"

#include "base/backoff.hpp"
#include "drivers/tcp/sharing.hpp"
#include "runtime/unix_socket.hpp"

namespace ulnet::tcp {
namespace {

using namespace std::chrono_literals;
using fabric::NidOwner;

/// A client that has skipped this many names leads without one.
constexpr unsigned slot_count = 3;
constexpr Duration heartbeat_interval = 1s;
constexpr Duration heartbeat_timeout = 5s;
constexpr std::size_t max_heartbeat_accepts = 1024;
/// How long a client waits for the holder of a name to connect, and how often it checks.
constexpr Duration leader_connect_timeout = 1s;
constexpr Duration leader_poll_period = 5ms;
/// One refusal follows a change of incarnation. More mean that the peer has a connection from PID
/// 12345 already.
constexpr unsigned max_refusals_before_ready = 4;
constexpr Duration initial_election_delay = 1ms;
constexpr Duration max_election_delay = 2s;
constexpr int election_socket_type = int{SOCK_STREAM} | int{SOCK_NONBLOCK};

bool is_trusted_leader(const runtime::Descriptor& socket) {
  const uid_t uid = runtime::get_peer_process(socket.get()).uid;
  return uid == 0 || uid == geteuid();
}

}  // namespace

/// The connections as PID 12345. They only receive: the fabric sends each response on the client's
/// own link, and the peer matches it by its handle.
class Responder::LeaderLink final : public Link {
 public:
  LeaderLink(Responder& responder, std::uint64_t incarnation)
      : Link(responder.context_, {.incarnation = incarnation}, responder.scratch_),
        responder_(responder) {}

  using Link::is_connecting;
  using Link::start_connect;

  /// Reads the remaining input first, or the peer would see a reset and close all connections to
  /// the NID.
  void shut_down() {
    is_active_ = false;
    close({.code = Errc::connection_lost, .message = "no longer answering as PID 12345"});
  }

 private:
  void on_connected(bool /*keeps_pid*/) override { responder_.on_leader_ready(); }

  void on_refused(unsigned refusal_count) override {
    if (refusal_count == max_refusals_before_ready) responder_.on_leader_ready();
  }

  void on_failure(const Error& /*error*/) override {
    if (std::exchange(is_active_, false)) responder_.on_leader_failure();
  }

  [[nodiscard]] bool needs_connection() const override {
    return is_active_ && get_context().find_owner({}) == NidOwner::none;
  }

  Responder& responder_;
  bool is_active_ = true;
};

Responder::Responder(fabric::LinkContext& context, std::span<std::byte> scratch,
                     std::uint64_t incarnation, runtime::Delegate on_ready)
    : context_(context),
      loop_(context.loop),
      scratch_(scratch),
      on_ready_(on_ready),
      incarnation_(incarnation),
      last_event_time_(loop_.now()),
      watch_(loop_, *this) {
  loop_.defer(elect_job_);
  loop_.arm(check_timer_, owner_check_interval);
}

Responder::~Responder() { resign(); }

// socklnd treats a close during its handshake as an error.
bool Responder::is_lingering() const { return link_ && link_->is_connecting(); }

std::string Responder::make_name() const {
  return make_responder_name(context_.local_nid, context_.config.tcp.port, context_.peer, slot_);
}

void Responder::resign() {
  if (link_) link_->shut_down();
  link_.reset();
  watch_.stop();
  socket_ = {};
  elect_timer_.cancel();
  restart_timer_.cancel();
  state_ = State::electing;
  last_event_time_ = loop_.now();
}

void Responder::restart_election() {
  resign();
  slot_ = 0;
  incarnation_ = get_host_incarnation();
  elect();
}

void Responder::elect() {
  if (context_.is_stopped()) return;
  if (context_.find_owner({}) != NidOwner::none) {
    state_ = State::owner_present;
    on_ready_();
    return;
  }
  for (; slot_ < slot_count; ++slot_, last_event_time_ = loop_.now()) {
    socket_ = runtime::open_unix_socket(bind, election_socket_type, make_name());
    if (socket_ || errno != EADDRINUSE) break;
    if (try_follow()) {
      on_ready_();
      return;
    }
    if (errno == ECONNREFUSED && loop_.now() - last_event_time_ < leader_connect_timeout) {
      loop_.arm(elect_timer_, leader_poll_period);
      return;
    }
  }
  become_leader();
}

void Responder::become_leader() {
  state_ = State::leader;
  link_ = std::make_unique<LeaderLink>(*this, incarnation_);
  link_->start_connect();
}

bool Responder::try_follow() {
  watch_.stop();
  socket_ = runtime::open_unix_socket(connect, election_socket_type, make_name());
  if (!socket_) return false;
  if (!is_trusted_leader(socket_) || !watch_.set(socket_.get(), EPOLLIN)) {
    socket_ = {};
    errno = EPERM;
    return false;
  }
  state_ = State::follower;
  last_event_time_ = loop_.now();
  return true;
}

void Responder::on_leader_ready() {
  if (socket_) listen(socket_.get(), SOMAXCONN);
  on_ready_();
}

void Responder::on_leader_failure() {
  loop_.arm(restart_timer_,
            base::get_backoff_delay(failure_count_++, initial_election_delay, max_election_delay));
  on_ready_();
}

void Responder::on_ready(std::uint32_t /*events*/) {
  if (!try_follow()) restart_election();
}

void Responder::check_state() {
  loop_.arm(check_timer_, owner_check_interval);
  // Half the interval, so that a worker's responders share a result but none is used twice.
  const bool has_owner = context_.find_owner(owner_check_interval / 2) != NidOwner::none;
  const Duration elapsed = loop_.now() - last_event_time_;
  if (has_owner != (state_ == State::owner_present)) {
    restart_election();
  } else if (state_ == State::leader && elapsed >= heartbeat_interval) {
    link_->start_connect();  // In case an owner was present only between two checks.
    send_heartbeat();
  } else if (state_ == State::follower && elapsed >= heartbeat_timeout) {
    // If this process was the one that was stopped, the heartbeat is still unread.
    char byte = 0;
    if (recv(socket_.get(), &byte, 1, 0) >= 0 || errno != EAGAIN) return;
    resign();
    ++slot_;
    ++incarnation_;
    elect();
  }
}

void Responder::send_heartbeat() {
  last_event_time_ = loop_.now();
  if (!restart_timer_.is_armed()) failure_count_ = 0;
  // Bounded, because the followers connect again at once.
  for (std::size_t count = 0; count < max_heartbeat_accepts; ++count) {
    if (!runtime::Descriptor(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC))) return;
  }
}

}  // namespace ulnet::tcp
