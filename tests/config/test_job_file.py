import pytest
from helpers import REPOSITORY_ROOT

from tfscale.config.job_file import read_job_config
from tfscale.config.sample_sheet import read_sample_sheet
from tfscale.errors import InputError

MINIMAL_JOB = "genome: g.fa\nsamples: s.csv\n"
EXAMPLE_JOB_PATHS = sorted(REPOSITORY_ROOT.glob("jobs/**/*.yaml"))


def parse_job(tmp_path, text, *overrides):
    path = tmp_path / "job.yaml"
    path.write_text(text)
    return read_job_config(str(path), overrides)


def test_paths_resolve_against_job_file_and_overrides_against_working_directory(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path.parent)
    text = MINIMAL_JOB + "blacklist: s3://bucket/a/../b.bed"
    config = parse_job(tmp_path, text, "samples=t.csv")
    assert config.genome == str(tmp_path / "g.fa")
    assert config.samples == str(tmp_path.parent / "t.csv")
    assert config.blacklist == "s3://bucket/b.bed"


def test_scalars_are_converted_by_schema_and_not_by_yaml(tmp_path):
    text = "split: {train: [1, 010], test_cells: NO}\ntraining: {learning_rate: 1e-4}\nlabels:\n"
    config = parse_job(tmp_path, MINIMAL_JOB + text, "training.seed=3", "split.test=[2, X]")
    assert config.split.train == ["1", "010"]
    assert config.split.test == ["2", "X"]
    assert config.split.test_cells == ["NO"]
    assert config.training.learning_rate == 1e-4
    assert config.training.seed == 3
    assert config.labels.width is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("genom: g.fa\nsamples: s.csv", "unknown key 'genom'. Did you mean 'genome'"),
        (MINIMAL_JOB + "training: {max_minute: 3}", "Did you mean 'max_minutes'"),
        (MINIMAL_JOB + "trainng:", "Did you mean 'training'"),
        (MINIMAL_JOB + "buckets: {b: {profil: x}}", "Did you mean 'profile'"),
        ("samples: s.csv", "genome is missing"),
        (MINIMAL_JOB + "genome: h.fa", "line 3.*genome is given twice"),
        (MINIMAL_JOB + "labels: {width: wide}", "labels.width.*'wide'"),
        (MINIMAL_JOB + "labels: 100", "labels: this is a section"),
        (MINIMAL_JOB + "training: {window: 1000}", "multiple of 64"),
        (MINIMAL_JOB + "training: {max_minutes: nan}", "max_minutes"),
        (MINIMAL_JOB + "version: 2", "Upgrade"),
        (MINIMAL_JOB + "split: [", "not valid YAML"),
        (MINIMAL_JOB + "blacklist: ftp://host/b.bed", "only local paths and s3"),
        ("", "not a mapping"),
    ],
)
def test_invalid_job_file_reports_reason(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_job(tmp_path, text)


def test_yaml_tags_execute_no_code(tmp_path):
    marker = tmp_path / "executed"
    text = MINIMAL_JOB + f"blacklist: !!python/object/apply:os.mkdir ['{marker}']"
    with pytest.raises(InputError):
        parse_job(tmp_path, text)
    assert not marker.exists()


def test_endpoint_with_password_is_rejected_without_echoing_it(tmp_path):
    with pytest.raises(InputError) as error:
        parse_job(tmp_path, MINIMAL_JOB + "buckets: {b: {endpoint: 'https://me:hunter2@host'}}")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("path", EXAMPLE_JOB_PATHS, ids=lambda path: path.stem)
def test_example_job_and_sample_sheet_are_valid(path):
    assert read_sample_sheet(read_job_config(str(path)).samples)[0]


@pytest.mark.parametrize(
    ("text", "expected_regions"),
    [
        ("[chr2:1-10,000]", ["chr2:1-10,000"]),
        ("[chr2:10,001-20,000]", ["chr2:10,001-20,000"]),
        ("[chr2:1,000,001-2000000,chr3]", ["chr2:1,000,001-2000000", "chr3"]),
        ("[2:1-1,000,000, 3:1-5,000,4]", ["2:1-1,000,000", "3:1-5,000", "4"]),
        ("chr2:1-10,000", ["chr2:1-10,000"]),
        ("[1,100,200]", ["1", "100", "200"]),
        ("[1:1-50, 100]", ["1:1-50", "100"]),
        ("[1:1-5000,100]", ["1:1-5000", "100"]),
        ("['1:1-50',100]", ["1:1-50", "100"]),
    ],
)
def test_thousands_separator_does_not_split_region(tmp_path, text, expected_regions):
    config = parse_job(tmp_path, f"{MINIMAL_JOB}split:\n  validation: {text}", f"split.test={text}")
    assert config.split.validation == expected_regions
    assert config.split.test == expected_regions


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_job_file_is_read_in_common_encodings(tmp_path, encoding):
    path = tmp_path / "job.yaml"
    text = f"# Müller lab\n{MINIMAL_JOB}split:\n  test_cells: [Müller glia]\n"
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert read_job_config(str(path)).split.test_cells == ["Müller glia"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Blacklist: b.bed", "unknown key 'Blacklist'. Did you mean 'blacklist'"),
        ("training:\n  learning_rate: 0,003", "'0,003'. Write the number without commas"),
        ("labels:\n  width: 1,000", "'1,000'. Write the number without commas"),
        ("split: {test: chr2:1-10,000}", "YAML splits a value at each comma"),
        ("\x1a", r"line 3: .*control character '\\x1a'"),
    ],
)
def test_typing_mistake_reports_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_job(tmp_path, MINIMAL_JOB + text)
