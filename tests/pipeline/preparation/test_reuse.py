"""A source that grows or stays the same: what is read again, and that the result equals a fresh one."""

import io
import os
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from configs.errors import InputError
from configs.loader import load_config
from pipeline.console.processes import module_command
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.formats import decoding
from pipeline.preparation import build
from pipeline.sources.source import locate
from tests.support.commands import snapshot
from tests.support.pictures import encoded, picture, prepare, write

SMALL = ["--set=data.size=32", "--set=data.shard_megabytes=0.02", "--direct_num_workers=1"]
SMALL += ["--set=data.keep_aspect=false"]  # It reads a sample of the files.


def photos(numbers):
    return {f"{'bc'[n % 2]}/{n}.jpg": encoded(picture(n, 36, 48), "JPEG") for n in numbers}


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are read whole from now on."""
    names, read_bytes = [], storage.read_bytes

    def spy(path, start=0, length=None):
        names.extend([os.path.basename(path)] * (length is None))
        return read_bytes(path, start, length)

    monkeypatch.setattr(storage, "read_bytes", spy)
    return names


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that are decoded from now on."""
    names, decode = [], decoding.decode
    monkeypatch.setattr(
        decoding, "decode", lambda content, **named: names.append(named["name"]) or decode(content, **named)
    )
    return lambda: sorted(os.path.basename(name) for name in names if "/" in name), names.clear


def dataset_files(folder):
    return {name: content for name, content in snapshot(folder).items() if not str(name).startswith("cache/")}


def spoil(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("preset", ["images", "photos"])
def test_only_new_and_edited_files_are_decoded_and_the_result_equals_a_fresh_one(preset, decoded):
    config = [f"--config={preset}", *SMALL]
    deep = imagecodecs.png_encode(picture(99).astype(np.uint16) * 250)
    source = write("source", photos(range(40)) | {"b/deep.png": deep, "b/empty.jpg": b""})
    prepare(source, config=config).succeeded()
    (source / "b/deep.png").unlink()
    write(source, {"a/new class.jpg": photos([50])["b/50.jpg"], "b/2.jpg": photos([52])["b/52.jpg"]})
    shutil.copy(source / "c/1.jpg", source / "c/copy.jpg")
    decoded[1]()
    prepare(source, config=config).succeeded()
    assert decoded[0]() == ["2.jpg", "empty.jpg", "new class.jpg"]
    prepare(source, config=config, data_dir="fresh").succeeded()
    assert dataset_files("data") == dataset_files("fresh")

    spoil(next(Path("data").glob("*/train-00000.tfrecord")))
    spoil(max(Path("data").glob("cache/*/*.bin"), key=os.path.getsize))
    spoil(min(Path("data").glob("cache/*/*.npz"), key=os.path.getsize))
    assert "corrupt" in prepare(source, config=config).succeeded().text
    assert dataset_files("data") == dataset_files("fresh")


def test_a_folder_named_for_its_fingerprint_draws_on_its_siblings(reads):
    config = load_config("images", ["data.source=source"])
    for numbers in (range(10), [10]):
        write("source", photos(numbers))
        reads.clear()
        build.prepare(config, f"root/data/{build.fingerprint(locate(config), config)[:12]}")
    assert [name for name in reads if name.endswith(".jpg")] == ["10.jpg"]


def test_untouched_shards_are_not_read_but_damage_that_a_reader_finds_is_repaired(reads):
    config = ["--config=images", *SMALL]
    prepare(write("source", photos(range(10))), config=config).succeeded()
    shard = next(Path("data").glob("*/train-00000.tfrecord"))
    spoil(shard)
    later = shard.stat().st_ctime_ns + 1
    os.utime("data/manifest.json", ns=(later, later))  # As if the disk had done it, which changes no time.
    reads.clear()
    assert "up to date" in prepare("source", config=config).succeeded().text
    assert not [name for name in reads if name.endswith((".tfrecord", ".jpg"))]
    with pytest.raises(InputError, match=shard.name):
        Dataset.open("data").verify()
    assert "corrupt" in prepare("source", config=config).succeeded().text
    Dataset.open("data").verify()


@pytest.mark.full
def test_worker_processes_are_quiet_and_ignore_a_users_own_pipeline_file():
    source, config = write("source", photos(range(300))), ["--config=photos", *SMALL[:2]]
    prepare(source, config=config).succeeded()
    Path("pipeline.py").write_text("raise SystemExit('this is not Shardline')")
    flags = ["--direct_num_workers=2", "--direct_running_mode=multi_processing", "--data_dir=processes"]
    words = [*module_command("pipeline.prepare"), *config, f"--source={source}", *flags]
    text = subprocess.check_output(words, stderr=subprocess.STDOUT, text=True)
    assert len(text.splitlines()) < 10, text
    for folder in (*Path().glob("*/cache/features-*"), *Path().glob("*/cache/likeness-*")):
        shutil.rmtree(folder)  # Each of Beam's calls writes a pack of its own. test_extraction.py compares the values.
    assert snapshot("processes") == snapshot("data")


@pytest.mark.parametrize("name", ["b/2.jpg", "labels.csv", "source.zip"])
@pytest.mark.parametrize("mishap", ["vanishes", "changes"])
def test_a_file_that_is_away_for_a_moment_leaves_no_damage(name, mishap, monkeypatch):
    table = "\n".join(["file,site", *(f"{own},{own[0]}" for own in photos(range(20)))]).encode()
    source = write("source", photos(range(20)) | {"labels.csv": table})
    if name == "source.zip":
        source = Path(shutil.make_archive("source", "zip", "source"))
    path = source if source.is_file() else source / name
    content, read_contents = path.read_bytes(), build.read_contents

    def disturbed(*arguments):
        path.unlink()
        if mishap == "changes":
            path.write_bytes(content if source.is_file() else photos([52])["b/52.jpg"])
        return read_contents(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(build, "read_contents", disturbed)
        prepare(source, config=["--config=images", *SMALL]).refused(name)
    assert not Path("data/manifest.json").exists()
    path.write_bytes(content)
    prepare(source, config=["--config=images", *SMALL]).succeeded()
    assert sum(map(Dataset.open("data").count, ("train", "val"))) == 20


def test_files_that_lacked_a_decoder_are_read_once_it_is_installed(monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(picture(50))).save(file := io.BytesIO())
    source = write("source", photos(range(20)) | {"b/phone.heic": file.getvalue()})
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "has_heic", lambda: False)
        assert "pillow-heif" in prepare(source, config=["--config=images", *SMALL]).succeeded().text
    assert "left out" not in prepare(source, config=["--config=images", *SMALL]).succeeded().text
