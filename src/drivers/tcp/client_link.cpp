#include "drivers/tcp/client_link.hpp"

namespace ulnet::tcp {

void ClientLink::send(fabric::OutgoingMessage& message) {
  fabric::LinkContext& context = get_context();
  if (context.peer == context.local_nid &&
      context.find_owner(Responder::owner_check_interval) == fabric::NidOwner::kernel) {
    const Error error{.code = Errc::nid_in_use,
                      .message =
                          "this NID belongs to kernel LNet on this host, which cannot reply "
                          "to its own NID; use another address of this host as the source"};
    context.on_send_complete(message, &error);
    return;
  }
  start_responder_if_required();
  Link::send(message);
}

bool ClientLink::is_lingering() const {
  return Link::is_lingering() || (responder_ && responder_->is_lingering());
}

void ClientLink::on_connected(bool keeps_pid) {
  can_respond_ = keeps_pid && get_context().peer != get_context().local_nid;
  start_responder_if_required();
}

void ClientLink::on_failure(const Error& error) {
  can_respond_ = false;
  responder_.reset();
  Link::on_failure(error);
}

void ClientLink::start_responder_if_required() {
  if (responder_ || !can_respond_ || !get_context().is_responder_required()) return;
  pause_sending();
  responder_.emplace(get_context(), get_scratch(), get_incarnation(),
                     runtime::Delegate::bind<&ClientLink::on_responder_ready>(this));
}

}  // namespace ulnet::tcp
