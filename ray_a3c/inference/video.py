"""Recording an episode as a video, on a host with no screen."""

import os
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ray_a3c.errors import ConfigError, import_extra


def prepare_to_record(folder: Path) -> None:
    import_extra("imageio_ffmpeg", "video")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("MUJOCO_GL", "egl")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot write to {folder}: {error.strerror}.") from None


class VideoWriter:
    """Streams frames to an MP4 file, so that a long episode needs no more memory. Without a path, it is a no-op."""

    def __init__(self, env: gym.Env, path: Path | None) -> None:
        self._env, self._path = env, path
        self._writer: Any = None

    def add_frame(self) -> None:
        if self._path is None:
            return
        try:
            frame = np.asarray(self._env.render())
        except (NotImplementedError, gym.error.DependencyNotInstalled) as error:
            raise ConfigError(f"the env cannot render a video. {error}") from None
        if frame.ndim != 3 or frame.shape[2] not in (3, 4):
            raise ConfigError("the env cannot render a video: with render_mode='rgb_array' it gave no colour image.")
        height, width, _ = frame.shape
        frame = np.pad(frame[..., :3], [(0, height % 2), (0, width % 2), (0, 0)], "edge")  # H.264 needs even sides
        if self._writer is None:
            self._writer = import_extra("imageio_ffmpeg", "video").write_frames(
                str(self._path), frame.shape[1::-1], fps=self._env.metadata.get("render_fps") or 30, macro_block_size=2
            )
            next(self._writer)
        self._writer.send(np.ascontiguousarray(frame, np.uint8))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
