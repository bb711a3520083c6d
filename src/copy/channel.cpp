#include "copy/channel.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <ulnet/packed.hpp>
#include <utility>
#include <vector>

#include "copy/wait_for_descriptor.hpp"

namespace ulnet::copy {
namespace {

/// Precedes each request, because the daemon may be another release than the user's program.
/// Increment it with any change to the requests or to Response.
constexpr std::uint8_t channel_version = 1;
constexpr std::size_t channel_buffer_bytes = std::size_t{64} << 10U;
constexpr std::uint32_t max_request_field_bytes = std::uint32_t{64} << 20U;
constexpr std::uint32_t max_response_field_bytes = 256;

/// Buffered transfer of values in the host's byte order. After an error, writes are dropped and
/// reads leave their argument unspecified.
class ChannelStream {
 public:
  ChannelStream(runtime::Descriptor socket, std::stop_token stop, std::uint32_t max_length)
      : socket_(std::move(socket)), stop_(std::move(stop)), max_length_(max_length) {}

  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }

  template <class T>
  void write(const T& value) {
    if constexpr (detail::Record<T>) {
      std::apply([&](const auto&... field) { (write(field), ...); },
                 detail::as_mutable(value).fields());
    } else if constexpr (std::is_same_v<T, fs::Xattr>) {
      write(value.name);
      write(value.value);
    } else if constexpr (std::ranges::range<T>) {
      write(static_cast<std::uint32_t>(value.size()));
      if constexpr (sizeof value[0] == 1) {
        write_bytes(std::as_bytes(std::span(value)));
      } else {
        for (const auto& element : value) write(element);
      }
    } else {
      write_bytes(std::as_bytes(std::span(&value, 1)));
    }
  }

  template <class T>
  void read(T& value) {
    if constexpr (detail::Record<T>) {
      std::apply([&](auto&... field) { (read(field), ...); }, value.fields());
    } else {
      read_bytes(std::as_writable_bytes(std::span(&value, 1)));
    }
  }
  void read(bool& value) { value = read_value<std::uint8_t>() != 0; }
  void read(std::string& text) {
    text.resize(read_length());
    read_bytes(std::as_writable_bytes(std::span(text)));
  }
  void read(std::vector<fs::Xattr>& xattrs) {
    for (std::size_t count = read_length(); count > 0 && is_open(); --count) {
      read(xattrs.emplace_back().name);
      read(xattrs.back().value);
    }
  }
  /// `data` is valid until the next call of this overload.
  void read(std::span<const std::byte>& data) {
    const std::size_t length = read_length();
    if (data_.size() < length) data_.resize(length);
    read_bytes(std::span(data_).first(length));
    data = std::span(data_).first(length);
  }

  template <class T>
  T read_value() {
    T value{};
    read(value);
    return value;
  }

 private:
  std::size_t read_length() {
    const auto length = read_value<std::uint32_t>();
    if (length > max_length_) socket_ = {};
    return is_open() ? length : 0;
  }

  void write_bytes(std::span<const std::byte> bytes) {
    if (output_.size() + bytes.size() > channel_buffer_bytes) flush();
    if (bytes.size() > channel_buffer_bytes) return send_all(bytes);
    output_.append_range(bytes);
  }

  void read_bytes(std::span<std::byte> bytes) {
    while (!bytes.empty() && is_open()) {
      if (unread_.empty() && bytes.size() >= input_.size()) {
        bytes = bytes.subspan(receive_some(bytes));
        continue;
      }
      if (unread_.empty()) unread_ = std::span(input_).first(receive_some(input_));
      const std::size_t count = std::min(bytes.size(), unread_.size());
      std::memcpy(bytes.data(), unread_.data(), count);
      bytes = bytes.subspan(count);
      unread_ = unread_.subspan(count);
    }
  }

  void flush() {
    send_all(output_);
    output_.clear();
  }

  void send_all(std::span<const std::byte> bytes) {
    while (!bytes.empty() && is_open()) {
      const ssize_t count =
          send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      bytes = bytes.subspan(finish_transfer(count, POLLOUT));
    }
  }

  /// May return 0 while the stream is open.
  std::size_t receive_some(std::span<std::byte> bytes) {
    flush();
    if (!is_open()) return 0;
    return finish_transfer(recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), POLLIN);
  }

  /// Handles the result of a system call, and returns the number of bytes that it transferred.
  std::size_t finish_transfer(ssize_t count, short events) {
    if (count > 0) return static_cast<std::size_t>(count);
    if (count == 0 || errno != EAGAIN || !wait_for_descriptor(socket_.get(), events, stop_)) {
      socket_ = {};
    }
    return 0;
  }

  runtime::Descriptor socket_;
  std::stop_token stop_;
  std::uint32_t max_length_;
  std::vector<std::byte> output_;
  std::vector<std::byte> input_{channel_buffer_bytes};
  std::span<const std::byte> unread_;
  std::vector<std::byte> data_;
};

class ChannelExecutor final : public Executor {
 public:
  ChannelExecutor(runtime::Descriptor socket, std::stop_token stop)
      : stream_(std::move(socket), std::move(stop), max_response_field_bytes) {}

  void submit(const Request& request, Response& response) override {
    stream_.write(channel_version);
    stream_.write(static_cast<std::uint8_t>(request.index()));
    std::visit([this](const auto& operation) { stream_.write(operation); }, request);
    responses_.push_back(&response);
  }

  // The responses of a batch fit in the socket's buffer, so the peer never blocks while we send.
  bool flush() override {
    for (Response* const response : responses_) {
      stream_.read(*response);
      if (!stream_.is_open()) *response = {.error_number = EPIPE};
    }
    responses_.clear();
    return stream_.is_open();
  }

 private:
  ChannelStream stream_;
  std::vector<Response*> responses_;
};

/// Returns false at the end of the stream, or if it is invalid.
template <std::size_t... Index>
bool read_request(ChannelStream& stream, Request& request, std::index_sequence<Index...>) {
  if (stream.read_value<std::uint8_t>() != channel_version) return false;
  const auto index = stream.read_value<std::uint8_t>();
  return ((index == Index && (stream.read(request.emplace<Index>()), true)) || ...) &&
         stream.is_open();
}

}  // namespace

std::unique_ptr<Executor> make_channel_executor(runtime::Descriptor socket, std::stop_token stop) {
  return std::make_unique<ChannelExecutor>(std::move(socket), std::move(stop));
}

void serve_channel(runtime::Descriptor socket, Executor& executor) {
  ChannelStream stream(std::move(socket), {}, max_request_field_bytes);
  constexpr auto indexes = std::make_index_sequence<std::variant_size_v<Request>>();
  for (Request request; read_request(stream, request, indexes);) {
    Response response;
    executor.submit(request, response);
    executor.flush();
    stream.write(response);
  }
}

}  // namespace ulnet::copy
