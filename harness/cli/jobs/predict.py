"""A job of `segharness predict`."""

from dataclasses import fields

from ...data.inputs import InputData
from ...engine.plan import EvaluationOptions
from ...workflows.predict.classes import GivenClasses, follow_model
from ...workflows.predict.report import print_prediction
from ...workflows.predict.run import PredictOptions, predict
from ..config.bands import with_trained_bands
from ..config.compose import Config
from ..config.datasets import build_data
from ..config.defaults import with_default_inference, with_default_weights
from ..config.models import build_model
from ..config.scoring import build_inference, metric_options
from ..launch.job import Job
from .session import open_session

_CLASS_KEYS = [field.name for field in fields(GivenClasses)]


def run_prediction(job: Job) -> None:
    with open_session(job, job.config["trainer"]) as session:
        config, runtime = with_trained_bands(job.config), session.runtime
        options = PredictOptions(config["labels"], config["subset"], config["seed"], config["overlays"])
        data = _build_input(config)
        if config["inference"]["mode"] in ("auto", "tiled"):
            data.cut_large_scenes()
        # Before any weights are fetched.
        data.split()

        config = {**config, "model": with_default_weights(config["model"], job.model_name, data)}
        model = build_model(config["model"], job.model_name, data)
        tally = follow_model(data, model, GivenClasses(**{key: config["dataset"][key] for key in _CLASS_KEYS}))

        config["dataset"] = {**config["dataset"], "window": data.options.window}
        config["inference"] = with_default_inference(config["inference"], data, model)
        engine_options = EvaluationOptions(
            inference=build_inference(config["inference"]),
            metric_options=metric_options(config),
            batch_size=config["batch_size"],
            num_workers=config["num_workers"],
            examples=config["examples"],
            compile=config["compile"],
        )
        results = predict(data, model, tally, options, engine_options, job.folder, runtime, session.run_info(config))
        if results is not None:
            print_prediction(results, job.folder)


def _build_input(config: Config) -> InputData:
    keys = {key: value for key, value in config["dataset"].items() if key not in (*_CLASS_KEYS, "split")}
    apart = [config[key] for key in ("labels", "output_dir") if config[key] is not None]
    data = build_data({**keys, "path": config["input"], "every": config["every"], "apart": apart})
    assert isinstance(data, InputData)
    return data
