"""Encode a session file that opens the tracks of an output directory in IGV."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tfscale.store.result_schemas import TrackEntry

IGV_SESSION_FILENAME = "igv_session.xml"


def encode_igv_session(genome: str, locus: str | None, tracks: Sequence[TrackEntry]) -> bytes:
    """Encode an IGV session as XML.

    Args:
        genome: An IGV genome ID, or the path of a FASTA file.
        locus: The region that IGV opens at, or None for the entire genome.
        tracks: The tracks to load. Their paths are relative to the session file.
    """
    session = Element(
        "Session", genome=genome, locus=locus or "All", relativePath="true", version="8"
    )
    resources = SubElement(session, "Resources")
    for track in tracks:
        track_name = f"{track.tf} in {track.cell}"
        if track.file:
            SubElement(resources, "Resource", path=track.file, name=track_name)
        if track.sites_file:
            SubElement(resources, "Resource", path=track.sites_file, name=f"{track_name}, sites")
    indent(session)
    return tostring(session, "utf-8", xml_declaration=True) + b"\n"
