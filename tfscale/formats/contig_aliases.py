"""Reads a table of chromosome aliases, in either of the layouts that UCSC publishes."""

from tfscale.errors import InputError
from tfscale.formats.tables import open_table

ALIAS_TABLE_HINT = "Give a table with all the names of one chromosome in each row."
# The third column of the database table chromAlias names the alias's sources.
ALIAS_SOURCES = frozenset({"assembly", "ensembl", "genbank", "ncbi", "refseq", "ucsc", "custom"})


def read_contig_aliases(path: str) -> list[list[str]]:
    """Return the names in each row of the table at `path`, all of which denote one contig."""
    groups = []
    with open_table(path, "a table of chromosome aliases", ALIAS_TABLE_HINT) as table:
        for row in table.rows:
            names = [
                value
                for value in row.values
                if value and not ALIAS_SOURCES.issuperset(value.casefold().split(","))
            ]
            if len(names) > 1 and not row.is_comment:
                groups.append(names)
    if not groups:
        raise InputError(path, "no row has two names", ALIAS_TABLE_HINT)
    return groups
