"""Text and images: accuracy, speed, memory, and the fraction of a large table that is encoded.

    python benchmarks/text.py DATA_DIRECTORY [PART ...] [--encoder NAME ...] [--max-rows N]
        [--n-jobs N] [--catboost] [--no-peer]

The parts are `accuracy` (with speed), `streamed`, `encoder`, `images` and `sampling`. The last
three require the extra `encoders`, and are slow until their embeddings are cached. The "recorded"
scores come from peers.csv in DATA_DIRECTORY. Run this on an idle machine.
"""

import argparse
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from real_tables import load_tables, measure_model, prepare_peer
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import run_process

import fdus
from fdus.boundary import sampling
from fdus.columns.encoders.encoder import Encoder

NON_ENGLISH_TABLES = {"german_insults", "korean_comments"}
ENCODERS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]


def print_header(titles):
    print("| " + " | ".join(["Table", *titles]) + " |\n" + "| --- " * (len(titles) + 1) + "|")


def print_row(name, values):
    print("| " + " | ".join([name, *(f"{value:.3f}" for value in values)]) + " |", flush=True)


def print_table(records, include_mean=False):
    """Print `records` as a Markdown table, with their key "Table" as the first column."""
    frame = pd.DataFrame(records).set_index("Table")
    if include_mean:
        frame.loc["Mean"] = frame.mean()
    print_header(list(frame))
    for name, row in frame.iterrows():
        print_row(name, row)
    print(flush=True)


def make_model(**parameters):
    return fdus.BoundaryClassifier(random_state=0, **parameters)


def read_column_names(data_directory, kind):
    """Return, by table name, the columns that the catalogue lists under `kind`."""
    entries = pd.read_csv(data_directory / "catalog.csv").set_index("name")[kind].dropna()
    return entries.str.split(";").to_dict()


def make_tfidf_pipeline(X, text_columns):
    """Return a logistic regression on TF-IDF of word and character n-grams, and other columns."""
    transformers = []
    for name in text_columns:
        for options in ({"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 5)}):
            transformers.append((TfidfVectorizer(min_df=2, sublinear_tf=True, **options), name))
    numeric_columns = [name for name in X if pd.api.types.is_numeric_dtype(X[name])]
    transformers.append((make_pipeline(SimpleImputer(), StandardScaler()), numeric_columns))
    category_columns = [name for name in X if name not in text_columns + numeric_columns]
    transformers.append((OneHotEncoder(handle_unknown="ignore"), category_columns))
    regression = LogisticRegression(C=4, solver="liblinear", random_state=0)
    return make_pipeline(make_column_transformer(*transformers), regression)


def benchmark_accuracy(args):
    columns_by_table = read_column_names(args.data_directory, "text")
    recorded_scores = pd.read_csv(args.data_directory / "peers.csv", index_col="name")
    scores, times = [], []
    for name, X, y, folds in load_tables(args.data_directory, "text"):
        text_columns = columns_by_table[name]
        make_model().fit(X[:3000], y[:3000]).predict_proba(X[:100])  # Compile before timing.
        X_imputed = X.fillna(dict.fromkeys(text_columns, ""))
        result = measure_model(make_model(), X, y, folds)
        peer_result = measure_model(make_tfidf_pipeline(X, text_columns), X_imputed, y, folds)
        scores.append({"Table": name, "fdus": result["ap"], "TF-IDF": peer_result["ap"]})
        scores[-1]["TF-IDF, recorded"] = recorded_scores.tfidf[name]
        scores[-1]["skrub, recorded"] = recorded_scores.skrub[name]
        if args.catboost:
            catboost, X_catboost = prepare_peer("catboost", X)
            parameters = catboost.get_params()
            categories = [key for key in parameters["cat_features"] if key not in text_columns]
            catboost = type(catboost)(**parameters | {"cat_features": categories})
            catboost.set_params(text_features=text_columns)
            scores[-1]["CatBoost"] = measure_model(catboost, X_catboost, y, folds)["ap"]
        times.append({"Table": name})
        for step in ("fit", "predict"):
            times[-1] |= {f"{step}, s": result[step], f"TF-IDF {step}, s": peer_result[step]}
        peer_seconds = peer_result["fit"] + peer_result["predict"]
        times[-1]["Times as fast"] = peer_seconds / (result["fit"] + result["predict"])
    print_table(scores, include_mean=True)
    print_table(times)


def make_short_texts(data_directory, n_rows, n_words, seed=0):
    """Return X and y at 50:1. Each text joins two word sequences from real tweets of its class.

    Even seeds use one half of the tweets, and odd seeds the other.
    """
    tweets = pd.read_parquet(data_directory / "text/airline_tweets.parquet")[seed % 2 :: 2]
    rng = np.random.default_rng(seed)
    y = rng.random(n_rows) < 1 / 51
    texts = np.empty(n_rows, object)
    for label in (False, True):
        words = " ".join(tweets.text[tweets.target == label]).split()
        starts = rng.integers(len(words) - n_words, size=((y == label).sum(), 2)).tolist()
        size = n_words // 2
        texts[y == label] = [" ".join(words[i : i + size] + words[j : j + size]) for i, j in starts]
    return pd.DataFrame({"text": texts}), y.astype(int)


def benchmark_streaming(args):
    (X, y), (X_test, y_test) = (
        make_short_texts(args.data_directory, 1_000_000, 12, seed) for seed in (0, 1)
    )
    command = sys.executable, "-m", "fdus"
    with TemporaryDirectory() as cwd:
        X.assign(y=y).to_csv(Path(cwd, "train.csv"), index=False)
        X_test.to_csv(Path(cwd, "test.csv"), index=False)
        fit = run_process(*command, "fit", "train.csv", "--target", "y", "-o", "m.fdus", cwd=cwd)
        predict = run_process(*command, "predict", "m.fdus", "test.csv", "-o", "out.csv", cwd=cwd)
        proba = pd.read_csv(Path(cwd, "out.csv")).probability
    records = [
        {
            "Table": "fdus, from and to files",
            "fit, s": fit.seconds,
            "predict, s": predict.seconds,
            "Average precision": average_precision_score(y_test, proba),
            "Peak GiB": max(fit.peak_bytes, predict.peak_bytes) / 2**30,
        }
    ]
    if not args.no_peer:
        X_all, y_all = pd.concat([X, X_test]), np.append(y, y_test)
        folds = [np.split(np.arange(2 * len(y)), 2)]
        peer_result = measure_model(make_tfidf_pipeline(X, ["text"]), X_all, y_all, folds)
        records.append({"Table": "TF-IDF, in memory", "Average precision": peer_result["ap"]})
        records[1] |= {"fit, s": peer_result["fit"], "predict, s": peer_result["predict"]}
    print_table(records)


def benchmark_encoder(args):
    """Print each English table's average precision without an encoder, and with each one.

    A table of over `max_rows` rows is reduced to a stratified sample, which gets three folds. The
    embedding cache ensures that an encoder runs once per distinct text.
    """
    columns_by_table, scores = read_column_names(args.data_directory, "text"), []
    print_header(["N-grams", *args.encoder])
    for name, X, y, folds in load_tables(args.data_directory, "text"):
        if name in NON_ENGLISH_TABLES:
            continue
        if args.max_rows and len(y) > args.max_rows:
            X, _, y, _ = train_test_split(
                X, y, train_size=args.max_rows, stratify=y, random_state=0
            )
            folds = list(StratifiedKFold(3, shuffle=True, random_state=7).split(y, y))
        # An encoder makes its column text, so every model gets the same declaration.
        types = dict.fromkeys(columns_by_table[name], "text")
        options = [None, *(dict.fromkeys(types, encoder) for encoder in args.encoder)]
        models = (
            make_model(types=types, encoders=option, n_jobs=args.n_jobs) for option in options
        )
        scores.append([measure_model(model, X, y, folds)["ap"] for model in models])
        print_row(name, scores[-1])
    print_row("Mean", np.mean(scores, axis=0))
    print(flush=True)


def benchmark_images(args):
    columns_by_table, records = read_column_names(args.data_directory, "image"), []
    recorded_scores = pd.read_csv(args.data_directory / "peers.csv", index_col="name")
    for name, X, y, folds in load_tables(args.data_directory, "images"):
        with TemporaryDirectory() as image_directory:
            with zipfile.ZipFile(args.data_directory / "images" / f"{name}.zip") as archive:
                archive.extractall(image_directory)
            types = dict.fromkeys(columns_by_table[name], "image")
            model = make_model(types=types, image_folder=image_directory)
            records.append({"Table": name, "fdus": measure_model(model, X, y, folds)["ap"]})
        records[-1]["Linear probe, recorded"] = recorded_scores.probe[name]
    print_table(records)


def make_review_fragments(data_directory):
    """Yield X and y for 100,000 training rows at 50:1, then for 20,000 test rows at 10:1.

    Each text is six consecutive words of a real review. The two sets use different reviews.
    """
    reviews = pd.read_parquet(data_directory / "text/clothing_reviews.parquet")
    reviews = reviews.sample(frac=1, random_state=0)
    reviews["text"] = reviews["Review Text"].str.findall(r"(?:\S+\s+){5}\S+")
    splits = (reviews[:18_000], (98_040, 1960)), (reviews[18_000:], (18_180, 1820))
    for split, class_counts in splits:
        fragments = split[["text", "target"]].explode("text").dropna()
        class_samples = [
            fragments[fragments.target == label].sample(count, random_state=0)
            for label, count in enumerate(class_counts)
        ]
        fragments = pd.concat(class_samples).sample(frac=1, random_state=0).reset_index(drop=True)
        yield fragments[["text"]], fragments.target.to_numpy()


def benchmark_sampling(args):
    """Print the fraction of rows that a fit encodes, and its score, with and without sampling."""
    (X, y), (X_test, y_test) = make_review_fragments(args.data_directory)
    row_counts, embed_rows, records = [], Encoder.embed_rows, []

    def count_and_embed_rows(self, rows, *arguments, **keywords):
        row_counts.append(len(rows))
        return embed_rows(self, rows, *arguments, **keywords)

    for title, size_bounds in (
        ("Sampled rows", sampling.CLASS_SAMPLE_SIZE_BOUNDS),
        ("All rows", (len(y), len(y))),
    ):
        row_counts.clear()
        with (
            patch.object(sampling, "CLASS_SAMPLE_SIZE_BOUNDS", size_bounds),
            patch.object(Encoder, "embed_rows", count_and_embed_rows),
        ):
            model = make_model(encoders={"text": args.encoder[0]}).fit(X, y)
        records.append({"Table": title, "Fraction encoded": sum(row_counts) / len(y)})
        proba = model.predict_proba(X_test)[:, 1]
        records[-1]["Average precision"] = average_precision_score(y_test, proba)
    print_table(records)


PARTS = {
    "accuracy": benchmark_accuracy,
    "streamed": benchmark_streaming,
    "encoder": benchmark_encoder,
    "images": benchmark_images,
    "sampling": benchmark_sampling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--encoder", nargs="+", default=ENCODERS, help="`sampling` uses the first")
    parser.add_argument("--max-rows", type=int, help="sample larger tables in `encoder`")
    parser.add_argument("--n-jobs", type=int, default=-1, help="the threads for `encoder`")
    parser.add_argument("--catboost", action="store_true", help="add CatBoost to `accuracy` (slow)")
    parser.add_argument("--no-peer", action="store_true", help="skip TF-IDF in `streamed`")
    args = parser.parse_args()
    for name in args.parts:
        PARTS[name](args)
