"""A model directory: a card, and content-addressed files of weights and normalization data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pydantic
import safetensors.numpy

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.genome.assembly import Assembly
from tfscale.store.model_card import CARD_FORMAT_VERSION, ModelCard, ModelMember
from tfscale.store.tracks import StoredTrack
from tfscale.store.transaction import recover_directory

CARD_FILE_NAME = "card.json"
# The number of leading characters of a digest that name its file.
DIGEST_PREFIX_LENGTH = 24
# Matches the relative path of each file that a model needs for prediction.
MODEL_FILE_NAME_PATTERN = (
    r"card\.json|(weights|reference|average)(/[0-9a-f]{24})(\.safetensors|\.arrow|/\w+\.arrow)"
)
RESTORE_MODEL_HINT = "Copy the complete model directory again, or retrain the model."


def is_model_directory(directory: str) -> bool:
    """Return whether `directory` contains a model."""
    has_card = filesystem.path_exists(filesystem.join_path(directory, CARD_FILE_NAME))
    # The card is not sufficient, because other programs also write files named card.json.
    return has_card and filesystem.is_directory(filesystem.join_path(directory, "weights"))


@dataclass(frozen=True)
class StoredModel:
    """A model on disk or S3. Only its card is held in memory.

    Attributes:
        path: The model's directory or archive.
        card: The model's metadata.
        unpacked_directory: The directory of the extracted files, if `path` is an archive.
    """

    path: str
    card: ModelCard
    unpacked_directory: str | None = None

    @property
    def root_directory(self) -> str:
        """The directory that contains the model's files."""
        return self.unpacked_directory or self.path

    @staticmethod
    def has_card(directory: str) -> bool:
        """Return whether `directory` has a card, after recovering any interrupted commit."""
        recover_directory(directory)
        return filesystem.path_exists(filesystem.join_path(directory, CARD_FILE_NAME))

    @classmethod
    def load(cls, directory: str) -> StoredModel:
        """Load the model in `directory`.

        Raises:
            InputError: The card is missing, invalid, or in a newer format.
        """
        if not cls.has_card(directory):
            reason = f"not a model directory ({CARD_FILE_NAME} is missing)"
            hint = "Name a directory written by `tfscale submit train` or `tfscale import`."
            raise InputError(directory, reason, hint)
        return cls(directory, _read_card(filesystem.join_path(directory, CARD_FILE_NAME)))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the card, which includes the digests of all other files."""
        return filesystem.compute_cache_key(self.card.model_dump())

    @cached_property
    def assembly(self) -> Assembly | None:
        """The assembly that the model was built on, if the card records one."""
        return Assembly(self.card.genome) if self.card.genome else None

    @property
    def reference_path(self) -> str | None:
        """The path of the reference distribution, if the model has one."""
        digest = self.card.normalisation.reference
        return _get_reference_path(self.root_directory, digest) if digest else None

    @property
    def average_track(self) -> StoredTrack | None:
        """The average accessibility track, if the model has one."""
        digest = self.card.normalisation.average
        if not digest or not self.assembly:
            return None
        return _get_average_track(self.root_directory, digest, self.assembly.length)

    def load_weights(self, member: ModelMember) -> dict[str, np.ndarray]:
        """Read the weights of `member` by parameter name, and verify their digest."""
        path = _get_weights_path(self.root_directory, member.weights)
        return safetensors.numpy.load(_read_verified_bytes(path, member.weights))

    def verify_integrity(self) -> None:
        """Check the digests of the weights and reference, and that the average's files exist."""
        for member in self.card.members:
            self.load_weights(member)
        if self.reference_path:
            _read_verified_bytes(self.reference_path, self.card.normalisation.reference)
        if self.average_track:
            missing_shards, is_summary_missing = self.average_track.find_missing_files()
            if missing_shards or is_summary_missing:
                reason = "files of the average accessibility track are missing"
                raise InputError(self.average_track.directory, reason, RESTORE_MODEL_HINT)


def _read_card(path: str) -> ModelCard:
    try:
        document = json.loads(filesystem.read_bytes(path))
        version = document["format_version"]
        if version > CARD_FORMAT_VERSION:
            reason = (
                f"format_version is {version}, but this tfscale reads model cards up to version "
                f"{CARD_FORMAT_VERSION}"
            )
            raise InputError(path, reason, "Upgrade tfscale.")
        return ModelCard.model_validate(document)
    except pydantic.ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"]))
        raise InputError(path, f"{key}: {details['msg']}", RESTORE_MODEL_HINT) from None
    except ValueError, LookupError, TypeError:
        reason = "the file is truncated, or is not a model card"
        raise InputError(path, reason, RESTORE_MODEL_HINT) from None


def _read_verified_bytes(path: str, expected_digest: str | None) -> bytes:
    data = filesystem.read_bytes(path) if filesystem.path_exists(path) else b""
    if filesystem.compute_sha256(data) != expected_digest:
        reason = f"the file is missing, or does not match the SHA-256 digest in {CARD_FILE_NAME}"
        raise InputError(path, reason, RESTORE_MODEL_HINT)
    return data


def _get_weights_path(model_directory: str, digest: str) -> str:
    name = f"{digest[:DIGEST_PREFIX_LENGTH]}.safetensors"
    return filesystem.join_path(model_directory, "weights", name)


def _get_reference_path(model_directory: str, digest: str) -> str:
    name = f"{digest[:DIGEST_PREFIX_LENGTH]}.arrow"
    return filesystem.join_path(model_directory, "reference", name)


def _get_average_track(model_directory: str, digest: str, length: int) -> StoredTrack:
    directory = filesystem.join_path(model_directory, "average", digest[:DIGEST_PREFIX_LENGTH])
    return StoredTrack(directory, length)


@dataclass(frozen=True)
class ModelWriter:
    """A writer of a model's files. Each `add_*` method returns the digest to put in the card."""

    directory: str

    def add_weights(self, weights: Mapping[str, np.ndarray]) -> str:
        """Write the weights of one network, keyed by parameter name."""
        contiguous_weights = {name: np.array(array, order="C") for name, array in weights.items()}
        data = safetensors.numpy.save(contiguous_weights)
        digest = filesystem.compute_sha256(data)
        filesystem.write_bytes(_get_weights_path(self.directory, digest), data)
        return digest

    def add_reference(self, path: str) -> str:
        """Copy the reference distribution at `path` into the model."""
        data = filesystem.read_bytes(path)
        digest = filesystem.compute_sha256(data)
        filesystem.write_bytes(_get_reference_path(self.directory, digest), data)
        return digest

    def add_average(self, track: StoredTrack) -> str:
        """Add the average accessibility `track` to the model.

        Its files are hard-linked where possible, so that models share disk space but remain
        self-contained.
        """
        digest = track.read_summary()["digest"].tobytes().hex()
        track.verify_integrity()
        destination = _get_average_track(self.directory, digest, track.length)

        def link_shard(shard_index: int) -> None:
            source_path = track.get_shard_path(shard_index)
            filesystem.link_or_copy(source_path, destination.get_shard_path(shard_index))

        list(filesystem.map_requests(link_shard, track.shard_indices, self.directory))
        filesystem.link_or_copy(track.summary_path, destination.summary_path)
        return digest

    def write_card(self, card: ModelCard) -> None:
        """Write `card` as the model's card.json."""
        card_path = filesystem.join_path(self.directory, CARD_FILE_NAME)
        filesystem.write_json(card_path, card.model_dump())
