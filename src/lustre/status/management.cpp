#include "lustre/status/management.hpp"

#include <utility>

#include "lustre/mgc/configuration.hpp"

namespace ulnet::lustre {
namespace {

class QuerySession final : public MgsSession {
 public:
  QuerySession(TargetSession& session, const rpc::Features& features)
      : session_(session), features_(features) {}

  [[nodiscard]] const rpc::Features& get_features() const override { return features_; }
  Task<Result<mgs::LogCursor>> open_log(mgs::OpenLog request) override {
    return call(mgs::open_log, std::move(request));
  }
  Task<Result<mgs::LogHeader>> read_log_header(mgs::LogCursor cursor) override {
    return call(mgs::read_log_header, cursor);
  }
  Task<Result<mgs::LogBlock>> read_log_block(mgs::LogCursor cursor) override {
    return call(mgs::read_log_block, cursor);
  }
  Task<Result<NidTablePart>> read_nid_table(mgs::NidTableRequest request,
                                            std::span<std::byte> table) override {
    const rpc::CallOptions limits = session_.get_call_options();
    if (limits.stop->stop_requested()) co_return fail(Errc::cancelled, "the query was interrupted");
    // Not cancellable: a server logs an error if its bulk PUT matches nothing.
    std::size_t size_bytes = 0;
    const rpc::CallOptions options{
        .bulk_in = table, .timeout = limits.timeout, .bulk_bytes = &size_bytes};
    const auto reply = co_await session_.get_client().call(mgs::read_nid_table, request, options);
    if (!reply) co_return fail(reply.error());
    co_return NidTablePart{.reply = *reply, .size_bytes = size_bytes};
  }

 private:
  template <class Request, class Contents>
  Task<Result<Contents>> call(rpc::Method<Request, Contents> method, Request request) {
    co_return co_await session_.get_client().call(method, std::move(request),
                                                  session_.get_call_options());
  }

  TargetSession& session_;
  const rpc::Features features_;
};

Task<Result<void>> read_configuration(Configuration& configuration, MgsSession& session) {
  auto opened = co_await configuration.open(session);
  if (!opened) co_return opened;
  co_return (co_await configuration.read(session)).transform([](const auto& /*registrations*/) {});
}

}  // namespace

Task<Result<std::vector<Target>>> read_targets(TargetSession& session, rpc::Connection connection,
                                               std::string fs_name) {
  QuerySession mgs_session(session, connection.features);
  Configuration configuration(fs_name);
  auto result = co_await read_configuration(configuration, mgs_session);
  if (result) co_return configuration.get_targets();
  result.error().peer = connection.nid;
  co_return fail(std::move(result.error()));
}

}  // namespace ulnet::lustre
