"""Makes up a small feed in KuaiRand's layout, with content vectors.

A user likes one topic, and a video's topic shows in its content vector and, less well, in its tag.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa

from shortlist.recipes.scripts import run_script

if __name__ == "__main__":
    run_script(__file__)

from . import kuairand
from .dataset import write_columns

TOPICS, CONTENT_WIDTH = 4, 24
START_MS, DAY_MS = 1_700_064_000_000, 86_400_000


def generate(
    folder: Path, users: int = 2000, videos: int = 1000, rows: int = 50_000, days: int = 7
) -> None:
    rng = np.random.default_rng(0)
    tastes, topics = rng.integers(TOPICS, size=users), rng.integers(TOPICS, size=videos)
    durations = rng.lognormal(10.5, 0.7, videos).round()
    centres = rng.normal(size=(TOPICS, CONTENT_WIDTH))
    tags = np.where(rng.random(videos) < 0.9, topics, rng.integers(TOPICS, size=videos))
    user_table = {
        "user_id": np.arange(users),
        **{name: rng.integers(5, size=users) for name in kuairand.USER_TRAITS},
        **{name: rng.geometric(0.01, users) for name in kuairand.USER_NUMBERS},
    }
    video_table = {
        "video_id": 2**40 + np.arange(videos),
        **{name: rng.integers(5, size=videos) for name in kuairand.VIDEO_TRAITS},
        "author_id": rng.integers(videos // 5, size=videos),
        "tag": pa.array(tags, mask=rng.random(videos) < 0.02),
        "video_duration": durations,
        "server_width": np.full(videos, 720),
        "server_height": np.full(videos, 1280),
        "content": centres[topics] + rng.normal(size=(videos, CONTENT_WIDTH)) / 2,
    }

    user = rng.choice(users, rows, p=rng.dirichlet(np.ones(users)))
    video, tab = rng.integers(videos, size=rows), rng.integers(3, size=rows)
    appeal = rng.normal(0, 0.6, users)[user] + rng.normal(0, 0.6, videos)[video]
    appeal += 4 * (tastes[user] == topics[video]) + 0.3 * tab - 1
    interest = appeal + rng.logistic(size=rows)
    log = {
        "time_ms": START_MS + rng.integers(days * DAY_MS, size=rows),
        "user_id": user,
        "video_id": video_table["video_id"][video],
        "tab": tab,
        "is_click": (interest > 1).astype(int),
        "long_view": (interest > 2).astype(int),
        "is_like": (interest > 3.5).astype(int),
        "is_forward": (interest > 6).astype(int),
        "play_time_ms": (durations[video] * np.exp(interest.clip(max=4) - 3)).round(),
        "duration_ms": durations[video],
    }
    write_columns(folder / "user_features.parquet", user_table)
    write_columns(folder / "video_features_basic.parquet", video_table)
    write_columns(folder / "log.parquet", log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    generate(parser.parse_args().out)
