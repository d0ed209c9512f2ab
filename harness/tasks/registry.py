"""The table of tasks."""

from ..errors import UserError, format_list
from .image_sets.view import ImageSetsView
from .instance.view import InstanceView
from .semantic.view import SemanticView
from .view import TaskView

TASKS: dict[str, TaskView] = {
    "semantic": SemanticView(),
    "instance": InstanceView(),
    "image_sets": ImageSetsView(),
}


def register_task(view: TaskView) -> None:
    """Add a task from outside. Call it where its dataset is defined, since every process imports that module."""
    # A module that is imported again, as in a notebook, replaces its own task.
    if view.name in TASKS and type(TASKS[view.name]).__qualname__ != type(view).__qualname__:
        raise UserError(f"The task name {view.name} is taken. Give {type(view).__name__} another `name`.")
    TASKS[view.name] = view


def view_of(task_name: str) -> TaskView:
    if task_name not in TASKS:
        raise UserError(
            f"There is no task {task_name}; the known ones are {format_list(TASKS)}. If it is your own, import the "
            "module that registers it, as in: segharness --import MODULE report RUN."
        )
    return TASKS[task_name]
