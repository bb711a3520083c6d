// The rpc patterns: one client keeps a window of calls in flight to a service in another process.
#include "calls.hpp"

#include <atomic>
#include <format>
#include <optional>
#include <tuple>
#include <ulnet/rpc.hpp>
#include <vector>

#include "payload.hpp"

namespace ulnet::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Bytes = std::span<const std::byte>;
using rpc::Bulk;
using rpc::Nothing;
using Call = rpc::Call<Bytes>;

constexpr std::size_t max_inline_bytes = rpc::Protocol().max_request_bytes - 256;

/// The request is the payload or, with bulk, the sequence number that selects the payload buffer.
rpc::Method<Bytes, Nothing> get_method(const Settings& settings) {
  if (settings.pattern == Pattern::rpc_read) return {.opcode = 1, .bulk = Bulk::to_client};
  return {.opcode = 1, .bulk = settings.size > max_inline_bytes ? Bulk::to_server : Bulk::none};
}

class Handlers {
 public:
  explicit Handlers(const Settings& settings)
      : size_(settings.size), bulk_(get_method(settings).bulk), payload_(settings) {
    if (bulk_ != Bulk::to_server) payload_.fill();
  }

  /// Blocks during a bulk transfer, so with bulk it must run on the thread pool.
  Result<Nothing> handle_plain(Call call) {
    if (bulk_ == Bulk::none) return check_transfer(Transferred{call.request().size()});
    const std::span buffer = get_buffer(call);
    return check_transfer(bulk_ == Bulk::to_client ? call.push(buffer).wait()
                                                   : call.pull(buffer).wait());
  }

  Task<Result<Nothing>> handle_task(Call call) {
    if (bulk_ == Bulk::none) co_return handle_plain(call);
    if (bulk_ == Bulk::to_client) co_return check_transfer(co_await call.push(get_buffer(call)));
    co_return check_transfer(co_await call.pull(get_buffer(call)));
  }

  [[nodiscard]] bool is_intact() const { return payload_.is_intact(transfer_count_); }

 private:
  std::span<std::byte> get_buffer(Call call) {
    ++transfer_count_;
    std::uint64_t sequence_number = 0;
    std::ignore = unpack_front(call.request(), sequence_number, std::endian::native);
    return payload_.get_buffer(sequence_number);
  }

  [[nodiscard]] Result<Nothing> check_transfer(const Result<Transferred>& transferred) const {
    if (!transferred) return fail(transferred.error());
    if (transferred->size_bytes != size_) {
      return rpc::refuse(
          EIO, std::format("transferred {} bytes, expected {}", transferred->size_bytes, size_));
    }
    return {};
  }

  std::size_t size_;
  Bulk bulk_;
  Payload payload_;
  std::atomic<std::uint64_t> transfer_count_{0};
};

class Caller {
 public:
  Caller(Worker& worker, const Settings& settings, const Nid& server)
      : worker_(worker),
        settings_(settings),
        payload_(settings),
        client_(worker, {.nids = {server}, .max_in_flight = settings.window}) {
    if (method_.bulk != Bulk::to_client) payload_.fill();
  }

  Result<Measurement> run(Duration duration) {
    measurement_ = {};
    const Instant start = Clock::now();
    deadline_ = start + duration;
    if (settings_.caller == CallerForm::blocking) {
      run_blocking();
    } else {
      worker_.run(settings_.caller == CallerForm::await ? run_with_coroutines()
                                                        : run_with_callbacks());
    }
    measurement_.elapsed = Clock::now() - start;
    if (error_) return fail(*error_);
    if (payload_.is_intact(issued_count_)) return measurement_;
    return fail(Errc::protocol, "the payload at the initiator does not match the fill pattern");
  }

 private:
  /// Each completion issues the next call.
  Task<> run_with_callbacks() {
    std::ignore = co_await pending<void>([this](Completion<void> done) {
      on_drained_ = std::move(done);
      for (in_flight_count_ = 0; in_flight_count_ < settings_.window; ++in_flight_count_) {
        issue_call();
      }
    });
  }

  void issue_call() {
    const std::uint64_t sequence_number = issued_count_++;
    client_.call(
        method_, make_request(sequence_number), make_call_options(sequence_number),
        [this, start_time = get_start_time(sequence_number)](const Result<Nothing>& reply) {
          record_reply(reply, start_time);
          if (should_continue(worker_.now())) {
            issue_call();
          } else if (--in_flight_count_ == 0) {
            std::exchange(on_drained_, {})({});
          }
        });
  }

  /// Runs one coroutine per call in flight.
  Task<> run_with_coroutines() {
    std::vector<Task<>> tasks;
    while (tasks.size() < settings_.window) tasks.push_back(run_call_loop());
    return when_all(std::move(tasks));
  }

  Task<> run_call_loop() {
    while (should_continue(worker_.now())) {
      const std::uint64_t sequence_number = issued_count_++;
      const Instant start_time = get_start_time(sequence_number);
      record_reply(co_await client_.call(method_, make_request(sequence_number),
                                         make_call_options(sequence_number)),
                   start_time);
    }
  }

  /// A non-worker thread issues a window of calls and waits for all of them.
  void run_blocking() {
    std::vector<Result<Nothing>> replies(settings_.window);
    for (Instant start_time = Clock::now(); should_continue(start_time);
         start_time = Clock::now()) {
      rpc::RequestSet set;
      for (Result<Nothing>& reply : replies) {
        const std::uint64_t sequence_number = issued_count_++;
        client_.call(method_, make_request(sequence_number), make_call_options(sequence_number),
                     set.add(reply));
      }
      set.wait();
      for (const Result<Nothing>& reply : replies) {
        record_reply(reply, std::exchange(start_time, {}));
      }
    }
  }

  /// The returned span may point to `sequence_number`.
  [[nodiscard]] Bytes make_request(const std::uint64_t& sequence_number) const {
    return method_.bulk == Bulk::none ? payload_.get_buffer(sequence_number)
                                      : std::as_bytes(std::span(&sequence_number, 1));
  }

  [[nodiscard]] rpc::CallOptions make_call_options(std::uint64_t sequence_number) const {
    if (method_.bulk == Bulk::none) return {};
    if (method_.bulk == Bulk::to_client) return {.bulk_in = payload_.get_buffer(sequence_number)};
    return {.bulk_out = payload_.get_buffer(sequence_number)};
  }

  [[nodiscard]] Instant get_start_time(std::uint64_t sequence_number) const {
    return settings_.should_time(sequence_number) ? Clock::now() : Instant{};
  }

  void record_reply(const Result<Nothing>& reply, Instant start_time) {
    if (start_time != Instant{}) measurement_.round_trips.record(Clock::now() - start_time);
    ++measurement_.operation_count;
    if (!reply) error_ = reply.error();
  }

  [[nodiscard]] bool should_continue(Instant now) const { return now < deadline_ && !error_; }

  Worker& worker_;
  Settings settings_;
  rpc::Method<Bytes, Nothing> method_ = get_method(settings_);
  Payload payload_;
  rpc::Client client_;
  Instant deadline_;
  std::uint64_t issued_count_ = 0;
  std::size_t in_flight_count_ = 0;
  Measurement measurement_;
  std::optional<Error> error_;
  Completion<void> on_drained_;
};

}  // namespace

Result<void> serve_calls(const Settings& settings, const Node& node, const ServeCallback& serve) {
  const auto method = get_method(settings);
  Handlers handlers(settings);
  {
    rpc::Service service(node);
    if (settings.handler == HandlerForm::pool) {
      service.handle_on_pool(method, std::bind_front(&Handlers::handle_plain, &handlers));
    } else if (settings.handler == HandlerForm::task || method.bulk != Bulk::none) {
      service.handle(method, std::bind_front(&Handlers::handle_task, &handlers));
    } else {
      service.handle(method, [&handlers](Call call) { return handlers.handle_plain(call); });
    }
    if (auto start_result = service.start(); !start_result) return start_result;
    serve();
  }
  if (handlers.is_intact()) return {};
  return fail(Errc::protocol, "the payload at the target does not match the fill pattern");
}

Result<Measurement> make_calls(const Settings& settings, Worker& worker, const Nid& server) {
  Caller caller(worker, settings, server);
  const auto warm_up_result = caller.run(warm_up_duration);
  return warm_up_result ? caller.run(settings.duration) : warm_up_result;
}

}  // namespace ulnet::bench
