#include <ulnet/selftest.hpp>
#include <utility>

#include "selftest/test_run.hpp"

namespace ulnet::selftest {

Result<Measurement> Console::measure(const Test& test, const std::stop_token& stop,
                                     const Progress& progress) {
  if (auto valid = validate(test); !valid) return fail(std::move(valid.error()));
  if (auto valid = validate(options_); !valid) return fail(std::move(valid.error()));

  std::set<Nid> nids;
  for (const auto& [client, servers] : test.assignments) {
    if (!client.is_any()) nids.insert(client);
    nids.insert_range(servers);
  }
  const ConsoleContext context = get_context();
  return run_test(context, resolve_nodes(context, nids), test, stop, progress);
}

ConsoleContext Console::get_context() {
  return {.node = *node_, .options = options_, .timed_out_nids = timed_out_nids_};
}

}  // namespace ulnet::selftest
