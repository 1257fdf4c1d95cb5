"""Choosing the fastest adapter that an env allows."""

from ray_a3c.envs.contract import Envs, Site
from ray_a3c.envs.loop import LoopEnvs
from ray_a3c.envs.native import AtariEnvs, NativeEnvs
from ray_a3c.envs.source import EnvSource


def build_envs(source: EnvSource, site: Site, probe: Envs | None = None) -> Envs:
    """Built envs, not yet reset. `probe`, a smaller batch built earlier, is taken over or closed."""
    adapter = (AtariEnvs if source.is_atari else NativeEnvs) if source.is_vectorised else LoopEnvs
    envs = adapter(source, site)
    if isinstance(envs, LoopEnvs) and isinstance(probe, LoopEnvs):
        envs.adopt(probe)
    elif probe is not None:
        probe.close()
    try:
        envs.build()
    except BaseException:
        envs.close()
        raise
    return envs
