"""Reading SIGPROC filterbank files."""

import re
import struct

import pytest

from ipcpipe_services.outcome import Failure
from ipcpipe_services.timestamps import parse_time
from tests.support.fuzz import file_reader, fuzz
from tests.support.replay import replay
from tests.support.telescope_files import SAMPLES, filterbank

TABLE = [("FREQUENCY_START", b""), *(("fchannel", 100.0 * n) for n in (1, 2, 4, 8))]
TABLE += [("FREQUENCY_END", b"")]


@pytest.fixture
def read(name, tmp_path):
    def run(content, filename="x.fil", **options):
        (tmp_path / filename).write_bytes(content)
        return replay(name, tmp_path / filename, **options)

    return run


@pytest.mark.parametrize(("bits", "datatype"), [(8, "ru8"), (16, "ru16_le"), (32, "rf32_le")])
@pytest.mark.parametrize("filename", ["x.FIL", "x.cu8"])
def test_samples_band_and_time(read, bits, datatype, filename):
    found = read(filterbank(nbits=bits, nifs=3), filename)
    assert found.samples.tobytes() == SAMPLES
    assert found.metadata.pop("filterbank")["source_name"] == "B0329+54"
    band = {"frequency": 1497e6, "bandwidth": -8e6}
    assert found.metadata == {"datatype": datatype, "channels": 12, "sample_rate": 15625} | band
    assert found.blocks[0].time_ns == parse_time("2020-01-02T06:00:00")


@pytest.mark.parametrize(
    ("content", "channels", "frequency"),
    [
        (filterbank(source_name="", rawdatafile="/données/" * 30), 4, 1497e6),
        (filterbank(nifs=None, data_type=None, src_raj=float("nan")), 4, 1497e6),
        (filterbank(data_type=2, nchans=None, foff=None, refdm=26.8), 1, 1500e6),
        (filterbank(*TABLE, fch1=None, foff=None), 4, 450e6),
        (filterbank(fch1=0.0), 4, None),
    ],
    ids=["strings", "few keys", "time series", "table", "no frequency"],
)
def test_as_other_programs_write_it(read, content, channels, frequency):
    found = read(content)
    assert found.samples.tobytes() == SAMPLES
    assert (found.metadata["channels"], found.metadata.get("frequency")) == (channels, frequency)


@pytest.mark.parametrize("keys", [{"tstart": 0.0}, {"tstart": 1.6e9}, {"barycentric": 1}], ids=str)
def test_a_start_that_is_not_utc_gives_no_time_until_the_user_does(read, keys):
    assert not read(filterbank(**keys)).blocks[0].time_known
    assert read(filterbank(**keys), start_time=5).blocks[0].time_ns == 5


def test_a_missing_rate_can_be_given(read, caplog):
    assert "sample_rate" not in read(filterbank(tsamp=None)).metadata
    assert "Give --sample-rate" in caplog.text
    assert read(filterbank(tsamp=None), sample_rate=5).metadata["sample_rate"] == 5


def test_signed_samples(read):
    assert read(filterbank(signed=b"\xff")).samples.dtype == "i1"
    with pytest.raises(Failure, match="Give --format ru8 or ri8"):
        read(filterbank(signed=b"\1"))
    found = read(filterbank(signed=b"\1"), format="ri8").samples
    assert (found.dtype, found.tobytes()) == ("i1", SAMPLES)


def test_a_file_cut_short_gives_its_whole_rows(read, caplog):
    assert read(filterbank()[:-1]).samples.tobytes() == SAMPLES[:-4]
    assert "Leaving out 3 bytes" in caplog.text


@pytest.mark.parametrize("rows", [1, 16, 61])
def test_joined_files_are_cut_where_the_error_says(read, rows):
    content = filterbank() + filterbank(tstart=58851.0)
    with pytest.raises(Failure, match="joined") as caught:
        read(content, rows=rows)
    cut = int(re.search(r"head -c (\d+)", str(caught.value))[1])
    for part in content[:cut], content[cut:]:
        assert read(part).samples.tobytes() == SAMPLES


def test_bare_samples_under_the_name_are_read_as_the_error_says(read):
    with pytest.raises(Failure, match="--file-format raw, --format and --channels"):
        read(SAMPLES)
    assert read(SAMPLES, file_format="raw", format="ru8", channels=4).samples.tobytes() == SAMPLES


# Each is `filterbank()` but for what the error names.
FAULTS = {
    "2-bit samples": filterbank(nbits=2),
    "needs nbits": filterbank(nchans=0),
    "limit is 65,536": filterbank(nchans=2**30),
    "data_type 3": filterbank(data_type=3),
    "'gain' .* without that key": filterbank(gain=1.5),
    "nbits is both 8 and 16": filterbank(("nbits", 16)),
    "claims 2,147,483,647 bytes": filterbank(source_name=2**31 - 1),
    "big-endian": struct.pack(">i", 12) + filterbank()[4:],
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_faulty_header_is_refused_with_its_cause(read, words):
    with pytest.raises(Failure, match=words):
        read(FAULTS[words])


def test_a_file_cut_in_its_header_is_refused(read):
    header = filterbank(data=b"")
    for length in range(len(header)):
        with pytest.raises(Failure, match="truncated"):
            read(header[:length])


def test_fuzz(tmp_path):
    originals = [filterbank(), filterbank(*TABLE, nbits=32, nsamples=15)]
    words = [struct.pack("<d", value) for value in (1e308, 5e-324, float("inf"), -1.0)]
    outcomes = fuzz(file_reader(tmp_path / "x.fil"), originals, words=words, within=280)
    assert outcomes["read"]
    assert outcomes["refused"]
