"""A file is complete or untouched, whoever else writes it and however a writer ends."""

import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from manyfit.base.atomic import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs locks and /dev/fd")


def run(code, *arguments, **streams):
    program = f"import os, sys\nfrom manyfit.base.atomic import replacing\n{code}"
    return subprocess.run([sys.executable, "-c", program, *arguments], **streams)


def test_killed_writers_leave_no_pile_of_drafts(tmp_path):
    (path := tmp_path / "run").write_text("old")
    for _ in range(3):
        assert run("with replacing(sys.argv[1]): os.kill(os.getpid(), 9)", path).returncode == -9
        assert len(list(tmp_path.iterdir())) == 2
    assert path.read_text() == "old"
    with replacing(path) as stream:
        stream.write(b"new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")


def test_a_live_writer_keeps_its_draft(tmp_path):
    with replacing(path := tmp_path / "run") as stream:
        stream.write(b"slow")
        run("with replacing(sys.argv[1]) as stream: stream.write(b'quick')", path)
        assert path.read_text() == "quick"
    assert path.read_text() == "slow"


def test_concurrent_writers_leave_whole_files(tmp_path):
    def write(number):
        with replacing(tmp_path / "run") as stream:
            stream.write(bytes([number]) * 10_000)
        return (tmp_path / "run").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert {(len(seen), len(set(seen))) for seen in pool.map(write, range(80))} == {(10_000, 1)}
    assert os.listdir(tmp_path) == ["run"]


def test_standard_output_that_appends_to_a_log_keeps_the_log(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with open(log, "a") as stream:
        run("with replacing('/dev/stdout') as stream: stream.write(b'later')", stdout=stream)
    assert log.read_text() == "earlier\nlater"


def test_an_archive_written_to_an_appending_descriptor_is_whole(tmp_path):
    with (
        open(tmp_path / "out", "ab") as out,
        replacing(f"/dev/fd/{out.fileno()}") as stream,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        archive.writestr("name", "content")
    with zipfile.ZipFile(tmp_path / "out") as archive:
        assert archive.read("name") == b"content"


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/run"), replacing(tmp_path / "absent/run"):
        pass
