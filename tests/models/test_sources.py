import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest

from segharness.models.segformer import load_segformer
from segharness.models.smp import load_smp
from segharness.models.sources import locate

from .tiny import save_segformer

COMMIT = "a" * 40


@pytest.fixture
def no_connection(monkeypatch, tmp_path):
    """An empty cache, and a Hub that cannot be reached. Gives the list of requests."""
    requests = []

    def fail(repo, *args, **kwargs):
        requests.append(repo)
        raise ConnectionError("Name or service not known")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "model_info", fail)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    return requests


def cache(tmp_path, repo, **options):
    root = tmp_path / "cache" / f"models--{repo.replace('/', '--')}"
    (root / "refs").mkdir(parents=True)
    (root / "refs" / "main").write_text(COMMIT)
    return save_segformer(root / "snapshots" / COMMIT, ["cat", "dog", "eel"], **options)


@pytest.mark.parametrize("name", ["runs/best.ckpt", "./typo", "/no/such", "~/typo", "a/b/c", "typo", "here/typo", ""])
def test_a_mistyped_path_is_not_sent_to_the_hub(name, no_connection, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    with pytest.raises(FileNotFoundError, match="do not exist"):
        locate(name)
    assert no_connection == []


def test_no_connection_is_reported_after_one_request(no_connection):
    with pytest.raises(OSError, match=r"Could not fetch owner/model .* not known.*model.weights=FOLDER"):
        locate("owner/model")
    assert no_connection == ["owner/model"]


def test_an_encoder_that_cannot_be_fetched_offers_random_weights(no_connection):
    with pytest.raises(OSError, match=r"timm/resnet18.a1_in1k.*model.pretrained=false"):
        load_smp("unet", "tu-resnet18")


@pytest.mark.parametrize(("repo", "history"), [("nvidia/mit-b0", "generic"), ("someone/mit-b0", "unknown")])
def test_a_cached_backbone_works_offline_and_is_generic_only_if_listed(repo, history, no_connection, tmp_path):
    cache(tmp_path, repo, head=False)
    model = load_segformer(repo)
    assert (model.history, model.revision, model.untrained) == (history, COMMIT, True)
    assert set(model.classes) == {None}


def test_a_pinned_revision_fetches_one_copy_of_the_weights(tmp_path, monkeypatch):
    folder, fetched = cache(tmp_path, "owner/model"), []
    names = ["README.md", "config.json", "pytorch_model.bin", "model.safetensors", "training_args.bin"]
    info = SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in names])

    def download(repo, name, revision):
        fetched.append((name, revision))
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "model_info", lambda *args, **kwargs: info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert load_segformer("owner/model", revision="v1").revision == COMMIT
    assert fetched == [("config.json", "v1"), ("model.safetensors", "v1")]


def test_a_run_folder_is_answered_with_its_checkpoint(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/best.ckpt").touch()
    with pytest.raises(ValueError, match=r"model.weights=.*checkpoints.best\.ckpt"):
        locate(tmp_path).weights_file()


def test_a_folder_must_hold_exactly_one_choice(tmp_path):
    with pytest.raises(ValueError, match="no weights file"):
        locate(tmp_path).weights_file()
    (tmp_path / "best.ckpt").touch()
    shutil.copy(tmp_path / "best.ckpt", tmp_path / "last.ckpt")
    with pytest.raises(ValueError, match=r"several weights files \(best.ckpt, last.ckpt\)"):
        locate(tmp_path).weights_file()


def test_a_repository_with_several_weights_files_says_which_it_took(tmp_path, monkeypatch, caplog):
    info = SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in ("last.pth", "best.pth")])
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *args, **kwargs: info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, name, revision: str(tmp_path / name))
    locate("owner/model")
    assert "(best.pth, last.pth), and best.pth was taken" in caplog.text
