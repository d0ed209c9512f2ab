"""The tables of the reference pages agree with conf/ and the source, in both directions."""

import inspect
import re
from fnmatch import filter as matching

import pytest
import yaml

import segharness
from segharness import limits
from segharness.cli.config.recipes import _SECTIONS as TRAINING_SECTIONS
from segharness.transforms.corruption import DEFAULT_SEVERITY
from tests.helpers import CHECKOUT

CONF = CHECKOUT / "conf"
# Their files declare keys. Those of the other groups only give values to keys that are declared elsewhere.
DECLARING_GROUPS = ("dataset", "model", "metrics", "logger")
# The config that a key table is about if it has no column "For". The default is `common`.
CONFIG_OF_SECTION = {"Training": "train", "Predict": "predict"}


def page_text(name):
    return (CHECKOUT / "docs" / name).read_text(encoding="utf-8")


def rows(name, first_column):
    """The section and the cells, by column, of each row of the page's tables that begin with this column."""
    for section in page_text(name).split("\n## "):
        for table in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
            header, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
            if header[0] == first_column:
                yield from ((section.partition("\n")[0], dict(zip(header, cells, strict=True))) for cells in body)


def code_spans(text):
    return re.findall(r"`([^`\n]+)`", text)


def leaves(config, prefix=""):
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def keys_of(file):
    """The dotted keys of a config file, as a command line names them, with their values."""
    text = file.read_text(encoding="utf-8")
    config = {key: value for key, value in yaml.safe_load(text).items() if key not in ("defaults", "hydra")}
    is_global = file.parent == CONF or file.parent.name == "recipe" or text.startswith("# @package _global_")
    keys = leaves(config, "" if is_global else f"{file.parent.name}.")
    return {key: value for key, value in keys if not key.endswith("_target_")}


def declared_defaults():
    """The default of each (config, key). A config that repeats a common key counts only if it changes the default."""
    common = keys_of(CONF / "common.yaml") | keys_of(CONF / "synthetic.yaml")
    defaults = {("common", key): value for key, value in common.items()}
    for file in [*CONF.glob("*.yaml"), *(file for group in DECLARING_GROUPS for file in CONF.glob(f"{group}/*.yaml"))]:
        for key, value in keys_of(file).items():
            if key not in common or (value != common[key] and key != "model.family"):
                defaults[file.stem, key] = value
    study = keys_of(CONF / "experiment/loveda_synthetic.yaml")
    defaults |= {("loveda_synthetic", key): value for key, value in study.items() if key.startswith("study.")}

    # Where conf/ has a null for a default that the code fills in, the page gives the code's.
    in_code = {("common", f"limits.{name}"): value for name, value in limits.DEFAULTS.items()}
    for section, settings in TRAINING_SECTIONS.items():
        in_code |= {("train", f"{section}.{name}"): value for name, value in vars(settings()).items()}
    defaults = {entry: in_code.get(entry) if value is None else value for entry, value in defaults.items()}
    return defaults | {("evaluate", "corruption.severity"): DEFAULT_SEVERITY}


def configs_named(cell, known):
    names = [name for pattern in code_spans(cell) for name in matching(known, pattern) or [pattern]]
    if "smp models" in cell:
        names += code_spans(re.search(r"The smp models are .*", page_text("configuration.md"))[0])
    return names


def keys_named(cell):
    for key in code_spans(cell):
        before, splits, after = key.partition("{train,val,test}")
        yield from (before + split + after for split in (["train", "val", "test"] if splits else [""]))


def test_each_config_key_has_one_row_with_its_default():
    declared = declared_defaults()
    documented = {}
    for section, row in rows("configuration.md", "Key"):
        assert row["Meaning"]
        configs = [CONFIG_OF_SECTION.get(section, "common")]
        if "For" in row:
            configs = configs_named(row["For"], {config for config, _ in declared})
        for config in configs:
            default = config if row["Default"] == "its name" else yaml.safe_load(code_spans(row["Default"])[0])
            for key in keys_named(row["Key"]):
                assert (config, key) not in documented
                documented[config, key] = default
    assert documented == declared


@pytest.mark.parametrize("group", ["inference", "trainer", "recipe"])
def test_presets_set_only_keys_that_have_a_row(group):
    preset_keys = {key for file in CONF.glob(f"{group}/*.yaml") for key in keys_of(file)}
    assert preset_keys - {key for _, key in declared_defaults()} <= {"name"}


def test_the_table_of_groups_has_every_option():
    groups = {code_spans(row["Group"])[0]: row for _, row in rows("configuration.md", "Group")}
    # The files of class_map/ are values of dataset.class_map, and no Hydra group.
    assert set(groups) == {file.parent.name for file in CONF.glob("*/*.yaml")} - {"class_map"}
    defaults = yaml.safe_load((CONF / "train.yaml").read_text(encoding="utf-8"))["defaults"]
    for group, row in groups.items():
        options = {file.stem for file in CONF.glob(f"{group}/*.yaml")}
        assert set(configs_named(row["Options"], options)) == options
        chosen = [entry[group] for entry in defaults if isinstance(entry, dict) and entry.get(group)]
        assert code_spans(row["Default"]) == chosen


@pytest.mark.parametrize("recipe", ["semantic", "instance", "loveda"])
def test_the_table_of_recipes_has_their_values(recipe):
    cells = {row["Recipe's key"]: row[f"`{recipe}`"] for _, row in rows("configuration.md", "Recipe's key")}
    documented = {key.strip("`"): yaml.safe_load(cell.strip("`")) for key, cell in cells.items() if cell}
    assert documented | {"name": recipe} == keys_of(CONF / f"recipe/{recipe}.yaml")


def test_the_python_page_lists_the_public_api():
    cells = [row[column] for column in ("Name", "Class") for _, row in rows("python.md", column)]
    names = [name.partition("(")[0] for cell in cells for name in code_spans(cell)]
    assert sorted(names) == sorted(segharness.__all__)


@pytest.mark.parametrize("function", ["score", "evaluate", "export"])
def test_the_python_page_names_every_option(function):
    parameters = inspect.signature(getattr(segharness, function)).parameters.values()
    options = {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}
    assert options <= set(code_spans(page_text("python.md")))


# Each module that defines the version of a stored format, with that format's name in docs/formats.md.
FORMAT_OF_MODULE = {
    "results/folder.py": "Run folder, with its records and examples",
    "training/checkpoint.py": "Checkpoint",
    "workflows/predict/schema.py": "Prediction run",
    "results/robustness_file.py": "Robustness run",
    "analysis/comparison.py": "Comparison",
    "analysis/robustness/comparison.py": "Robustness comparison",
    "results/sweep_jobs.py": "Sweep",
    "workflows/synthetic/study_schema.py": "Study",
    "results/distribution_file.py": "Distribution check",
    "workflows/audit/report.py": "Audit",
    "inference/features.py": "Feature cache",
}


def test_every_stored_format_is_listed_with_its_version():
    versions = {}
    for file in (CHECKOUT / "harness").rglob("*.py"):
        definition = re.search(r"^[A-Z_, ]*_VERSION = .*?(\d+)$", file.read_text(encoding="utf-8"), re.MULTILINE)
        if definition:
            module = file.relative_to(CHECKOUT / "harness").as_posix()
            versions[FORMAT_OF_MODULE.get(module, module)] = definition[1]
    assert {row["Format"]: row["Version"] for _, row in rows("formats.md", "Format")} == versions
