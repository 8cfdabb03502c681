"""`python -m ctensor info` where there is a GPU."""

import re

import ctensor
from ctensor.__main__ import collect_system_info


def test_info_lists_driver_and_every_device():
    info = dict(collect_system_info())
    assert int(re.fullmatch(r"driver for (\d+)\.\d+", info["CUDA"])[1]) >= 13
    device_names = [value.partition(", capability ")[0] for name, value in info.items() if name.startswith("cuda:")]
    assert device_names == [
        ctensor.cuda.get_device_name(device_index) for device_index in range(ctensor.cuda.device_count())
    ]
    assert device_names
