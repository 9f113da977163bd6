"""The examples in the README and the manual run, and print and draw what their pages show."""

import shutil
from pathlib import Path

import pytest

import manual
from manyfit_kernels import available_backends

PAGES = [page for page in manual.PAGES if manual.examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_a_page_s_examples(page, tmp_path, monkeypatch):
    if manual.shows_results(page) and "c" not in available_backends():
        pytest.skip("needs the C backend")
    if any(block["language"] == "c" for block in manual.examples(page)) and not shutil.which("cc"):
        pytest.skip("needs cc")
    monkeypatch.chdir(tmp_path)
    try:
        outputs = manual.run_page(page)
    except ImportError as error:
        if error.name not in ("dask", "distributed", "jax", "mne", "nilearn"):
            raise
        pytest.skip(f"needs {error.name}")
    for shown, printed, _ in outputs:
        assert manual.agree(shown, printed), f"If this is right, run `make guides`:\n{printed}"
    for picture in manual.pictures(page):
        assert picture.exists()
        assert Path(picture.name).exists()


@pytest.mark.parametrize("page", manual.GUIDES, ids=lambda p: p.name)
def test_a_guide_shows_output_and_a_picture(page):
    assert any(block["shown"] for block in manual.examples(page))
    assert manual.pictures(page)


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("lda  1.3%  20 fits", "lda 1.4% 20 fits", True),
        ("p 0.269763850920162", "p 0.269763851", True),
        ("p 5.821e-10", "p 5.822e-10", True),
        ("p 5.821e-10", "p 5.921e-10", False),
        ("lda 1.3%", "lda 1.5%", False),
        ("lda +1.3%", "lda -1.3%", False),
        ("lda 1.3%", "qda 1.3%", False),
        ("20 fits", "21 fits", False),
        ("lda 1.3%", "lda 1.3% 2", False),
        ("lda 1.3%\nqda 1.4%", "qda 1.4%\nlda 1.3%", False),
        ("lda 2.3%\nnet 2.4%", "net 2.1%\nlda 2.3%", True),
        ("lda 2.3%\nnet 2.4%", "lda 2.3%\nnet 3.4%", False),
    ],
)
def test_outputs_agree_only_up_to_rounding(shown, printed, expected):
    assert manual.agree(shown, printed) == expected
