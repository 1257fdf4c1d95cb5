"""Choosing the fastest adapter that an env allows."""

from ray_a3c.envs.adapters.loop import LoopEnvs
from ray_a3c.envs.adapters.native import AtariEnvs, NativeEnvs
from ray_a3c.envs.contract import Envs, EnvsSpec
from ray_a3c.envs.layers import is_multi_agent, is_vector
from ray_a3c.envs.sources.source import EnvSource


def build_envs(source: EnvSource, spec: EnvsSpec, probe: Envs | None = None) -> Envs:
    """Build a batch of envs, without a reset. `probe`, a smaller batch built earlier, is taken over or closed."""
    adapter: type[Envs] = (AtariEnvs if source.is_atari else NativeEnvs) if source.is_vectorised else LoopEnvs
    envs = adapter(source, spec)
    if probe is not None:
        if source.takes_count:
            probe.close()
        envs.adopt(probe)
    try:
        if adapter is LoopEnvs and (adapter := _adapter_for(envs.first_env())) is not LoopEnvs:
            loop = envs
            envs = adapter(source, spec)
            envs.adopt(loop)
        envs.build()
    except BaseException:
        envs.close()
        raise
    return envs


def _adapter_for(env: object) -> type[Envs]:
    """The adapter for the kind of env that a callable has given."""
    if is_multi_agent(env):
        from ray_a3c.envs.multi_agent.adapter import MultiAgentEnvs

        return MultiAgentEnvs
    return NativeEnvs if is_vector(env) else LoopEnvs
