// The control socket protocol. A frame is a kind byte, a 32-bit payload length and the payload.
//
// The client sends its command line and the contents of the input files. The daemon parses the
// command line again, runs the command, and returns the output. Neither side opens a path that the
// other supplies. End of stream from the client cancels the command.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "daemon/socket.hpp"

namespace ulnet::daemon {

struct Frame {
  enum class Kind : char {
    // Client to daemon.
    argument = 'w',
    file_path = 'p',
    file_bytes = 'b',
    host_name = 'h',  ///< Followed by the result of its lookup, in one of the next two kinds.
    host_address = 'a',
    host_error = 'e',
    terminal = 't',  ///< The client's standard error is a terminal.
    environment = 'v',
    run = 'r',
    info_request = 'i',  ///< Replaces a command. The reply has the next five kinds of frame.

    // Daemon to client.
    nid = 'N',
    routed_net = 'R',
    trusted = 'T',
    tcp_port = 'P',
    allowed_file_system = 'F',
    channel = 'C',  ///< Followed by a byte that carries a socket; see Caller::open_channel().
    output = 'O',
    error_output = 'E',
    output_file = 'S',  ///< The contents of the command's output file.
    exit = 'X',         ///< The exit status, as a digit.
  };

  Kind kind{};
  std::string bytes{};
};

inline constexpr std::size_t frame_header_bytes = 5;

/// Returns the header and the payload.
std::string encode_frame(Frame::Kind kind, std::string_view bytes);
bool send_frame(const Socket& socket, Frame::Kind kind, std::string_view bytes, Instant deadline);
/// Returns nullopt at end of stream, at `deadline`, or if the payload exceeds `max_bytes`.
std::optional<Frame> receive_frame(const Socket& socket, std::size_t max_bytes, Instant deadline);

}  // namespace ulnet::daemon
