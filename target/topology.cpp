#include "target/topology.h"

#include <hwloc.h>

#include <memory>

namespace aoe::target {

Chip with_cache_sizes(Chip chip, const char* synthetic) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return chip;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner{topology,
                                                                          hwloc_topology_destroy};
  // Tuning spaces depend on the sizes, so all jobs on a machine must see the same ones: those that
  // Linux reports for CPU 0, even if the job may not run there. The x86 component would add CPUID's
  // sizes where Linux has none, and would move this thread from core to core to read them.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  // hwloc drops a cache that straddles cores or packages, as some hypervisors describe theirs.
  hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  for (const hwloc_obj_type_t level : {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE}) {
    hwloc_topology_set_type_filter(topology, level, HWLOC_TYPE_FILTER_KEEP_ALL);
  }
  if (synthetic != nullptr) hwloc_topology_set_synthetic(topology, synthetic);
  if (hwloc_topology_load(topology) != 0) return chip;

  for (const hwloc_obj* object = hwloc_get_pu_obj_by_os_index(topology, 0); object != nullptr;
       object = object->parent) {
    if (hwloc_obj_type_is_dcache(object->type) == 0 || object->attr->cache.size == 0) continue;
    const auto bytes = static_cast<std::int64_t>(object->attr->cache.size);
    if (object->type == HWLOC_OBJ_L1CACHE) chip.l1_bytes = bytes;
    if (object->type == HWLOC_OBJ_L2CACHE) chip.l2_bytes = bytes;
    if (object->type == HWLOC_OBJ_L3CACHE) chip.l3_bytes = bytes;
  }
  return chip;
}

const Chip& host_chip() {
  static const Chip chip = with_cache_sizes(host_chip_without_caches());
  return chip;
}

}  // namespace aoe::target
