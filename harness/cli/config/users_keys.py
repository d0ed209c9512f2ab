"""Training keys that release 0.1 did not have, and that a user may have added for other keys to refer to."""

from ...log import warn
from ..launch.job import Job
from .changed_settings import flattened
from .compose import Config
from .parts import has_target


def without_users_keys(config: Config, job: Job) -> Config:
    """The config as training reads it. A key that another refers to is the user's, and acts through that alone."""
    for name, section in (config.get("callbacks") or {}).items():
        keys = [key for key, _ in flattened({name: section}, "callbacks.")]
        if section and not has_target(section) and not any(map(job.is_referred_to, keys)):
            warn("no_effect", f"callbacks.{name} makes no callback, as it has no _target_.")

    is_typed = any(argument.startswith("ema.decay=") for argument in job.arguments)
    if is_typed or job.config["ema"] == {"decay": None} or not job.is_referred_to("ema.decay"):
        return config
    warn(
        "no_effect",
        "ema.decay is treated as a custom key, because another key interpolates it. To have the weights averaged, "
        "give ema.decay=... on the command line.",
    )
    return {**config, "ema": None}
