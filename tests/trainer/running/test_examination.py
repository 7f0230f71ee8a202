import re
import shutil

import pytest
import tensorflow as tf

from configs.errors import InputError
from tests.support.commands import call
from trainer.running import cuda_libraries

needs_cuda_build = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow is built without CUDA")


@needs_cuda_build
def test_a_cuda_build_names_the_versions_that_it_needs():
    text = call("trainer.doctor").succeeded().text
    assert re.search(r"CUDA +built for 1\d\.\d", text)
    assert re.search(r"cuDNN +built for \d", text)


@needs_cuda_build
def test_a_cudnn_too_new_for_the_card_is_a_problem(monkeypatch):
    details = {"device_name": "Tesla T4", "compute_capability": (7, 5)}
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["GPU:0"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
    monkeypatch.setattr(cuda_libraries, "_loaded_version", lambda *_: "9.29")
    assert "found 9.29" in cuda_libraries.describe(cuda_libraries.CUDNN, tf)
    details.update(device_name="Tesla V100", compute_capability=(7, 0))
    with pytest.raises(InputError, match=r"V100. Run: pip install nvidia-cudnn-cu\d+==9.10.2.21"):
        cuda_libraries.describe(cuda_libraries.CUDNN, tf)
    monkeypatch.setattr(cuda_libraries, "_loaded_version", lambda *_: "9.10")
    assert "found 9.10" in cuda_libraries.describe(cuda_libraries.CUDNN, tf)


@pytest.mark.xdist_group("times_table")
def test_a_root_stands_for_its_latest_run(tiny):
    shutil.copytree(tiny.finished("times_table"), "root/model/abc")
    assert "times_table at step 20" in call("trainer.doctor", "--model_dir=root").succeeded().text
