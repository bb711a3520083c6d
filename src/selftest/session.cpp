#include "selftest/session.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace ulnet::selftest {

std::uint32_t Session::count_running(const Tests& tests) {
  return static_cast<std::uint32_t>(std::ranges::count_if(
      tests, [](const TestInstance& test) { return test.get_running_unit_count() > 0; }));
}

bool Session::is_running(std::uint64_t batch) const {
  const auto entry = batches_.find(batch);
  return entry != batches_.end() && count_running(entry->second) > 0;
}

bool Session::is_idle() const { return get_counters(start_time_).active_batches == 0; }

void Session::add_test(std::uint64_t batch, std::shared_ptr<ClientTest> client_test,
                       base::MemoryBudget::Reservation reservation) {
  batches_[batch].push_back(
      {.client_test = std::move(client_test), .reservation = std::move(reservation)});
}

std::optional<BatchReply> Session::control_batch(const Batch& request) {
  const auto entry = batches_.find(request.batch);
  if (entry == batches_.end()) return BatchReply{.status = Status::no_entry};
  const Tests& tests = entry->second;
  const auto apply_to_clients = [&tests](void (ClientTest::*method)()) {
    for (const TestInstance& test : tests) {
      if (test.client_test) (*test.client_test.*method)();
    }
    return BatchReply{};
  };

  switch (request.opcode) {
    case Batch::Opcode::run:
      return count_running(tests) > 0 ? BatchReply{} : apply_to_clients(&ClientTest::start);
    case Batch::Opcode::stop:
      return apply_to_clients(request.abort != 0 ? &ClientTest::abort : &ClientTest::stop);
    case Batch::Opcode::query:
      if (request.test_index > tests.size()) return BatchReply{.status = Status::no_entry};
      return BatchReply{.active = request.test_index == 0
                                      ? count_running(tests)
                                      : tests[request.test_index - 1].get_running_unit_count()};
    default:
      return std::nullopt;
  }
}

void Session::abort() {
  for (const auto& [batch, tests] : batches_) {
    control_batch({.batch = batch, .opcode = Batch::Opcode::stop, .abort = 1});
  }
}

SessionCounters Session::get_counters(Instant now) const {
  SessionCounters total{
      .running_ms = static_cast<std::uint32_t>((now - start_time_) / std::chrono::milliseconds(1))};
  for (const auto& [batch, tests] : batches_) {
    if (count_running(tests) > 0) ++total.active_batches;
    for (const auto& [client_test, reservation] : tests) {
      if (!client_test) continue;
      (client_test->get_kind() == Kind::ping ? total.ping_errors : total.brw_errors) +=
          client_test->get_error_count();
    }
  }
  return total;
}

}  // namespace ulnet::selftest
