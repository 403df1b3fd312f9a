"""How a command prints warnings and handles signals."""

import signal
import warnings
from pathlib import Path

import pytest

import fdus as library
from fdus.data.files.writing import write_atomically


def test_repeated_warning_is_printed_once_on_one_line(fdus, model_path, monkeypatch):
    def export_onnx(model, path):
        warnings.warn("Mind\nthe gap.", UserWarning, stacklevel=1)
        warnings.warn("Mind\nthe gap.", UserWarning, stacklevel=2)

    monkeypatch.setattr(library, "export_onnx", export_onnx, raising=False)
    assert fdus("export", model_path, "-o", "m.onnx").err == "Warning: Mind the gap.\n"


@pytest.fixture
def raise_signal_during_export(monkeypatch):
    """Return a function that makes `export_onnx` raise a signal partway through its write."""

    def patch_export(signal_number):
        def export_onnx(model, path):
            with write_atomically(path) as temporary_path:
                temporary_path.write_text("half")
                signal.raise_signal(signal_number)

        monkeypatch.setattr(library, "export_onnx", export_onnx, raising=False)

    return patch_export


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_signal_during_write_leaves_no_file(
    fdus, model_path, raise_signal_during_export, signal_name
):
    signal_number = getattr(signal, signal_name)
    previous_handler = signal.signal(signal_number, signal.SIG_DFL)
    raise_signal_during_export(signal_number)
    fdus("export", model_path, "-o", "m.onnx", status=128 + signal_number)
    assert signal.signal(signal_number, previous_handler) == signal.SIG_DFL
    assert not list(Path().iterdir())


def test_ignored_sighup_stays_ignored(fdus, model_path, raise_signal_during_export):
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise_signal_during_export(signal.SIGHUP)
    fdus("export", model_path, "-o", "m.onnx")
    signal.signal(signal.SIGHUP, previous_handler)
    assert Path("m.onnx").exists()
