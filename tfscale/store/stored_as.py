"""A pydantic annotation that stores an internal dataclass through an explicit schema."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema


class StoredAs:
    """Declare how a dataclass is stored: `Annotated[Calibration, StoredAs(CalibrationSchema)]`.

    The document's attribute is an instance of the annotated class, but the schema alone defines
    the JSON: keys, key order, types and defaults. If the two classes do not have corresponding
    fields, defining the document raises TypeError.

    Args:
        schema: A dataclass whose field names are the stored keys. It is validated with the
            configuration of the document that contains it.
        attribute_by_key: The attribute of the annotated class, for each key that is named
            differently from its attribute.
    """

    def __init__(self, schema: type, attribute_by_key: Mapping[str, str] | None = None) -> None:
        self.schema = schema
        self.attribute_by_key = {field.name: field.name for field in fields(schema)}
        self.attribute_by_key.update(attribute_by_key or {})

    def __get_pydantic_core_schema__(
        self, internal_class: type, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        self._require_matching_fields(internal_class)
        field_pairs = self.attribute_by_key.items()

        def load_value(value: Any, validate: core_schema.ValidatorFunctionWrapHandler) -> Any:
            if isinstance(value, internal_class):
                return value
            stored = validate(value)
            return internal_class(**{name: getattr(stored, key) for key, name in field_pairs})

        def dump_value(value: Any) -> Any:
            return self.schema(**{key: getattr(value, name) for key, name in field_pairs})

        stored_schema = handler.generate_schema(self.schema)
        serializer = core_schema.plain_serializer_function_ser_schema(
            dump_value, return_schema=stored_schema
        )
        return core_schema.no_info_wrap_validator_function(
            load_value, stored_schema, serialization=serializer
        )

    def _require_matching_fields(self, internal_class: type) -> None:
        attributes = {field.name for field in fields(internal_class)}
        stored_attributes = set(self.attribute_by_key.values())
        if attributes != stored_attributes:
            raise TypeError(
                f"{self.schema.__name__} does not match {internal_class.__name__}: "
                f"attributes with no stored key: {sorted(attributes - stored_attributes)}; "
                f"stored attributes that do not exist: {sorted(stored_attributes - attributes)}. "
                "Map a renamed attribute to its key with attribute_by_key. For a new attribute, "
                "add a schema field whose default is correct for existing files."
            )
