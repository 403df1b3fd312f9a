"""A corrupt file raises ValueError or loads as a working model, never with an invalid index."""

import hashlib
import json
import pickle
import struct
import sys
import tracemalloc

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import fdus
from fdus.trees import forest

EDGE_CASES = [None, True, -1, 0, 1, 3, 2**31, 10**400, 0.5, float("nan"), "", "date", [], [0], {}]


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.fdus"


def save_to_bytes(model, model_path):
    fdus.save(model, model_path)
    return model_path.read_bytes()


def split_content(content):
    """Return the JSON document and the mutable array section of a model file."""
    size = struct.unpack_from("<I", content, 12)[0]
    return json.loads(content[24 : 24 + size]), bytearray(content[24 + size : -32])


def build_content(document, array_section, version=2):
    """Return a model file with a valid header and checksum."""
    text = document if isinstance(document, bytes) else json.dumps(document).encode()
    header = b"\x89FDUS\r\n\x1a" + struct.pack("<IIQ", version, len(text), len(array_section))
    content = header + text + array_section
    return content + hashlib.sha256(content).digest()


def view_array(pointer, array_section):
    return np.frombuffer(
        array_section, pointer["dtype"], int(np.prod(pointer["shape"])), pointer["offset"]
    )


def iter_entries(node):
    """Yield each (container, key) in a document, visiting at most two items of each list."""
    for key in node if isinstance(node, dict) else range(len(node))[:2]:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_entries(node[key])


def assert_rejected(content, model_path, pattern):
    model_path.write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot be loaded: .*({pattern})"):
        fdus.load(model_path)


def test_truncation_and_bit_flips_are_rejected(fit_model, model_path):
    content = save_to_bytes(fit_model("fdus", "frame", 2)[0], model_path)
    rng = np.random.default_rng(0)
    for offset in [*range(1, 30), *rng.integers(1, len(content), size=100), len(content) - 1]:
        assert_rejected(content[:offset], model_path, "truncated")
        flipped = bytearray(content)
        flipped[offset] ^= 1 << rng.integers(8)
        assert_rejected(flipped, model_path, "not a model file|format|limit|truncated|altered")
    assert_rejected(content + b"\0", model_path, "altered")


def test_newer_formats_and_non_model_files_are_rejected(fit_model, model_path):
    model = fit_model("fdus", "array", 2)[0]
    document, array_section = split_content(save_to_bytes(model, model_path))
    assert_rejected(
        build_content(document, array_section, version=4), model_path, "format 4.*Upgrade"
    )
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(model)):
        assert_rejected(content, model_path, "not a model file")
    for text in (b"[" * 100_000, b"\xff", b"{"):
        assert_rejected(build_content(text, b""), model_path, "not valid JSON")
    assert_rejected(build_content([], b""), model_path, "must be present")
    with pytest.raises(ValueError, match="directory"):
        fdus.load(model_path.parent)


def test_oversized_files_and_arrays_are_rejected_before_allocation(fit_model, model_path):
    content = save_to_bytes(fit_model("fdus", "array", 2)[0], model_path)
    document, array_section = split_content(content)
    document["curve"]["shape"][0] = 2**24
    tracemalloc.start()
    for sizes in ((2**26 + 1, 0), (100, 2**30 + 1)):
        with model_path.open("wb") as stream:
            stream.write(content[:12] + struct.pack("<IQ", *sizes))
            stream.truncate(56 + sum(sizes))
        with pytest.raises(ValueError, match=r"the limit is (64|1,024) MiB"):
            fdus.load(model_path)
    assert_rejected(
        build_content(document, array_section), model_path, "curve must have bytes of its own"
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


@pytest.mark.parametrize(
    ("component", "key", "index", "value"),
    [
        ("trees", "left", 1, 0),  # A cycle.
        ("trees", "left", 0, 10_000),
        ("trees", "feature", -1, 1000),  # Traversal also reads the feature of a leaf.
        ("trees", "threshold", -1, 0.0),
        ("trees", "missing_right", -1, 1),
        ("trees", "value", -1, 50.0),
        ("trees", "starts", 1, 0),
        ("lookup", "slot", 0, 1),  # A number column used as a category code.
        ("lookup", "start", 0, 10_000),
        ("lookup", "slot", 0, -1),
        ("scaled", "slot", 0, 1000),
    ],
)
def test_invalid_array_entry_is_rejected(fit_model, model_path, component, key, index, value):
    document, array_section = split_content(
        save_to_bytes(fit_model("fdus", "frame", 2)[0], model_path)
    )
    head = document["heads"][0]
    components = {"trees": head["members"][0]} | {
        group["kind"]: group for group in head["features"]
    }
    view_array(components[component][key], array_section)[index] = value
    assert_rejected(build_content(document, array_section), model_path, "not a valid model")


def mutate_content(document, array_section, rng):
    """Delete or change one random JSON value, or change one random array element, in place."""
    entries = list(iter_entries(document))
    if rng.random() < 0.5:
        node, key = entries[rng.integers(len(entries))]
        if rng.random() < 0.15:
            del node[key]
        elif type(node[key]) is int and rng.random() < 0.7:
            node[key] += int(rng.choice([-8, -4, -1, 1, 4, 8]))
        else:
            node[key] = EDGE_CASES[rng.integers(len(EDGE_CASES))]
        return
    pointers = [node for node, key in entries if key == "offset" and 0 not in node["shape"]]
    values = view_array(pointers[rng.integers(len(pointers))], array_section)
    index = rng.integers(len(values))
    extreme_values = [np.nan, np.inf, 1e30] if values.dtype.kind == "f" else [2**31, 255]
    choices = np.array(
        [*extreme_values, -1, 0, 1, values[index].item() + 1, values[index - 1].item()]
    )
    values[index] = rng.choice(choices).astype(values.dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "model_key", [("boundary", "frame", 2), ("fdus", "frame", 3), ("boundary", "wide", 2)]
)
def test_mutated_file_with_valid_checksum_is_rejected_or_usable(
    fit_model, model_key, model_path, monkeypatch
):
    model, X, _ = fit_model(*model_key)
    content, rng, rejected_count = save_to_bytes(model, model_path), np.random.default_rng(0), 0
    # Run the kernels as Python, so that an out-of-bounds index from the file raises IndexError.
    feature_modules = [
        module for name, module in sys.modules.items() if name.startswith("fdus.features.")
    ]
    for module in (forest, *feature_modules):
        for name, value in vars(module).items():
            if isinstance(value, Dispatcher):
                monkeypatch.setattr(module, name, value.py_func)
    traverse_trees = forest._traverse_trees
    monkeypatch.setattr(
        forest,
        "_traverse_trees",
        lambda nodes, *arguments: traverse_trees(nodes.view(np.recarray), *arguments),
    )
    for _ in range(150):
        document, array_section = split_content(content)
        mutate_content(document, array_section, rng)
        model_path.write_bytes(build_content(document, array_section))
        try:
            loaded = fdus.load(model_path)
        except ValueError as error:
            assert "cannot be loaded" in str(error)
            rejected_count += 1
            continue
        if loaded.schema_.names == model.schema_.names:
            proba = loaded.predict_proba(X[:1])
            assert proba.sum() == pytest.approx(1) and loaded.decide(proba)[0] in loaded.classes_
    assert 50 < rejected_count < 140
