"""From a `dataset` config to a DataModule."""

import inspect
from collections.abc import Collection
from contextlib import suppress
from dataclasses import fields
from typing import Any, cast

from ...data.base import SegmentationData
from ...data.class_masks import ClassMasks
from ...data.instances import InstanceData
from ...data.options import LATER_KEYS, DataOptions
from ...data.splits import split_name
from ...errors import UserError, require_choice
from ...log import note, warn
from ..launch.job import Job
from .compose import Config, keys_in_dataset_file
from .instantiate import build, is_built_in, takes_argument, target_of
from .typed_arguments import as_number


def _separate_options(
    config: Config, key: str, refused: Collection[str], written: Collection[str]
) -> tuple[Config, Config]:
    """Divide a dataset's config into the constructor's arguments and the keys of `DataOptions`.

    A key that both have goes to the constructor only if it is required there, or its value is not a valid option.
    The `LATER_KEYS` do if they are changed or `written` out, but for those that it has `refused`.
    """
    target = target_of(config, key)
    parameters = inspect.signature(target).parameters
    options = {field.name: config[field.name] for field in fields(DataOptions) if field.name in config}
    arguments = {name: value for name, value in config.items() if name not in options}
    for name in LATER_KEYS:
        is_given = name in written or options.get(name) not in (None, getattr(DataOptions, name))
        if is_given and name not in refused and (parameter := _parameter_for(target, name)):
            value = options.pop(name)
            takes_numbers = isinstance(value, list) and "str" not in str(parameter.annotation)
            arguments[name] = list(map(as_number, value)) if takes_numbers and name == "exclude_from_mean" else value
    in_both = [name for name in options if name in parameters]
    for name in in_both:
        required = parameters[name].default is inspect.Parameter.empty
        if required or not _is_valid_option(name, options[name]):
            arguments[name] = options.pop(name)
        elif options[name] not in (None, getattr(DataOptions, name)) and name != "synthetic":
            warn(
                "no_effect",
                f"{key}.{name} is a setting of every dataset, which segharness applies itself. It does not reach the "
                f"argument `{name}` of {config['_target_']}: rename that argument to set it.",
            )
    if "split" in arguments and _is_valid_option("split", arguments["split"]):
        options["split"] = arguments["split"]
    return arguments, options


def _parameter_for(target: Any, name: str) -> inspect.Parameter | None:
    """The parameter that would get this argument, where a class hands its `**kwargs` on to its base class."""
    constructors = [target]
    if inspect.isclass(target) and issubclass(target, SegmentationData):
        below_base = target.__mro__[: target.__mro__.index(SegmentationData)]
        constructors = [vars(cls)["__init__"] for cls in below_base if "__init__" in vars(cls)]
    first_catch_all = None
    for constructor in constructors:
        parameters = inspect.signature(constructor).parameters
        catch_all = next((each for each in parameters.values() if each.kind is each.VAR_KEYWORD), None)
        if name in parameters or catch_all is None:
            return parameters.get(name, first_catch_all)
        first_catch_all = first_catch_all or catch_all
    return first_catch_all


def _is_valid_option(name: str, value: Any) -> bool:
    try:
        DataOptions(**{name: value})
        if name == "split" and value is not None:
            split_name(value)
    except UserError:
        return False
    return True


def _has_objects(config: Config, key: str) -> bool:
    """Whether the dataset is one of instances, and leaves the keys `task` and `overlap` to `ClassMasks`."""
    target = target_of(config, key)
    built = target if isinstance(target, type) else inspect.signature(target).return_annotation
    takes_keys = takes_argument(target, "task") or takes_argument(target, "overlap")
    return isinstance(built, type) and issubclass(built, InstanceData) and not takes_keys


def build_jobs_data(config: Config, job: Job) -> SegmentationData:
    """The job's dataset. A `bands: null` that the user wrote reaches their class, unlike the one of common.yaml."""
    if is_built_in(config):
        return build_data(config)
    written = [argument.lstrip("+").partition("=")[0].removeprefix("dataset.") for argument in job.arguments]
    if job.config_dirs and "dataset" in job.choices:
        # Alone, a file that overrides other groups does not compose.
        with suppress(UserError):
            written += keys_in_dataset_file(job.choices["dataset"], job.config_dirs)
    return build_data(config, written=[name for name in written if name in config])


def build_data(
    config: Config, key: str = "dataset", refused: Collection[str] = (), written: Collection[str] = ()
) -> SegmentationData:
    """`key` is what error messages call the config."""
    arguments, options = _separate_options(config, key, refused, written)
    task, overlap = None, None
    if _has_objects(config, key):
        task, overlap = arguments.pop("task", None), arguments.pop("overlap", None)
    handed_over = [name for name in LATER_KEYS if name in arguments and name not in options]
    try:
        data = build(arguments, key)
    except TypeError as error:
        # Only the call shows whether a constructor takes a key out of its `**kwargs`, or hands it on to its base class.
        if unexpected := [name for name in handed_over if f"unexpected keyword argument '{name}'" in str(error)]:
            return build_data(config, key, [*refused, *unexpected], written)
        raise
    for name in handed_over:
        if arguments[name] not in (None, getattr(DataOptions, name)):
            note(f"{key}.{name} goes to {config['_target_']}, which takes it. segharness does not apply it as well.")
    if not isinstance(data, SegmentationData):
        raise UserError(f"{key}._target_ must be a subclass of segharness.SegmentationData.")
    if task not in (None, data.task):
        require_choice(f"{key}.task", task, [data.task, ClassMasks.task])
        data = ClassMasks(cast(InstanceData, data), overlap or "last")
    elif overlap is not None:
        warn("no_effect", f"{key}.overlap has no effect without {key}.task={ClassMasks.task}: objects may overlap.")
    data.options = DataOptions(**options)
    return data
