"""Reads a dump's subgraphs as the tuner does."""

from aoe import _dev


def workload(folder, fused=False):
    result = _dev.read_workload(folder, fused)
    assert result["problems"] == []
    return result


def dumped_tasks(folder, fused=False):
    return workload(folder, fused)["tasks"]


def dumped_keys(folder, fused=False):
    return {task["key"] for task in dumped_tasks(folder, fused)}
