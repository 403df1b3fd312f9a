import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from libraries import open_onnx_session
from sklearn.metrics import average_precision_score, roc_auc_score

import fdus
from fdus.columns.text import find_top_words
from fdus.data.rows import as_rows
from fdus.features.ngrams import hash_ngrams, normalise_unicode
from fdus.model import classifier as classifier_module


def fit_model(X, y, **parameters):
    return fdus.BoundaryClassifier(random_state=0, n_jobs=1, **parameters).fit(X, y)


def compute_average_precision(model, X, y):
    return average_precision_score(y, model.predict_proba(X)[:, 1])


def get_kinds(model):
    return [column.kind for column in model.schema_.columns]


def score_with_onnx(model, X, path):
    fdus.export_onnx(model, path)
    session = open_onnx_session(path)
    return session.run(["probabilities"], fdus.onnx_inputs(model, X))[0]


SCRIPTS = {
    "latin": {},
    "cyrillic": {"words": [a + b for a in "бвгдклмн" for b in ("ола", "ина")], "keyword": "брак"},
    "chinese": {
        "words": [chr(0x4E00 + i) * 2 for i in range(90)],
        "keyword": "坏了",
        "separator": "",
    },
    "thai": {
        "words": [a + b for a in "กขคงจฉชซ" for b in ("าม", "อน")],
        "keyword": "เสีย",
        "separator": "",
    },
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_single_text_column_is_recognised_and_learned(make_reviews, script):
    (X, y), (X_test, y_test) = (make_reviews(1000, seed, **SCRIPTS[script]) for seed in (0, 1))
    model = fit_model(X[["review"]], y)
    assert get_kinds(model) == ["text"]
    assert compute_average_precision(model, X_test[["review"]], y_test) > 0.75


def test_names_codes_and_fixed_answers_are_not_text(make_reviews):
    X, y = make_reviews(400)
    words = X.review.str.split()
    X["person"] = words.str[:2].str.join(" ")
    X["ticket"] = [f"AB {i:05} 7 X" for i in range(400)]
    X["answer"] = [f"I agree with statement {'abcde'[i % 5]} in full" for i in range(400)]
    X["title"] = words.str[:3].str.join(" ")
    X["comment"] = X.review.where(np.arange(400) % 8 == 0, "none")
    model = fit_model(X, y)
    text_columns = [name for name, kind in zip(X, get_kinds(model), strict=True) if kind == "text"]
    assert text_columns == ["review", "title", "comment"]
    assert get_kinds(fit_model(X, y, types={"person": "text", "title": "category"}))[2::3] == [
        "text",
        "category",
    ]


def test_all_spellings_of_missing_text_score_equally(make_reviews):
    X, y = make_reviews(600)
    X.loc[(y == 1) & (np.arange(600) % 2 == 0), "review"] = None
    model = fit_model(X, y)
    empty = pd.DataFrame({"review": [None, np.nan, "", " \n", "N/A", "null"], "price": 0.0})
    proba = model.predict_proba(empty)[:, 1]
    assert proba.min() == proba.max() > 0.5
    assert model.predict_proba(empty[:1])[0, 1] == pytest.approx(proba[0])


def test_list_in_text_column_is_rejected(make_reviews):
    with pytest.raises(ValueError, match="'review' holds collections"):
        fit_model(*make_reviews(200)).predict([{"review": ["a", "b"], "price": 0.0}])


def test_files_frames_and_single_rows_score_equally(make_reviews, tmp_path):
    X, y = make_reviews(600)
    X.loc[::7, "review"] = X.review[::7] + ',\n"Très" bien'
    X.loc[::11, "review"] = None
    X.assign(label=y).to_csv(tmp_path / "reviews.csv", index=False)
    model = fit_model(tmp_path / "reviews.csv", "label")
    expected = model.predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(tmp_path / "reviews.csv"), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(X.iloc[7].to_dict())[0], expected[7], atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)


def test_dask_partitions_train_and_score(make_reviews):
    dd = pytest.importorskip("dask.dataframe")
    X, y = make_reviews(900)
    model = fit_model(dd.from_pandas(X.assign(label=y), npartitions=3), "label")
    lazy_proba = model.predict_proba(dd.from_pandas(X, npartitions=2))
    np.testing.assert_allclose(lazy_proba.compute(), model.predict_proba(X), atol=1e-6)
    assert compute_average_precision(model, *make_reviews(900, 1)) > 0.75


@pytest.mark.parametrize("role", ["sample_weight", "groups", "time"])
@pytest.mark.parametrize("classifier_type", [fdus.BoundaryClassifier, fdus.FDUSClassifier])
def test_both_classifiers_learn_text_with_weights_groups_and_time(
    make_reviews, classifier_type, role
):
    X, y = make_reviews(1200)
    model = classifier_type(random_state=0, n_jobs=1).fit(X, y, **{role: 1 + np.arange(1200) // 40})
    assert compute_average_precision(model, *make_reviews(1000, 1)) > 0.7


def test_sampler_returns_texts_unchanged(make_reviews):
    X, y = make_reviews(500)
    sampler = fdus.WUCSampler(random_state=0)
    X_resampled, y_resampled = sampler.fit_resample(X[["review"]], y)
    assert X_resampled.equals(X[["review"]].iloc[sampler.sample_indices_])
    assert y_resampled.mean() > 0.3


def test_top_words_differ_by_class(make_reviews):
    def make_three_classes(seed, n_rows=600):
        (X_broken, y_broken), (X_late, y_late) = (
            make_reviews(n_rows, seed),
            make_reviews(n_rows, seed + 1, keyword="late"),
        )
        return pd.concat([X_broken, X_late], ignore_index=True), np.append(y_broken, 2 * y_late)

    model, (X, y) = fit_model(*make_three_classes(0)), make_three_classes(2, 6000)
    assert min(roc_auc_score(y == k, model.predict_proba(X)[:, k]) for k in (1, 2)) > 0.9
    row = model.schema_.encode_rows(
        as_rows(pd.DataFrame({"review": ["Broken, late!"], "price": 0.0}))
    )
    for k, keyword in ((1, "broken"), (2, "late")):
        ((word, effect), *other_words) = find_top_words(model.heads_[k].features, row, 0)[0]
        assert {word, *dict(other_words)} == {"broken", "late", "!"}
        assert (word, effect > 0) == (keyword, True)


def test_explanation_attributes_score_to_column_with_keyword(make_reviews):
    X, y = make_reviews(1000)
    X["other"] = make_reviews(1000, 1)[0].review
    explanation = fdus.explain(fit_model(X, y), X[X.review.str.contains("broken")])
    assert (explanation.values.argmax(axis=1) == 0).all()


def test_saved_model_and_onnx_graph_score_equally_and_store_no_text(make_reviews, tmp_path):
    X, y = make_reviews(600)
    X.loc[:3, "review"] = "the same long complaint from several customers"
    X.loc[np.flatnonzero(y)[-1], "review"] = "жалоба"
    model = fit_model(X, y)
    fdus.save(model, tmp_path / "model.fdus")
    X_test = make_reviews(200, 1)[0]
    X_test.loc[:5, "review"] = [None, "", "N/A", "BROKEN  Très 😀", "坏", "?!"]
    expected = model.predict_proba(X_test)
    np.testing.assert_array_equal(
        fdus.load(tmp_path / "model.fdus").predict_proba(X_test), expected
    )
    np.testing.assert_allclose(
        score_with_onnx(model, X_test, tmp_path / "m.onnx"), expected, atol=1e-5
    )
    for content in (pickle.dumps(model), (tmp_path / "m.onnx").read_bytes()):
        assert b"complaint" not in content
    (scores,) = (group for group in model.heads_[0].features.groups if group.kind == "text_scores")
    singleton_buckets = hash_ngrams(normalise_unicode(as_rows({"t": ["жалоба"]}).get_column(0)))[
        0
    ].buckets
    assert (
        np.isin(singleton_buckets, scores.buckets).sum() <= 2
    )  # The space, and perhaps a collision.


@pytest.mark.parametrize("case", ["distinct", "repeated", "encoded"])
def test_validation_auc_is_one_half_on_shuffled_labels(make_reviews, case, request, monkeypatch):
    parameters = (
        {"encoders": {"review": request.getfixturevalue("text_encoder")}}
        if case == "encoded"
        else {}
    )
    validation_aucs, results = [], []
    fit_thresholds = classifier_module.fit_validation_thresholds

    def record_validation_auc(proba, sample, *args):
        is_validation = ~np.isnan(proba[:, 1])
        validation_aucs.append(
            roc_auc_score(sample.block.y[is_validation], proba[is_validation, 1])
        )
        return fit_thresholds(proba, sample, *args)

    monkeypatch.setattr(classifier_module, "fit_validation_thresholds", record_validation_auc)
    for seed in range(5):
        X, y = make_reviews(3000, seed)
        if case == "repeated":
            X["review"] = X.review[np.arange(3000) % 60].to_numpy()
        y = np.random.default_rng(seed).permutation(y)
        model = fit_model(X[:1500], y[:1500], decision="recall=0.8", **parameters)
        minority_predictions = model.predict(X[1500:])[y[1500:] == 1]
        results.append((minority_predictions.mean(), model.predict_proba(X[1500:])[:, 1].mean()))
    assert np.mean(validation_aucs) == pytest.approx(0.5, abs=0.04)
    recall, proba = np.mean(results, axis=0)
    assert recall > 0.73
    assert proba == pytest.approx(0.1, abs=0.015)


def test_repeated_sentences_are_distinguished(make_reviews):
    sentences = make_reviews(50, base_rate=0)[0].review.to_numpy()
    sentence_indices = np.arange(600) % 50
    X, y = pd.DataFrame({"review": sentences[sentence_indices]}), sentence_indices < 5
    X["price"] = np.random.default_rng(0).normal(size=600)
    assert compute_average_precision(fit_model(X, y), X.assign(price=0.0), y) > 0.99


def test_encoder_generalises_to_infrequent_synonyms(make_reviews, text_encoder, synonyms, tmp_path):
    (X, y), (X_test, y_test), rng = (
        make_reviews(500),
        make_reviews(1000, 1),
        np.random.default_rng(0),
    )
    for table in (X, X_test):
        table["review"] = [text.replace("broken", rng.choice(synonyms)) for text in table.review]
    X.loc[::20, "review"] = X_test.loc[::20, "review"] = None
    model = fit_model(X, y, encoders={"review": text_encoder})
    assert (
        compute_average_precision(model, X_test, y_test)
        > compute_average_precision(fit_model(X, y), X_test, y_test) + 0.3
    )
    onnx_proba = score_with_onnx(model, X_test, tmp_path / "m.onnx")
    np.testing.assert_allclose(onnx_proba, model.predict_proba(X_test), atol=1e-5)


def test_changed_encoder_is_rejected_and_moved_encoder_is_accepted(
    make_reviews, text_encoder, tmp_path
):
    X, y = make_reviews(300)
    directory = shutil.copytree(text_encoder, tmp_path / "encoder")
    model = fit_model(X, y, encoders={"review": directory})
    expected = model.predict_proba(X)
    fdus.save(model, tmp_path / "model.fdus")
    with (directory / "model.onnx").open("ab") as weight_file:
        weight_file.write(b"\x32\x01x")  # A docstring, sentence_indices leaves the graph valid.
    loaded = fdus.load(tmp_path / "model.fdus")
    with pytest.raises(ValueError, match="has different weights"):
        loaded.predict_proba(X)
    loaded.set_params(encoders={"review": text_encoder})
    np.testing.assert_array_equal(loaded.predict_proba(X), expected)


def test_each_text_is_encoded_once(make_reviews, text_encoder, encoder_input_counts):
    X, y = make_reviews(300)
    for rows in (slice(200), slice(100, 300), slice(300)):
        fit_model(X[rows], y[rows], encoders={"review": text_encoder}).predict(X)
    assert sum(encoder_input_counts) == 301  # One dummy input measures the embedding size.


@pytest.mark.parametrize("damage", ["a file", "garbage"])
def test_unusable_cache_only_warns(make_reviews, text_encoder, cache_directory, damage):
    path = cache_directory if damage == "a file" else cache_directory / "embeddings.sqlite"
    path.parent.mkdir(exist_ok=True)
    path.write_text("not a database " * 100)
    with pytest.warns(UserWarning, match="cannot be cached"):
        model = fit_model(*make_reviews(300), encoders={"review": text_encoder})
        assert compute_average_precision(model, *make_reviews(500, 1)) > 0.7


def test_cache_evicts_oldest_entries(monkeypatch):
    from fdus.columns.encoders import cache

    monkeypatch.setattr(cache, "MAX_ENTRIES", 3)
    keys = [bytes([i]) for i in range(5)]
    for key in keys:
        cache.write_embeddings({key: np.ones(2)})
    assert list(cache.read_embeddings(keys)) == keys[2:]


def test_only_sampled_rows_are_encoded(make_reviews, text_encoder, encoder_input_counts):
    X, y = make_reviews(100_000, base_rate=0.02)
    model = fit_model(X, y, encoders={"review": text_encoder})
    assert y.sum() < sum(encoder_input_counts) < len(y) / 4
    assert compute_average_precision(model, *make_reviews(3000, 1, base_rate=0.02)) > 0.5


def test_invalid_encoders_are_rejected(make_reviews, text_encoder, image_encoder, tmp_path):
    X, y = make_reviews(200)
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    for parameters, message in (
        ({"encoders": {"review": tmp_path}}, "Other formats can run code"),
        ({"encoders": {"review": image_encoder}}, "not for text"),
        ({"encoders": {"review": "./no/such/directory"}}, "is not a directory"),
        ({"encoders": {"review": 3}}, "a name on Hugging Face or a directory"),
        ({"encoders": {"reveiw": text_encoder}}, "no column 'reveiw'"),
        ({"encoders": {"price": text_encoder}, "types": {"price": "number"}}, "text and image"),
    ):
        with pytest.raises(ValueError, match=message):
            fit_model(X, y, **parameters)


def test_evaluate_reads_encoded_column_as_text(make_reviews, text_encoder):
    X, y = make_reviews(300)
    X["review"] = X.review.str.split().str[0]  # Without an encoder, one word is a category.
    model = fdus.BoundaryClassifier(encoders={"review": text_encoder})
    assert fdus.evaluate(model, X, y, cv=2).schema.columns[0].kind == "text"
