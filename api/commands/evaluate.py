"""Measure a model against labels: PHD-GIFs' CSV, SumMe, TVSum or YouTube Highlights."""

import argparse
import json
from dataclasses import asdict

from reelpick.commands.common import add_detector_arguments, detector_from, report_gaps, whole_number
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.paths import local_path

_BASELINES = ("random", "position", "crowd")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "labels", type=local_path, metavar="LABELS", help="a CSV of GIFs, or a data set's file or folder"
    )
    parser.add_argument("--videos", type=local_path, metavar="DIR", help="files named by their ids")
    parser.add_argument("--seed", type=whole_number(0), default=0, help="of `--model random`")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    add_detector_arguments(parser, also=f", or one that needs no videos: {', '.join(_BASELINES)}")


def run(options: argparse.Namespace) -> int:
    from reelpick.pipelines.datasets import read_labels
    from reelpick.pipelines.evaluate import TITLES, evaluate
    from reelpick.pipelines.materials import Materials, find_videos
    from reelpick.pipelines.predict import predict, predict_baseline

    data = read_labels(options.labels)
    unreadable: list[InputError] = []
    if options.model in _BASELINES:
        model, predictions = options.model, predict_baseline(data, options.model, options.seed)
    elif options.videos:
        paths, detector = find_videos(options.videos, data), detector_from(options)
        materials = Materials(paths, detector.features, detector.extractor.videos_at_once)
        model, predictions = detector.scorer.version, predict(data, materials, detector.scorer)
        unreadable = materials.unreadable
    else:
        raise ReelpickError(f"give --videos, or a --model that needs none: {', '.join(_BASELINES)}")
    try:
        result = evaluate(data, predictions)
    finally:
        status = report_gaps(unreadable, data)
    if options.json:
        print(json.dumps({"model": model, **asdict(result), "skipped": +data.skipped, "kept": +data.kept}))
    else:
        print(f"{model} on {result.examples} examples, in per cent with 95% intervals")
        for name, figure in result.metrics.items():
            print(f"  {TITLES[name]:32}{figure.value:5.1f}  ({figure.low:.1f} to {figure.high:.1f})")
    return status
