"""An upgrade of Ray that loses a private name fails here."""

import pytest

from ray_a3c.runtime.cluster import ray_private


@pytest.mark.parametrize(
    "replace", [ray_private.quiet_start, ray_private.on_loopback, ray_private.without_idle_servers]
)
def test_every_name_that_is_replaced_exists_and_is_put_back(replace):
    from ray._private import node, ray_constants, worker

    def names():
        return dict(vars(node.Node)), dict(vars(ray_constants)), worker.listen_error_messages

    before = names()
    with replace():
        pass
    assert names() == before


def test_a_missing_name_is_not_passed_over(monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_monitor")
    with pytest.raises(AttributeError, match="start_monitor"), ray_private.without_idle_servers():
        pass


def test_every_function_that_is_called_answers(shared_ray, monkeypatch):
    ray_private.put_shared("key", "value")
    assert ray_private.get_shared("key") == b"value"
    assert list(ray_private.free_resources_by_node()) == [shared_ray.get_runtime_context().get_node_id()]
    assert ray_private.HEAD_RESOURCE in shared_ray.cluster_resources()
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    assert ray_private.auto_address() == "127.0.0.1:9"
