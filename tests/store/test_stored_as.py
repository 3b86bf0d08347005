from dataclasses import dataclass, make_dataclass
from typing import Annotated

import pydantic
import pytest

from tfscale.config.job_config import StrictModel
from tfscale.store.stored_as import StoredAs


@dataclass(frozen=True)
class Window:
    length: int
    center: float = 0.5

    def __post_init__(self):
        if self.length < 1:
            raise ValueError("length must be positive")


@dataclass
class WindowSchema:
    centre: float = 0.0
    length: int = 100


class WindowDocument(StrictModel):
    windows: list[Annotated[Window, StoredAs(WindowSchema, {"centre": "center"})]]


def test_document_holds_internal_class_and_dumps_schema_keys_in_schema_order():
    document = WindowDocument(windows=[Window(length=3, center=1.5)])
    text = document.model_dump_json()
    assert text == '{"windows":[{"centre":1.5,"length":3}]}'
    assert WindowDocument.model_validate_json(text).windows == [Window(length=3, center=1.5)]


def test_missing_key_takes_schema_default():
    document = WindowDocument.model_validate({"windows": [{}]})
    assert document.windows == [Window(length=100, center=0.0)]


@pytest.mark.parametrize(
    ("stored", "expected_location"),
    [
        ({"length": "long"}, ("windows", 0, "length")),
        ({"center": 1.0}, ("windows", 0, "center")),
        ({"centre": float("nan")}, ("windows", 0, "centre")),
        ({"length": 0}, ("windows", 0)),
    ],
)
def test_invalid_value_is_rejected_with_location(stored, expected_location):
    with pytest.raises(pydantic.ValidationError) as error:
        WindowDocument.model_validate({"windows": [stored]})
    assert error.value.errors()[0]["loc"] == expected_location


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (["center", "length"], r"no stored key: \['center'\].*do not exist: \['centre'\]"),
        (["centre", "length", "strand"], r"no stored key: \['strand'\]"),
        (["centre"], r"do not exist: \['length'\]"),
    ],
    ids=["renamed", "added", "removed"],
)
def test_changed_internal_field_fails_when_document_is_defined(attributes, message):
    internal_class = make_dataclass("ChangedWindow", attributes)
    with pytest.raises(TypeError, match=message):
        pydantic.create_model("Document", window=Annotated[internal_class, StoredAs(WindowSchema)])
