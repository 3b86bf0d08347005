"""Matching the names of TFs with those of motifs."""

import numpy as np
import pytest
from helpers import SHARED_DATA_DIRECTORY, requires_real_data

from tfscale.errors import InputError
from tfscale.formats.motifs import read_motifs
from tfscale.genome.motif import Motif
from tfscale.genome.motif_names import (
    MotifMatchType,
    describe_matches,
    find_motif,
    find_motifs_by_name,
    get_gene_symbols,
    match_motif_name,
)
from tfscale.genome.tf_aliases import SYNONYMS_BY_SYMBOL


def build_motifs(*names, width=4):
    return [Motif(name, np.full((width, 4), 0.25)) for name in names]


@pytest.mark.parametrize(
    ("motif_name", "expected_symbols"),
    [
        ("TYY1_HUMAN.H11MO.0.A", "YY1"),
        ("ZN143_MOUSE.H11MO.0.A", "ZNF143"),
        ("BHE40.H12CORE.0.PSM.A", "BHLHE40"),
        ("TF65.H13CORE.0.P.B", "RELA"),
        ("ANDR_HUMAN.H11MO.0.A", "AR"),
        ("COE1_HUMAN.H11MO.0.A", "EBF1"),
        ("Z324A_HUMAN.H11MO.0.C", "ZNF324"),
        ("Z354A_HUMAN.H11MO.0.C", "ZNF354A"),
        ("NKX25_HUMAN.H11MO.0.B", "NKX2-5"),
        ("M10058 BCL6.H12CORE.0.PSM.A BCL6_HUMAN", "BCL6"),
        ("CTCF(Zf)/CD4+-CTCF-ChIP-Seq(Barski_et_al.)/Homer", "CTCF"),
        ("PU.1:IRF8(ETS:IRF)/pDC-Irf8-ChIP-Seq(GSE66899)/Homer", "SPI1 IRF8"),
        ("REST-NRSF(Zf)/Jurkat-NRSF-ChIP-Seq/Homer", "REST"),
        ("GRE(NR),IR3/A549-GR-ChIP-Seq(GSE32465)/Homer", "NR3C1"),
        ("1-ACGT,BestGuess:Sp1(Zf)/Promoter/Homer", ""),
        ("1-ACGT,BestGuess:Sp1(Zf)/Promoter/Homer(0.9)", ""),
        ("1-ACGT,BestGuess:FOS::JUN/MA0099.3/Jaspar(0.9)", ""),
        ("M1_2.00 (CTCF)_(Mus_musculus)_(DBD_1.00)", "CTCF"),
        ("MA1126.1 FOS::JUN(var.2)", "FOS JUN"),
        ("MA0004.1_Arnt", "Arnt"),
        ("Reb1 MA0363.3", "Reb1"),
        ("M00001 V$MYOD_01 MyoD", "MYOD1"),
        ("MA0139.1", ""),
        ("1-ACGT STREME-1", ""),
    ],
)
def test_get_gene_symbols(motif_name, expected_symbols):
    assert get_gene_symbols(motif_name) == tuple(expected_symbols.split())


@pytest.mark.parametrize(
    ("tf", "motif_name", "expected_type"),
    [
        ("ABF1", "MA1.1 Abf1", "NAME"),
        ("MA1.1", "MA1.1 Abf1", "NAME"),
        ("COE1", "COE1_HUMAN.H11MO.0.A", "NAME"),
        ("Ebf1", "COE1_MOUSE.H11MO.0.A", "GENE_SYMBOL"),
        ("eGFP-ZNF143", "ZN143_HUMAN.H11MO.0.A", "GENE_SYMBOL"),
        ("3xFLAG-MYC-human", "MA0147.4 MYC", "GENE_SYMBOL"),
        ("Reb1-13xMyc", "MA0363.3 REB1", "GENE_SYMBOL"),
        ("CTCF ENCSR000AKB", "MA0139.2 CTCF", "GENE_SYMBOL"),
        ("C/EBP\u03b2", "MA0466.4 CEBPB", "GENE_SYMBOL"),
        ("NKX2-5", "Nkx2.5(Homeobox)/HL1/Homer", "GENE_SYMBOL"),
        ("JUN::FOS", "MA0099.4 FOS::JUN", "GENE_SYMBOL"),
        ("NRSF", "MA0138.3 REST", "SYNONYM"),
        ("PU.1", "SPI1_HUMAN.H11MO.0.A", "SYNONYM"),
        ("c-Myc", "MA0147.4 MYC", "SYNONYM"),
        ("p65", "TF65_HUMAN.H11MO.0.A", "SYNONYM"),
        ("p53", "MA0106.3 TP53", "SYNONYM"),
        ("OCT4", "PO5F1_HUMAN.H11MO.0.A", "SYNONYM"),
        ("ERalpha", "MA0112.4 ESR1", "SYNONYM"),
        ("GR", "GCR_HUMAN.H11MO.0.A", "SYNONYM"),
        ("POU5F1", "Oct4(POU,Homeobox)/mES/Homer", "SYNONYM"),
        ("NFE2L2", "Nrf2(bZIP)/Lymphoblast/Homer", "GENE_SYMBOL"),
        ("CHOP", "MA0019.2 Ddit3::Cebpa", "DIMER"),
    ],
)
def test_match_motif_name(tf, motif_name, expected_type):
    assert match_motif_name(motif_name, tf) == MotifMatchType[expected_type]


@pytest.mark.parametrize(
    ("tf", "motif_name"),
    [
        ("Abf", "MA1.1 Abf1"),
        ("CTCF", "CTCFL_HUMAN.H11MO.0.A"),
        ("GCR1", "GCR_HUMAN.H11MO.0.A"),
        ("NR5A1", "MA9999.1 STF1"),
        ("NR2F1", "MA9999.1 COT1"),
        ("POU3F2", "MA1846.1 BRN2"),
        ("NFE2L2", "M00108 V$NRF2_01 NRF-2"),
        ("NRF1", "NF2L1_HUMAN.H11MO.0.C"),
        ("TCF4", "TF7L2_HUMAN.H11MO.0.A"),
        ("SF1", "STF1_HUMAN.H11MO.0.A"),
        ("ZNF28", "ZFP28_HUMAN.H11MO.0.C"),
        ("FLI1", "MA0149.1 EWSR1-FLI1"),
        ("PU.1", "AP-1(bZIP)/ThioMac-PU.1-ChIP-Seq(GSE21512)/Homer"),
        ("CTCF", "CTCF-SatelliteElement(Zf?)/CD4+-CTCF-ChIP-Seq/Homer"),
        ("N-Myc", "MA0147.4 MYC"),
        ("-", "MA0139.1"),
    ],
)
def test_tf_does_not_match_motif_of_another_gene(tf, motif_name):
    assert match_motif_name(motif_name, tf) is None


def test_matches_are_sorted_by_precedence():
    expected_names = [
        "MA0488.1 JUN",
        "JUN_HUMAN.H11MO.0.A",
        "Jun(bZIP)/K562/Homer",
        "MA0489.1 JUN(var.2)",
        "M1 c-Jun",
        "MA0099.3 FOS::JUN",
    ]
    motifs = build_motifs("JUNB", *expected_names[:1:-1], *expected_names[:2])
    assert [match.motif.name for match in find_motifs_by_name(motifs, "JUN")] == expected_names
    assert find_motif(motifs, "JUN", source="").name == expected_names[0]


@pytest.mark.parametrize(
    ("tf", "expected_description"),
    [
        ("FOS::JUN", "M1 FOS::JUN"),
        ("JUN", "M2 JUN is used; motifs.names can select another match: M1 FOS::JUN"),
        ("FOS", "M1 FOS::JUN (matched as a subunit of FOS::JUN)"),
        ("GR", "GCR_HUMAN (matched by a synonym of NR3C1)"),
        ("GCR", "GCR_HUMAN (the gene NR3C1)"),
    ],
)
def test_describe_matches(tf, expected_description):
    motifs = build_motifs("M1 FOS::JUN", "M2 JUN", "GCR_HUMAN")
    assert describe_matches(find_motifs_by_name(motifs, tf)) == expected_description


def test_motif_over_width_limit_is_rejected():
    with pytest.raises(InputError, match="65 positions, and the limit is 64"):
        find_motif(build_motifs("CTCF", width=65), "CTCF", source="")


def test_each_synonym_has_one_symbol():
    synonyms = [synonym for names in SYNONYMS_BY_SYMBOL.values() for synonym in names]
    assert len(set(synonyms) - set(SYNONYMS_BY_SYMBOL)) == len(synonyms)


@requires_real_data
def test_each_hocomoco_motif_is_found_by_its_gene_symbol():
    path = SHARED_DATA_DIRECTORY / "motifs" / "HOCOMOCOv11_core_HUMAN_mono_meme_format.meme"
    motifs = read_motifs(str(path))
    assert len(motifs) == 401
    for motif in motifs:
        (symbol,) = get_gene_symbols(motif.name)
        assert [match.motif for match in find_motifs_by_name(motifs, symbol)] == [motif]
