#include "drivers/o2ib/verbs/domain.hpp"

#include <algorithm>
#include <utility>

namespace ulnet::o2ib {
namespace {

constexpr int max_events_per_iteration = 32;
constexpr std::uint32_t soft_roce_vendor = 0xffffff;

}  // namespace

Result<Capabilities> Capabilities::query(ibv_context& device) {
  ibv_device_attr attributes{};
  if (const int error_number = ibv_query_device(&device, &attributes)) {
    return fail(make_rdma_error("query the RDMA device", error_number));
  }
  constexpr unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  return Capabilities{
      .max_queue_entries =
          static_cast<std::size_t>(std::min(attributes.max_qp_wr, attributes.max_cqe / 2)),
      .has_memory_windows = (attributes.device_cap_flags & type_2) != 0 && attributes.max_mw > 0,
      .checks_window_bounds = attributes.vendor_id != soft_roce_vendor,
      .is_iwarp = device.device->transport_type == IBV_TRANSPORT_IWARP};
}

Result<std::shared_ptr<Domain>> Domain::create(runtime::Loop& loop, std::size_t worker_index,
                                               ibv_context& device, bool use_windows) {
  auto device_capabilities = Capabilities::query(device);
  if (!device_capabilities) return fail(std::move(device_capabilities.error()));
  ProtectionDomain protection_domain(ibv_alloc_pd(&device));
  if (!protection_domain) return fail(make_rdma_error("allocate an RDMA protection domain"));
  // A kernel driver may report memory windows that its provider library or a virtual function does
  // not support.
  device_capabilities->has_memory_windows &=
      use_windows && Window(ibv_alloc_mw(protection_domain.get(), IBV_MW_TYPE_2)) != nullptr;
  CompletionChannel channel(ibv_create_comp_channel(&device));
  if (!channel) return fail(make_rdma_error("create an RDMA completion channel"));
  set_nonblocking(channel->fd);

  std::shared_ptr<Domain> domain(new Domain(loop, worker_index, *device_capabilities,
                                            std::move(protection_domain), std::move(channel)));
  if (!domain->watch_.set(domain->completion_channel_->fd, EPOLLIN)) {
    return fail(make_rdma_error("add the RDMA completion channel to epoll"));
  }
  return domain;
}

Domain::Domain(runtime::Loop& worker_loop, std::size_t worker_index,
               const Capabilities& device_capabilities, ProtectionDomain protection_domain,
               CompletionChannel channel)
    : loop(worker_loop),
      capabilities(device_capabilities),
      completion_vector_(static_cast<int>(worker_index) %
                         std::max(protection_domain->context->num_comp_vectors, 1)),
      protection_domain_(std::move(protection_domain)),
      registration_cache_(*protection_domain_,
                          IBV_ACCESS_LOCAL_WRITE |
                              (device_capabilities.has_memory_windows ? IBV_ACCESS_MW_BIND : 0)),
      completion_channel_(std::move(channel)) {}

Domain::CompletionQueue Domain::create_completion_queue(std::size_t entry_count,
                                                        CompletionHandler& handler) {
  return CompletionQueue(ibv_create_cq(protection_domain_->context, static_cast<int>(entry_count),
                                       &handler, completion_channel_.get(), completion_vector_));
}

void Domain::on_ready(std::uint32_t events) {
  // The device was removed. Its connections are about to receive their own events.
  if ((events & (EPOLLHUP | EPOLLERR)) != 0) watch_.stop();
  // `refcnt` counts the completion queues. With one queue, a second read would find no event.
  for (int remaining = std::min(completion_channel_->refcnt, max_events_per_iteration);
       remaining > 0; --remaining) {
    ibv_cq* queue = nullptr;
    void* handler = nullptr;
    if (ibv_get_cq_event(completion_channel_.get(), &queue, &handler) != 0) return;
    ibv_ack_cq_events(queue, 1);
    static_cast<CompletionHandler*>(handler)->on_completion_event();
  }
}

}  // namespace ulnet::o2ib
