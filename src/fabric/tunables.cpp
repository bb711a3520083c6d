// The only conversions between Config and Tunables. Both are public aggregates that programs
// initialize by field name, so neither can contain or derive from the other.
#include <ulnet/config.hpp>

namespace ulnet {

Tunables get_tunables(const Config& config) {
  return {.routing = config.routing,
          .router = config.router,
          .drop_asym_route = config.drop_asym_route,
          .discovery = config.discovery,
          .timeout = config.timeout};
}

void apply_tunables(Config& config, const Tunables& values) {
  config.routing = values.routing;
  config.router = values.router;
  config.drop_asym_route = values.drop_asym_route;
  config.discovery = values.discovery;
  config.timeout = values.timeout;
}

}  // namespace ulnet
