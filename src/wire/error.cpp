#include <ostream>
#include <ulnet/error.hpp>

namespace ulnet {

std::string to_string(const Error& error) {
  const bool is_delivery_unknown = error.may_have_arrived && error.code != Errc::remote;
  return (error.peer.is_any() ? "" : to_string(error.peer) + ": ") + error.message +
         (is_delivery_unknown ? " (the message may have arrived)" : "");
}

std::ostream& operator<<(std::ostream& out, const Error& error) { return out << to_string(error); }

}  // namespace ulnet
