"""Using a trained policy: loading, evaluating, recording videos and exporting. Nothing here imports Ray."""
