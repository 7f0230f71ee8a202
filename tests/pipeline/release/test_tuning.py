"""`shardline tune`, on tiny real runs."""

import csv
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.errors import InputError
from configs.loader import load_config
from pipeline.artifacts import config_files, searches, trials
from pipeline.artifacts.saved_run import checkpoint_steps
from pipeline.console import processes
from pipeline.files import buckets
from pipeline.release.tuning import space, study
from tests.support import photos
from tests.support.commands import call, finish, run_here, start, wait_until
from tests.support.presets import PRESETS

RATE = "optimizers.main.learning_rate"
TABLE = [
    "--config=times_table",
    "--engine=strategy",
    "--set=runtime.xla=false",
    "--set=data.val_fraction=0.2",
    "--set=train.batch_per_replica=16",
    "--set=schedule.total_steps=200",
    f"--set={RATE}=0.05",
    "--set=gate.beat_baseline=false",
]


def tune(*flags, root="root"):
    return call("pipeline.tune", *TABLE, f"--root={root}", *flags)


def statuses(root="root"):
    return [trial.result.status for trial in searches.Search.load(root).trials]


def scripted(monkeypatch, *rates):
    monkeypatch.setattr(study.Study, "propose", lambda self, number: {RATE: rates[number - 1]})
    return [f"--search={RATE}=choice:{','.join(rates)}", f"--trials={len(rates) + 1}"]


@pytest.mark.slow
def test_val_chooses_hopeless_trials_stop_a_diverged_one_is_passed_over_and_the_best_is_served_as_it_is(
    calls, monkeypatch
):
    flags = scripted(monkeypatch, "0.2", "1e30", "1e-7")
    text = tune(*flags, "--result_file=result.json").succeeded().text
    search = searches.Search.load("root")
    assert statuses() == ["finished", "finished", "diverged", "stopped early"]
    assert search.trials[0].settings == {RATE: "0.05"} and "0 (defaults)" in text
    assert checkpoint_steps(f"root/model/{search.trials[3].run}")[-1] == 50
    scores = {t.number: json.loads(Path("root/model", t.run, "metrics.json").read_text()) for t in search.trials[:2]}
    assert {own["split"] for own in scores.values()} == {"val"}
    pick = max if search.best.result.higher_is_better else min
    assert search.best.number == pick(scores, key=lambda number: scores[number]["metrics"][search.metric])
    assert json.loads(Path("result.json").read_text())["trial"] == search.best.number
    rows = list(csv.DictReader(Path("root/tuning/trials.csv").read_text().splitlines()))
    assert [row[RATE] for row in rows] == ["0.05", "0.2", "1e30", "1e-7"] and rows[2]["reason"]
    page = Path("root/report.html").read_text()
    assert 'id="search"' in page and "A search pushes nothing" in page and "<svg" in page.partition('id="search"')[2]
    assert not Path("root/serving").exists() and not list(Path("root").glob("model/*/export"))
    assert len(list(Path("root/data").iterdir())) == 1

    call("pipeline.clean", "--root=root", "--yes").succeeded()
    assert [path.name for path in Path("root/model").iterdir()] == [search.best.run]
    calls.clear()
    tune(*flags).succeeded()
    assert not calls and searches.Search.load("root").trials == search.trials

    best = load_config("root/tuning/best.yaml")
    assert best.optimizers["main"].learning_rate == float(search.best.settings[RATE])
    call("pipeline.run", "--config=root/tuning/best.yaml", "--root=root", "--engine=strategy").succeeded()
    lineage = json.loads(Path("root/serving/1/assets.extra/lineage.json").read_text())
    assert lineage["run"] == search.best.run and lineage["metrics"] == scores[search.best.number]["metrics"]
    assert 'id="search"' in Path("root/report.html").read_text()


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--set=data.val_fraction=0", "this data has none"),
        ("--split=test", "Remove --split=test"),
        ("--search=model.widht=int:1:3", "model.width"),
        ("--search=model.width=int:0:3", "model.width=int:0:3 holds a value that cannot be used"),
        ("--search=model.width=float:1:3", "takes whole numbers"),
        ("--search=model.width=int:1.5:3", "two whole numbers"),
        (f"--search={RATE}=log:0:1", "above 0"),
        (f"--search={RATE}=float:2:1", "the lower one first"),
        (f"--search={RATE}=float:nan:1", "finite"),
        (f"--search={RATE}=uniform:1:2", "KEY=log:LO:HI"),
        (f"--search={RATE}=choice:1,,2", "empty choice"),
        ("--trials=0", "--trials"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_any_training(flag, phrase, calls):
    tune(flag).refused(phrase)
    assert not calls


def test_a_key_that_changes_val_is_refused(calls):
    tune("--search=data.val_fraction=choice:0.4,0.5", "--trials=2").refused("changes which examples are in val")


def test_failures_of_the_machine_use_up_no_search(monkeypatch):
    def run_module(module, arguments):
        model_dir = next(word for word in arguments if word.startswith("--model_dir=")).partition("=")[2]
        if is_broken and "trial-0" not in model_dir:
            raise processes.ChildFailedError(137, "It was killed.")
        trials.Result(status="finished", metric="mse", rank=1).save(model_dir)

    monkeypatch.setattr(processes, "run_module", run_module)
    is_broken = True
    tune("--trials=6").refused("It was killed", code=137)
    assert statuses() == ["finished", "failed", "failed", "unfinished"]
    is_broken = False
    tune("--trials=6").succeeded()
    assert statuses() == ["finished", "failed", "failed", *["finished"] * 3]


@pytest.mark.full
def test_two_workers_share_a_search_and_one_finishes_the_trial_of_the_other_when_it_is_killed():
    flags = [*TABLE, "--root=root", "--trials=3", f"--search={RATE}=log:0.03:0.2"]
    workers = [start("pipeline.tune", *flags, start_new_session=True) for _ in range(2)]
    try:
        wait_until(lambda: searches.Search.load("root") and len(searches.Search.load("root").trials) >= 2, workers[0])
        wait_until(lambda: len(list(Path("root").glob("model/*/config.*"))) >= 2 or "finished" in statuses())
        os.killpg(workers[0].pid, signal.SIGKILL)
        with next(Path("root/tuning").glob("*/journal.log")).open("ab") as journal:
            journal.write(b'{"op_code":8,"worker')  # As a kill in the middle of a write leaves it.
        texts = finish(workers[0]).text, finish(workers[1]).succeeded().text
    finally:
        for worker in workers:
            worker.kill()
    assert all("\nTrial " in text for text in texts)
    assert "unfinished" not in statuses() and len(statuses()) == 3
    assert len(list(Path("root/model").iterdir())) == 3


@pytest.mark.slow
def test_photos_own_space_shares_one_set_of_features_and_never_sees_test(calls):
    photos.class_folders("source", train=(6, 6, 6), val=(3, 3, 3), test=(2, 2, 2))
    text = (
        call("pipeline.tune", *photos.small(steps=20), "--source=source", "--root=root", "--trials=2").succeeded().text
    )
    assert "model.penalties" in text and text.count("Computing the frozen features") == 1
    assert not list(Path("root").glob("model/*/evaluations/test"))


@pytest.mark.slow
def test_in_a_bucket_an_interrupted_search_goes_on_and_its_best_config_is_read_where_it_lies(cloud, monkeypatch):
    def run_module(module, arguments):
        ran.append(next(word for word in arguments if word.startswith("--model_dir=")).partition("=")[2])
        if len(ran) == 2:
            raise processes.ChildFailedError(75)
        trials.Result(status="finished", metric="mse", rank=1 / len(ran)).save(ran[-1])

    ran, root = [], cloud.url("root")
    monkeypatch.setattr(processes, "run_module", run_module)
    assert tune("--trials=3", root=root).code == 75
    tune("--trials=3", root=root).succeeded()
    assert len(ran) == 4 and ran[1] == ran[2] and statuses(root) == ["finished"] * 3
    best = load_config(config_files.local_name(f"{root}/tuning/best.yaml"))
    assert best.optimizers["main"].learning_rate == float(searches.Search.load(root).trials[2].settings[RATE])


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_workers_that_race_never_take_the_same_trial(place, request):
    folder = request.getfixturevalue("cloud").url("search") if place == "bucket" else "search"

    def work(name):
        own, taken = study.Study(folder, space.parse(["x=int:0:9"]), 0, name), []
        while (number := own.take(6, lambda: set("abc"))) is not None:
            own.end(searches.Trial(number=number, run="", settings={}, result=trials.Result(status="failed")))
            taken.append(number)
        return taken

    with ThreadPoolExecutor(3) as pool:
        assert sorted(number for taken in pool.map(work, "abc") for number in taken) == list(range(6))


def sampled(texts, rank, count):
    own = study.Study("search", space.parse(texts), 0, "worker")
    while (number := own.take(count, set)) is not None:
        settings = own.propose(number)
        result = trials.Result(status="finished", rank=rank(settings))
        own.begin(trial := searches.Trial(number=number, run=str(number), settings=settings, result=result))
        own.end(trial)
    return own.trials()


def test_the_sampler_learns_from_the_scores():
    ranks = [trial.result.rank for trial in sampled(["x=float:0:100"], lambda own: abs(float(own["x"]) - 70), 25)]
    assert sorted(ranks[10:])[7] < 12  # At random, the median would be 25.


def test_a_small_space_is_used_up_before_anything_is_repeated():
    found = sampled(["x=choice:a,[1,2]", "y=int:1:4"], lambda own: float(own["y"]), 8)
    assert len({tuple(trial.settings.values()) for trial in found}) == 8


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_has_a_space_that_holds_its_defaults(preset):
    config = load_config(preset)
    ranges = space.for_config(config, [])
    for key, text in space.defaults(config, ranges).items():
        own = ranges[key]
        assert text in own.words if own.kind == "choice" else own.ends[0] <= float(text) <= own.ends[1], key


@given(st.floats(1e-12, 1e6), st.floats(1.0001, 1e6), st.floats(0, 1))
def test_a_drawn_number_is_spelled_within_its_range_and_near_itself(low, ratio, share):
    (values,) = space.parse([f"x=log:{low!r}:{low * ratio!r}"]).values()
    drawn = low + share * (low * ratio - low)
    spelled = space.apply(load_config("times_table"), {RATE: values.spell(drawn)}).optimizers["main"].learning_rate
    assert low <= spelled <= low * ratio and abs(spelled - drawn) <= 0.06 * (low * ratio - low)


@given(st.text("=:,[]{}logintchoice01.-e "))
def test_any_text_is_a_range_that_reads_back_or_is_refused(text):
    for kind in ("log", "float", "int", "choice"):
        try:
            ranges = space.parse([f"x={kind}:{text}"])
        except InputError:
            continue
        assert space.parse([f"x={ranges['x']}"]) == ranges


@pytest.mark.slow
def test_two_workers_on_one_bucket_outlast_each_others_writes(cloud, monkeypatch):
    """Another worker takes the dataset's lock and makes it, and later gets in between two writes of the table."""
    run_here(monkeypatch)
    write, collided = buckets.write, set()

    def contested(path, content, *more):
        name = path.rpartition("/")[2]
        if name in (".lock", "trials.csv", "report.html") and name not in collided:
            collided.add(name)
            if name == ".lock":
                tune("--trials=1", root=cloud.url("root")).succeeded()
            raise buckets.ConflictError(f"Another job wrote {path} at the same moment.")
        write(path, content, *more)

    monkeypatch.setattr(buckets, "write", contested)
    tune("--trials=2", root=cloud.url("root")).succeeded()
    assert len(collided) == 3 and len(statuses(cloud.url("root"))) == 2


@pytest.mark.full
def test_two_workers_that_start_together_on_one_bucket_both_finish(cloud):
    flags = [*TABLE, f"--root={cloud.url('root')}", "--trials=4"]
    workers = [start("pipeline.tune", *flags) for _ in range(2)]
    assert all("is the best" in finish(worker).succeeded().text for worker in workers)
    assert len(statuses(cloud.url("root"))) == 4
