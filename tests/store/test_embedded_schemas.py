import json

import pytest
from helpers import GOLDEN_DIRECTORY

from tfscale.models.calibration import Calibration
from tfscale.models.registry import NetworkSpec
from tfscale.store import analysis_schemas, result_schemas
from tfscale.store.checkpoints import METADATA_ADAPTER
from tfscale.store.model_card import ModelCard, ModelMember
from tfscale.store.transaction import Journal, OutputManifest

GOLDEN_DOCUMENTS = {
    "models/*/card.json": ModelCard,
    "*/*/run.json": result_schemas.RunMetadata,
    "results/tracks/metrics.json": result_schemas.PredictionMetrics,
    "results/evaluation/metrics.json": analysis_schemas.BindingEvaluation,
    "results/signal_evaluation/metrics.json": analysis_schemas.SignalEvaluation,
    "results/stability/stability.json": analysis_schemas.StabilitySummary,
    "results/motifs/motifs.json": analysis_schemas.MotifSummary,
    "results/variants/variants.json": analysis_schemas.VariantSummary,
    "results/differential/differential.json": analysis_schemas.DifferentialSummary,
    "*/*/.tfscale.json": OutputManifest,
}


def iter_subclasses(base_class):
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


def iter_embedded_classes(node):
    """Yield each class whose fields define keys somewhere in a pydantic core schema."""
    if isinstance(node, dict):
        if isinstance(node.get("cls"), type):
            yield node["cls"]
        yield from iter_embedded_classes(list(node.values()))
    elif isinstance(node, list):
        for child in node:
            yield from iter_embedded_classes(child)


def remove_added_keys(actual, expected):
    """Return `actual` without the keys that were added after `expected` was written."""
    if isinstance(expected, dict):
        shared_keys = [key for key in actual if key in expected]
        return {key: remove_added_keys(actual[key], expected[key]) for key in shared_keys}
    if isinstance(expected, list):
        return list(map(remove_added_keys, actual, expected, strict=True))
    return actual


def test_documents_embed_no_internal_class_directly():
    documents = [ModelCard, Journal, *iter_subclasses(result_schemas.ResultDocument)]
    core_schemas = [document.__pydantic_core_schema__ for document in documents]
    core_schemas.append(METADATA_ADAPTER.core_schema)
    embedded_classes = set(iter_embedded_classes(core_schemas))
    assert "ConfusionCountsSchema" in {cls.__name__ for cls in embedded_classes}
    # The sections of the job file are schemas too: their keys are documented.
    schema_modules = ("tfscale.store.", "tfscale.config.job_config")
    assert not [cls for cls in embedded_classes if not cls.__module__.startswith(schema_modules)]


@pytest.mark.parametrize("pattern", GOLDEN_DOCUMENTS)
def test_released_document_is_rewritten_with_same_keys_order_and_values(pattern):
    paths = list(GOLDEN_DIRECTORY.glob(pattern))
    assert paths
    for path in paths:
        expected = json.loads(path.read_bytes())
        document = GOLDEN_DOCUMENTS[pattern].model_validate_json(path.read_bytes())
        actual = remove_added_keys(document.model_dump(), expected)
        assert json.dumps(actual) == json.dumps(expected), path


def test_member_without_optional_keys_loads_internal_classes():
    stored = {"tfs": ["A"], "network": {}, "weights": "0" * 64, "calibrations": {"A": {}}}
    member = ModelMember.model_validate(stored)
    assert isinstance(member.network, NetworkSpec)
    assert member.network.architecture == "leopard"
    assert member.calibrations == {"A": Calibration(slope=1.0, intercept=0.0)}
