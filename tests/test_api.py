import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import read_bigwig, write_bigwig

from tfscale import api
from tfscale.errors import InputError

IMPORTED_MODULES_SCRIPT = """
import sys
from tfscale import api

model = api.load_model("model")
project = api.Project()
model.predict(project, "chrC:1-700")
model.explain(project, "chrC:1-700", tf="TFA", cell="beta")
print(*sys.modules)
"""


def test_model_predict_matches_job_output(dataset_directory, trained_model):
    write_bigwig("partial.bw", {"chrA": read_bigwig("beta.bw")["chrA"]})
    tracks = {"z": "gamma.bw", "a": [dataset_directory / "alpha.bw"], "partial": "partial.bw"}
    cells = list(tracks)
    project = api.Project(genome="genome.fa", accessibility=tracks)
    model = api.load_model(trained_model.model_directory)

    torch.set_num_threads(2)
    prediction = model.predict(project, "chrC:1001-31000", cells=cells, exact=True)
    assert torch.get_num_threads() == 2
    assert prediction.values.shape == (3, 1, 30_000)
    assert prediction.cells == cells
    assert prediction.tfs == ["TFA"]
    assert np.isnan(prediction.values[2]).all()

    results = project.predict(
        trained_model.model_directory, regions="chrC", cells=cells[:2], exact=True, out="p"
    )
    for cell_index, cell in enumerate(cells[:2]):
        expected = read_bigwig(f"{results.folder}/TFA.{cell}.bw")["chrC"][1000:31000]
        np.testing.assert_allclose(prediction.values[cell_index, 0], expected, atol=1e-5)

    explanation = model.explain(project, "chrC:1001-3000", tf="TFA", cell="z")
    np.testing.assert_allclose(explanation["prediction"], prediction.values[0, 0, :2000], atol=1e-5)
    assert explanation["sequence_saliency"].shape == (2000,)

    # A changed input invalidates the cached model.
    shutil.copy("alpha.bw", "gamma.bw")
    new_prediction = model.predict(project, "chrC:1001-31000", cells=cells, exact=True)
    assert (new_prediction.values[0] == prediction.values[1]).all()

    with pytest.raises(InputError, match="no chromosome 'chrQ'"):
        model.predict(project, "chrQ")


def test_cached_model_recovers_from_deleted_prepared_inputs(golden_dataset_directory):
    model = api.load_model("model")
    expected = model.predict(api.Project("tfscale.yaml", workdir="other"), "chrC:1-900").values
    project = api.Project("tfscale.yaml")
    # This loads the model without reading any shard.
    project._model_cache.call_with_model(api._build_selection(model), lambda loaded_model: None)
    shutil.rmtree("tfscale-work/prepared")
    np.testing.assert_equal(model.predict(project, "chrC:1-900").values, expected)


def test_job_refuses_to_replace_existing_ray_session(dataset_directory, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.shutdown", lambda: pytest.fail("the user's Ray was stopped"))
    with pytest.raises(InputError, match="already has one"):
        api.Project("tfscale.yaml").train()


def test_distribution_shift_warns_at_call_site(golden_dataset_directory):
    (golden_dataset_directory / "sparse.bed").write_text("chrA\t5\t90\n")
    project = api.Project(genome="genome.fa.gz", accessibility={"sparse": "sparse.bed"})
    with pytest.warns(UserWarning, match="sparse is unlike the training tracks") as records:
        api.load_model("model").predict(project, "chrA:1-100")
    assert records[-1].filename == __file__


def test_settings_accept_regions_and_null(golden_dataset_directory):
    settings = {"split.test": ["chrC:1-20000"], "blacklist": None}
    project = api.Project("tfscale.yaml", settings=settings)
    _, evaluation = project.evaluate(api.load_model("model"), tfs="TFA")
    assert evaluation.pairs[0].scored <= 20_000


@pytest.mark.slow
def test_model_methods_do_not_import_ray(golden_dataset_directory):
    output = subprocess.check_output([sys.executable, "-c", IMPORTED_MODULES_SCRIPT], text=True)
    modules = output.split()
    assert "tfscale" in modules
    assert "ray" not in modules
