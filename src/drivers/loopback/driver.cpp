#include "drivers/loopback/driver.hpp"

#include <list>
#include <mutex>

namespace ulnet::loopback {
namespace {

using fabric::OutgoingMessage;
using fabric::ReceiveAction;

constexpr std::size_t max_messages_per_job = 64;
constexpr std::size_t max_bytes_per_job = max_payload_bytes;

class Link final : public fabric::Link {
 public:
  explicit Link(fabric::LinkContext& context) : context_(context) {}

  // Delivery is deferred because it runs event handlers, and send() may be called from application
  // code.
  void send(OutgoingMessage& message) override {
    queue_.push_back(message);
    context_.loop.defer(deliver_job_);
  }

  [[nodiscard]] bool is_lingering() const override { return false; }
  [[nodiscard]] bool is_idle() const override { return false; }

  void close(const Error& error) override {
    while (OutgoingMessage* message = base::pop(queue_)) {
      context_.on_send_complete(*message, &error);
    }
    for (Delivery& delivery : deliveries_) delivery.abort(error);
  }

 private:
  /// A message whose header has been passed to the fabric, which may delay its payload.
  class Delivery final : public fabric::Receiver, public base::Hook<> {
   public:
    explicit Delivery(Link& link) : link_(link) {}

    void start(OutgoingMessage& message) {
      message_ = &message;
      apply_action(link_.context_.on_header({.header = message.header, .receiver = this}));
    }

    void resume(const ReceiveAction& action) override {
      action_ = action;
      link_.context_.loop.defer(resume_job_);
    }

    void abort(const Error& error) {
      if (message_ == nullptr) return;
      resume_job_.unlink();
      if (action_.incoming != nullptr) action_.incoming->on_received(&error);
      link_.context_.on_send_complete(*std::exchange(message_, nullptr), &error);
    }

   private:
    void apply_saved_action() { apply_action(action_); }

    void apply_action(ReceiveAction action) {
      if (action.kind == ReceiveAction::Kind::delay) {
        action_ = action;
        message_->blocked_reason = "no region matched on the lazy portal";
        return;
      }
      OutgoingMessage& message = *std::exchange(message_, nullptr);
      link_.free_deliveries_.push_front(*this);
      link_.copy_payload(message, action.incoming);
    }

    Link& link_;
    OutgoingMessage* message_ = nullptr;
    ReceiveAction action_;
    runtime::Job resume_job_{runtime::Delegate::bind<&Delivery::apply_saved_action>(this)};
  };

  void deliver_batch() {
    std::size_t bytes = 0;
    for (std::size_t count = 0; count < max_messages_per_job && bytes < max_bytes_per_job;
         ++count) {
      OutgoingMessage* const message = base::pop(queue_);
      if (message == nullptr) return;
      if (!try_start_payload(*message)) {
        context_.on_send_skipped(*message);
        continue;
      }
      bytes += message->header.payload_bytes;
      Delivery* const free_delivery = base::pop(free_deliveries_);
      (free_delivery != nullptr ? *free_delivery : deliveries_.emplace_back(*this)).start(*message);
    }
    if (!queue_.empty()) context_.loop.defer_to_end_of_turn(deliver_job_);
  }

  static bool try_start_payload(OutgoingMessage& message) {
    const std::lock_guard lock(message.payload);
    if (!message.payload.is_revoked()) message.payload.start();
    return !message.payload.is_revoked();
  }

  void copy_payload(OutgoingMessage& message, fabric::IncomingMessage* incoming) {
    {
      portals::TransferBuffer& source = message.payload;
      const std::lock_guard lock(source);
      if (incoming != nullptr) {
        const std::lock_guard sink_lock(incoming->payload);
        std::size_t offset = 0;
        source.for_each_segment(0, source.size(), [&](std::span<const std::byte> segment) {
          incoming->payload.write(offset, segment);
          offset += segment.size();
          return true;
        });
      }
      source.finish();
    }
    context_.on_send_complete(message, nullptr);
    if (incoming != nullptr) incoming->on_received(nullptr);
  }

  fabric::LinkContext& context_;
  fabric::OutgoingList queue_;
  std::list<Delivery> deliveries_;
  base::List<Delivery> free_deliveries_;
  runtime::Job deliver_job_{runtime::Delegate::bind<&Link::deliver_batch>(this)};
};

class Driver final : public fabric::Driver {
 public:
  Result<void> start_interface(fabric::NodeContext& /*node*/, std::size_t /*interface*/) override {
    return {};
  }
  std::unique_ptr<fabric::Link> create_link(fabric::LinkContext& context) override {
    return std::make_unique<Link>(context);
  }
};

}  // namespace

std::unique_ptr<fabric::Driver> make_driver() { return std::make_unique<Driver>(); }

}  // namespace ulnet::loopback
