"""Explanations of text and image columns, on the command line and in reports."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from media_fixtures import cache_directory, image_encoder, make_photos, make_reviews  # noqa: F401

import fdus as library
from fdus.data.sources import RoleOptions, make_block
from fdus.report.reasons import build_effect_charts, build_reason_table


@pytest.mark.parametrize("n_classes", [2, 3])
def test_explanation_of_text_column_lists_top_words(fdus, make_reviews, n_classes):  # noqa: F811
    X, y = make_reviews(600)
    if n_classes == 3:
        y[:60], X.loc[:59, "review"] = 2, X.review[:60].str.replace("broken", "") + " late"
    X.assign(y=y).to_csv("t.csv", index=False)
    fdus("fit", "t.csv", "-t", "y", "-o", "m", "--effort", 0.1)
    fdus("explain", "m", "t.csv", "--flagged", "--top", 2, "-o", "out.csv")
    alerts = pl.read_csv("out.csv")
    first_words = alerts["words_1"].str.split(", ").list.first()
    assert (
        first_words == alerts["prediction"].replace_strict({1: "broken", 2: "late"})
    ).mean() > 0.9
    assert (
        alerts["value_1"].to_list()
        == X.review[alerts["position"].to_list()].str.split().str.join(" ").tolist()
    )

    model, row = library.load("m"), alerts.filter(prediction=1)["position"][0]
    words = library.explain(model, X[row : row + 1]).words["review"][0]
    assert (words if n_classes == 2 else words[1])[0][0] == "broken"
    table = build_reason_table(model.model_, make_block((0,), X, {"y": y}, RoleOptions()), 1)
    assert all(cells[2].startswith("review has “broken") for cells in table.rows)


def test_images_are_read_from_moved_directory_and_plotted(fdus, make_photos, image_encoder):  # noqa: F811
    Path("old").mkdir()
    X, y = make_photos(100, Path("old"))
    X.assign(y=y).to_csv("t.csv", index=False)
    options = ["--type", "photo=image", "--encoder", f"photo={image_encoder}", "--images", "old"]
    fdus("fit", "t.csv", "-t", "y", "-o", "m", "--effort", 0.1, *options)
    Path("old").rename("new")
    assert "row 2" in fdus("predict", "m", "t.csv", status=1).err
    assert "no encoder for 'y'" in fdus("predict", "m", "t.csv", "--encoder", "y=x", status=1).err
    fdus("explain", "m", "t.csv", "--images", "new", "--flagged", "--top", 1, "-o", "out.csv")
    assert set(pl.read_csv("out.csv")["value_1"]) == set(X.photo[y == 1])

    model = library.load("m").set_params(image_folder="new")
    (chart,) = build_effect_charts(model.model_, make_block((0,), X, {"y": y}, RoleOptions()), 1)
    mean_colours = [
        np.mean(image.get_array(), (0, 1))
        for image in chart.plot_function(ax=Figure().subplots()).images
    ]
    assert len(mean_colours) == 5 and all(red > green + 0.1 for red, green, *_ in mean_colours)
