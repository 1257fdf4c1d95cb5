"""From a PettingZoo id to the callable that builds the env."""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from ray_a3c.config.import_paths import load_callable
from ray_a3c.errors import ConfigError, import_extra

FAMILIES = ("atari", "butterfly", "classic", "mpe", "sisl")


def pettingzoo_ids(like: str) -> list[str]:
    """PettingZoo's registered ids. If `like` names one of its own families, a missing package is an error."""
    family = like.rpartition("/")[0]
    if family not in FAMILIES and not find_spec("pettingzoo"):
        return []
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    if family == "mpe":
        import_extra("mpe2", "pettingzoo")  # which registers its ids
    return [*pettingzoo.aec_registry, *pettingzoo.parallel_registry]


def find_pettingzoo(env_id: str) -> Callable[..., Any] | None:
    """The callable that builds this id, in its faster parallel form if it has one. `_v3` also means `-v3`."""
    name, _, version = env_id.rpartition("_v")
    env_id = f"{name}-v{version}" if version.isdigit() else env_id
    if env_id not in pettingzoo_ids(env_id):
        return None
    from pettingzoo import aec_registry, parallel_registry

    spec = parallel_registry.get(env_id) or aec_registry[env_id]
    try:
        maker = load_callable(spec.entry_point, "env")
    except ConfigError as error:
        if spec.namespace not in FAMILIES:
            raise
        raise ConfigError(f"{error}. Try: pip install 'pettingzoo[{spec.namespace}]'") from error
    limit = {} if spec.max_cycles in (None, -1) else {"max_cycles": spec.max_cycles}
    return functools.partial(maker, **limit | spec.kwargs)
