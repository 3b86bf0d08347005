import shutil
import zipfile
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT

from tfscale.errors import InputError
from tfscale.store import model_archive
from tfscale.store.model import StoredModel
from tfscale.store.workdir import Workdir

MODEL_DIRECTORY = REPOSITORY_ROOT / "tests/golden/v1/models/atlas"


def write_archive(path, prefixes, separator="/"):
    """Zip the model under each of `prefixes`, with the extra files that macOS adds."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for prefix in prefixes:
            archive.writestr(f"{prefix}.DS_Store", "metadata")
            archive.writestr(f"__MACOSX/{prefix}._card.json", "metadata")
            archive.writestr(f"{prefix}../../../escaped".replace("/", separator), "text")
            for source in MODEL_DIRECTORY.rglob("*"):
                name = f"{prefix}{source.relative_to(MODEL_DIRECTORY)}".replace("/", separator)
                if source.is_dir():
                    archive.writestr(name + separator, "")
                else:
                    archive.writestr(name, source.read_bytes())
    return path


def load_archive(path):
    assert model_archive.get_model_marker_path(str(path)) == str(path)
    return model_archive.load_stored_model(str(path), Workdir(str(path.parent / "workdir")))


@pytest.mark.parametrize(
    ("filename", "prefix", "separator"),
    [
        ("model.zip", "", "/"),
        ("model.zip", "my model/", "/"),
        ("model.zip", "../results/model/", "/"),
        ("MODEL.ZIP", "model/", "\\"),
    ],
)
def test_manually_zipped_model_loads(tmp_path, filename, prefix, separator):
    model = load_archive(write_archive(tmp_path / filename, [prefix], separator))
    model.verify_integrity()
    assert model.fingerprint == StoredModel.load(str(MODEL_DIRECTORY)).fingerprint
    names = {path.name for path in Path(model.root_directory).iterdir()}
    assert names == {"card.json", "weights", "reference", "average"}
    assert not list(tmp_path.rglob("*escaped"))


@pytest.mark.parametrize(
    ("prefixes", "message"),
    [(["a/", "b/"], "several models: a/, b/"), ([], "card.json is missing")],
)
def test_archive_without_exactly_one_model_is_rejected(tmp_path, prefixes, message):
    with pytest.raises(InputError, match=message):
        load_archive(write_archive(tmp_path / "model.zip", prefixes))


def test_entry_size_limit_applies_in_subdirectory(tmp_path, monkeypatch):
    monkeypatch.setattr(model_archive, "MAX_ARCHIVE_ENTRY_SIZE", 100)
    with pytest.raises(InputError, match="too large for a model"):
        load_archive(write_archive(tmp_path / "model.zip", ["model/"]))


@pytest.mark.parametrize(
    ("archive_format", "message"), [("gztar", r"such as a \.tar\.gz"), ("tar", "a tar archive")]
)
def test_tar_archive_is_rejected_with_its_format(tmp_path, archive_format, message):
    path = shutil.make_archive(str(tmp_path / "model"), archive_format, MODEL_DIRECTORY)
    with pytest.raises(InputError, match=f"{message}.*Extract the file"):
        load_archive(Path(path))
