"""After a run: `cl.load_model`, scores without the task, and `cl.table`."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from core_tools import eager, job, measured, run, tiny_benchmark
from PIL import Image
from scipy import stats
from torch import nn

import cltoolkit as cl

SAMPLES = Path(__file__).parents[1] / "samples"
SHORT = {"epochs": 2, "batch_size": 8, "device": "cpu", "progress": False}


def pictures(labels, count, seed=0, shape=(8, 10, 3)):
    """Noisy copies of one picture for each label."""
    own = {label: np.random.default_rng(list(str(label).encode())).integers(0, 128, shape) for label in labels}
    chosen = [labels[index % len(labels)] for index in range(count)]
    noise = np.random.default_rng(seed).integers(0, 128, (count, *shape))
    return (np.stack([own[label] for label in chosen]) + noise).astype(np.uint8), np.array(chosen)


def stream(*label_sets, **options):
    return [
        (pictures(own, 30, n, **options), pictures(own, 18 + n, 9 + n, **options)) for n, own in enumerate(label_sets)
    ]


def train(path, method, benchmark, **settings):
    result = cl.run(method, benchmark, "quick", checkpoint=path / "run.ckpt", **SHORT | settings)
    return result, cl.load_model(path / "run.ckpt", device="cpu")


def percent(predicted, true):
    return 100 * np.mean(np.asarray(predicted) == np.asarray(true))


@pytest.mark.parametrize("method", cl.METHODS)
def test_predictions_give_the_runs_accuracies_whatever_their_batch(method, tmp_path):
    tasks = stream([7, -1, 30], [4, 2])
    settings = {"norm": "stored", "widths": (3, 4, 10), "epochs": 1, "class_incremental": True} | eager(method)
    result, model = train(tmp_path, method, cl.data.from_tasks(tasks), **settings)
    tests = [test for _, test in tasks]
    assert [percent(model.predict(x, task=t), y) for t, (x, y) in enumerate(tests)] == pytest.approx(
        result.accuracy[-1], abs=1e-3
    )
    assert np.mean([percent(model.predict(x), y) for x, y in tests]) == pytest.approx(
        result.class_incremental_acc, abs=1e-3
    )
    assert [model.predict(image)[0] for image in tests[0][0][:5]] == list(model.predict(tests[0][0])[:5])


@pytest.mark.parametrize("labels", [(["cat", "dog"], ["ant", "bee", "fly"]), ([0, 1, 2], [2, 1, 5])])
def test_without_the_task_labels_are_compared_and_nothing_else_changes(labels):
    benchmark = cl.data.from_tasks(stream(*labels))
    trainer = cl.prepare("api", benchmark, "quick", device="cpu", epochs=3, batch_size=8, class_incremental=True)
    assert trainer.learn_task().class_incremental_acc is None
    result = trainer.learn_task()
    every, scores = np.array([label for task in benchmark.tasks for label in task.labels]), []
    for task in benchmark.tasks:
        images, true = task.test.take()
        logits = torch.cat([trainer.network(images, head) for head in (0, 1)], dim=1)
        scores.append(percent(every[logits.argmax(1)], np.array(task.labels)[true]))
    assert result.class_incremental_acc == pytest.approx(np.mean(scores), abs=1e-3) and "without" in repr(result)

    plain = cl.run("api", benchmark, "quick", **SHORT | {"epochs": 3})
    assert plain.class_incremental_acc is None and plain.settings == result.settings
    assert measured(plain) == [{k: v for k, v in task.items() if k != "class_incremental"} for task in measured(result)]


def test_a_finished_checkpoint_can_be_scored_without_the_task_later(tmp_path):
    run("dualgpm", checkpoint=tmp_path / "a")
    later = run("dualgpm", checkpoint=tmp_path / "a", class_incremental=True)
    assert later.class_incremental_acc == run("dualgpm", class_incremental=True).class_incremental_acc > 0


def test_inputs_are_read_in_every_form_as_the_folder_was(tmp_path):
    images, labels = pictures(["a", "b", "c", "d"], 40, shape=(12, 16, 3))
    paths = [tmp_path / "images" / label / f"{index}.png" for index, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    _, model = train(tmp_path, "dualgpm", cl.data.from_folder(tmp_path / "images", tasks=2, size=8), epochs=10)
    expected = model.predict(paths, task=0)
    assert percent(expected[labels < "c"], labels[labels < "c"]) > 90
    first = torch.from_numpy(images).permute(0, 3, 1, 2)
    opened = [Image.fromarray(image) for image in images]
    for form in (
        images,
        first,
        opened,
        list(zip(opened, labels, strict=True)),
        pd.Series(map(str, paths), range(40, 0, -1)),
    ):
        assert list(model.predict(form, task=0)) == list(expected)
    assert percent(model.predict(first / 255, task=0), expected) > 90
    assert model.predict(paths[1], task=0) == model.predict(images[1], task=0) == expected[1]
    assert len(model.predict([])) == 0
    with pytest.raises(ValueError, match="Prepare the inputs as"):
        model.predict(first / 128 - 1)
    with pytest.raises(ValueError, match="task, counted from 0"):
        model.predict(images, task=2)


@pytest.mark.parametrize("centre", [0.0, 0.13])
def test_raw_pixels_are_rescaled_or_refused_by_a_model_that_was_trained_on_floats(centre, tmp_path):
    images, labels = pictures([0, 1], 40)
    floats = (images / 255 - centre) / (0.3 if centre else 1)
    _, model = train(tmp_path, "finetune", cl.data.from_arrays(floats, labels, tasks=1), epochs=10)
    assert percent(model.predict(floats), labels) > 90
    for raw in (images, images.astype(float)):
        with pytest.raises(ValueError, match="Prepare the inputs as") if centre else nullcontext():
            assert list(model.predict(raw)) == list(model.predict(floats))


def test_deep_images_keep_the_scale_of_training(tmp_path):
    images, labels = pictures([0, 1], 40, shape=(8, 8))
    deep = [Image.fromarray(image.astype(np.uint16) * 16) for image in images]
    benchmark = cl.data.from_datasets(list(zip(deep, labels, strict=True)), tasks=1)
    _, model = train(tmp_path, "finetune", benchmark, epochs=10)
    assert percent(model.predict(deep), labels) > 90 and list(model.predict(deep)) == list(model.predict(images))


def test_a_table_of_features_is_read_by_its_headings(tmp_path):
    labels = np.arange(80) % 4 + 10
    table = pd.DataFrame(np.eye(4)[labels - 10] * 5 + np.random.default_rng(0).normal(size=(80, 4)), columns=[*"wxyz"])
    _, model = train(
        tmp_path, "api", cl.data.from_arrays(table, labels, tasks=2, class_names={n: f"c{n}" for n in labels})
    )
    expected = model.predict(table.to_numpy(), task=1)
    assert percent(expected[labels > 11], labels[labels > 11]) > 90
    assert list(model.predict(table[[*"zyxw"]], task=1)) == list(expected)
    assert model.predict(table.iloc[2].tolist(), task=1) == model.predict(table.iloc[2], task=1) == expected[2]
    assert [model.predict(row, task=1)[0] for _, row in table[[*"zyxw"]][:8].iterrows()] == list(expected[:8])
    with pytest.raises(ValueError, match="same columns"):
        model.predict(table.rename(columns={"w": "v"}))
    with pytest.raises(ValueError, match=r"trained on \(4,\)"):
        model.predict(np.zeros((2, 5)))


def test_batch_statistics_are_named_as_the_cause(tmp_path):
    tasks = stream([0, 1], [2, 3])
    result, model = train(tmp_path, "er", cl.data.from_tasks(tasks), batch_size=32, norm="batch")
    images, labels = tasks[1][1]
    with pytest.warns(UserWarning, match="norm='batch'"):
        assert percent(model.predict(images, task=1), labels) == pytest.approx(result.accuracy[-1, 1], abs=1e-3)
    with pytest.raises(ValueError, match="norm='refreshed'"):
        model.predict(images[0], task=1)


@dataclass
class Mine(cl.Method):
    pass


def test_own_code_must_be_given_again_and_be_the_same(tmp_path):
    def make(activation=nn.ReLU):
        return nn.Sequential(nn.Flatten(), nn.Linear(72, 8), activation())

    cl.run(Mine, tiny_benchmark(), network=make, checkpoint=(path := tmp_path / "a"), **SHORT)
    assert cl.load_model(path, network=make, method=Mine).labels == [("a", "b", "c")] * 3
    for arguments, message in (
        ({"method": Mine}, "network=make_body"),
        ({"network": make}, "method=Mine"),
        ({"network": lambda: make(nn.Tanh), "method": Mine}, "no longer computes"),
        ({"network": nn.Sequential(nn.Flatten(), nn.Linear(72, 9)), "method": Mine}, "network has changed"),
    ):
        with pytest.raises(ValueError, match=message):
            cl.load_model(path, **arguments)


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("checkpoint-v1-*.ckpt")), ids=lambda path: path.stem)
def test_released_checkpoints_load(path):
    with pytest.raises(ValueError, match="as benchmark="):
        cl.load_model(path, benchmark=tiny_benchmark(seed=1))
    model = cl.load_model(path, benchmark=tiny_benchmark(), device="cpu")
    for index, task in enumerate(tiny_benchmark().tasks[:2]):
        true = np.array(task.class_names)[task.test.labels]
        assert percent(model.predict(task.test.images, index), true) == pytest.approx(
            model.result.accuracy[-1, index], abs=1e-3
        )


def test_a_table_pools_seeds_and_nothing_else():
    runs = [run("dualgpm", seed=seed) for seed in range(3)]
    others = [run("dualgpm", epsilon=0.5), run("dualgpm", tasks=2), replace(runs[0], scale="laptop"), run("api")]
    others += [run("dualgpm", benchmark=tiny_benchmark(seed=1)), run("dualgpm", class_incremental=True)]
    with pytest.warns(UserWarning, match="too small"):
        table = cl.table([*runs, runs[0], *others])
    assert list(table.seeds) == [3] + [1] * 6 and table.acc_std[1:].isna().all()
    assert table.acc[0] == pytest.approx(statistics.mean(each.acc for each in runs))
    assert table.bwt_std[0] == pytest.approx(statistics.stdev(each.bwt for each in runs))
    assert list(table.epsilon[:2]) == [0.97, 0.5] and "lr" not in table and table.scenario[0] == "task given"
    assert table.class_incremental_acc.iloc[-1] == others[-1].class_incremental_acc
    with pytest.raises(ValueError, match="nothing to tabulate"):
        cl.table([])


def test_a_table_pairs_by_seed_and_gives_students_interval():
    base, others = (
        [run(method, seed=seed, validation=0.1) for seed in seeds]
        for method, seeds in (("gpm", (0, 1, 2, 3)), ("finetune", (3, 1, 2, 9)))
    )
    table = cl.table([*base, *others, run("er", seed=8, validation=0.1)], against="gpm")
    by_seed = {each.seed: each.acc for each in base}
    low, high = stats.ttest_rel(
        [each.acc for each in others[:3]], [by_seed[s] for s in (3, 1, 2)]
    ).confidence_interval()
    np.testing.assert_allclose(
        table[["gain", "gain_interval"]], [(0, 0), ((high + low) / 2, (high - low) / 2), (np.nan,) * 2]
    )
    with pytest.raises(ValueError, match="Did you mean 'gpm'"):
        cl.table(base, against="gmp")


def test_a_table_takes_the_base_with_the_same_settings_and_refuses_a_tie():
    runs = [run(method, lr=lr, validation=0.1) for method in ("gpm", "dualgpm") for lr in (0.001, 0.1)]
    assert cl.table(runs, against="gpm").gain.tolist() == [0, 0, runs[2].acc - runs[0].acc, runs[3].acc - runs[1].acc]
    with pytest.raises(ValueError, match="Several rows of 'gpm'"):
        cl.table([*runs, run("dualgpm", validation=0.1)], against="gpm")


class FailsOnOddSeeds(cl.Method):
    def before_task(self, task):
        if self.record.__self__.seed % 2:
            raise cl.DivergenceError("It diverged.")


def test_a_table_shows_the_seeds_that_failed(tmp_path):
    jobs = [job(FailsOnOddSeeds, seed=seed, validation=0.1) for seed in range(4)]
    with ThreadPoolExecutor(1) as here:
        report = cl.sweep(
            [*jobs, job("gpm", validation=0.1), job("gpm", lr=1e9)], tmp_path, executor=here, device="cpu"
        )
    table = cl.table(report)
    assert (list(table.seeds), list(table.failed_seeds)) == ([2, 1, 0], ["1, 3", "", "0"])
    assert list(table.lr) == [0.05, 0.05, 1e9] and np.isnan(table.acc[2])
