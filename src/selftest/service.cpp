#include <chrono>
#include <memory>
#include <thread>
#include <tuple>
#include <ulnet/selftest_service.hpp>
#include <utility>
#include <vector>

#include "selftest/framework.hpp"
#include "selftest/test_server.hpp"

namespace ulnet::selftest {
namespace {

/// Closes `component` on `worker`, waits until it is idle, and destroys it on `worker`.
template <class Component>
void close_and_destroy(Worker& worker, std::unique_ptr<Component>& component) {
  worker.call([&] { component->close(); });
  while (!worker.call([&] { return component->is_idle(); })) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  worker.call([&] { component.reset(); });
}

}  // namespace

class Service::Impl {
 public:
  Impl(const Node& node, ServiceOptions options)
      : node_(node), resources_(std::make_shared<Resources>(node, std::move(options))) {
    set_lazy(true);
    for (std::size_t index = 0; index < node.worker_count(); ++index) {
      Worker& worker = node.worker(index);
      test_servers_.push_back(
          worker.call([&] { return std::make_unique<TestServer>(*resources_, worker); }));
    }
    framework_ = node.worker().call([this] {
      return std::make_unique<Framework>(resources_, [this] { abort_test_servers(); });
    });
  }

  ~Impl() {
    set_lazy(false);
    close_and_destroy(node_.worker(), framework_);
    for (std::size_t index = 0; index < test_servers_.size(); ++index) {
      close_and_destroy(node_.worker(index), test_servers_[index]);
    }
  }

 private:
  /// On a lazy portal, a burst that fills all request buffers is delayed instead of dropped.
  void set_lazy(bool lazy) const {
    // Node::set_lazy() fails only for an invalid portal.
    for (const Portal portal : {test_portal, framework_portal}) {
      std::ignore = node_.set_lazy(portal, lazy);
    }
  }

  void abort_test_servers() const {
    for (std::size_t index = 0; index < test_servers_.size(); ++index) {
      node_.worker(index).post([&test_server = *test_servers_[index]] { test_server.abort(); });
    }
  }

  const Node& node_;
  std::shared_ptr<Resources> resources_;
  std::vector<std::unique_ptr<TestServer>> test_servers_;
  std::unique_ptr<Framework> framework_;
};

Service::Service(const Node& node, ServiceOptions options)
    : impl_(std::make_unique<Impl>(node, std::move(options))) {}

Service::~Service() = default;

}  // namespace ulnet::selftest
