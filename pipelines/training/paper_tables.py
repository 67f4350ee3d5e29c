"""Tables 1 to 4 of Rochan, Reddy, Ye and Wang (ECCV 2020), from whatever videos the user has."""

from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from reelpick.models.factory import check_design
from reelpick.pipelines.datasets import read_labels
from reelpick.pipelines.evaluate import Evaluation, evaluate
from reelpick.pipelines.materials import Materials, find_videos
from reelpick.pipelines.predict import predict, predict_baseline
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.training.trainer import Plan, Trainer
from reelpick.schemas.errors import InputError
from reelpick.schemas.examples import DataSet
from reelpick.storage.model_folder import is_model, read_card

_TABLE_1 = ("fcsn", "h-fcsn", "fcsn-aggregate", "h-fcsn-aggregate", "adaptive-h-fcsn-attn", "adaptive-h-fcsn")
_CAPPED = ("h-fcsn-aggregate", "adaptive-h-fcsn")
_NORMALISED = ("h-fcsn", "h-fcsn-aggregate")

Labelled = tuple[Path, Path]  # Labels, and the folder of their videos.


class PaperTables:
    def __init__(self, trainer: Trainer, plan: Plan, out: Path, testing: Labelled, summe: Labelled | None) -> None:
        """`plan` gives the scale, seed and recipe of every model."""
        check_design(plan.design)
        self._trainer, self._plan, self._out = trainer, plan, out
        self._testing, self._summe = self._read(testing), summe and self._read(summe)
        self._cell = cache(self._test)
        self.unreadable: dict[str, InputError] = {}

    def make(self) -> str:
        wanted = [self._model(arch) for arch in _TABLE_1] + [self._model(arch, fixed=True) for arch in _NORMALISED]
        wanted += [self._model(arch, most=most) for arch in _CAPPED for most in (1, 5)]
        if missing := {folder: plan for folder, plan in wanted if not _is_trained(folder, plan)}:
            self._trainer.train(missing)
        data, paths = self._testing
        present = [example for example in data.examples if example.video_id in paths]
        chance = DataSet(data.kind, present)
        cell = self._cell
        lines = [f"mAP (%) in 5 s blocks, interpolated, on {len(present)} of {len(data.examples)} test users"]
        lines += _table(
            "Table 1: methods",
            ["mAP"],
            {"random": [_show(evaluate(chance, predict_baseline(chance, "random", self._plan.seed)))]}
            | {arch: [cell(arch)] for arch in _TABLE_1},
        )
        lines += _table(
            "Table 2: affine parameters",
            ["fixed", "learned", "from the history"],
            {arch: [cell(arch, fixed=True), cell(arch), ""] for arch in _NORMALISED}
            | {"adaptive-h-fcsn": ["", "", cell("adaptive-h-fcsn")]},
        )
        lines += _table(
            "Table 3: history size in training",
            ["0", "1", "5", "all"],
            {"h-fcsn": [cell("h-fcsn"), "", "", ""]}
            | {a: ["", cell(a, most=1), cell(a, most=5), cell(a)] for a in _CAPPED},
        )
        if self._summe:
            summary = _show(self._evaluate(self._out / "h-fcsn", *self._summe), "f_score")
            lines += _table("Table 4: all of SumMe, not trained on", ["F-score"], {"h-fcsn": [summary]})
        return "\n".join(lines)

    def _read(self, labelled: Labelled) -> tuple[DataSet, dict[str, Path]]:
        data = read_labels(labelled[0])
        return data, find_videos(labelled[1], data)

    def _model(self, arch: str, *, fixed: bool = False, most: int | None = None) -> tuple[Path, Plan]:
        plan = replace(self._plan, design=replace(self._plan.design, arch=arch, fixed_affine=fixed), max_history=most)
        return self._out / f"{arch}{'-fixed' * fixed}{f'-history-{most}' if most else ''}", plan

    def _test(self, arch: str, *, fixed: bool = False, most: int | None = None) -> str:
        return _show(self._evaluate(self._model(arch, fixed=fixed, most=most)[0], *self._testing))

    def _evaluate(self, folder: Path, data: DataSet, paths: dict[str, Path]) -> Evaluation:
        data = replace(data, skipped=Counter())
        scorer = Scorer.load(folder, self._trainer.spec, equivalent=self._trainer.equivalent_specs)
        materials = Materials(paths, self._trainer.features)
        evaluation = evaluate(data, predict(data, materials, scorer))
        self.unreadable |= {error.path: error for error in materials.unreadable}
        return evaluation


def _is_trained(folder: Path, plan: Plan) -> bool:
    if not is_model(folder):
        return False
    card = read_card(folder)
    same_recipe = plan.changes.items() <= card.metrics["recipe"].items()
    if (card.design, card.metrics["seed"]) != (plan.design, plan.seed) or not same_recipe:
        raise InputError(folder, "was trained with other settings: choose another --out")
    return True


def _show(evaluation: Evaluation, metric: str = "map_paper") -> str:
    figure = evaluation.metrics[metric]
    return f"{figure.value:.1f} ({figure.low:.1f} to {figure.high:.1f})"


def _table(title: str, columns: list[str], rows: dict[str, list[str]]) -> list[str]:
    cells = [["Method", *columns], ["---"] * (len(columns) + 1), *([name, *row] for name, row in rows.items())]
    return ["", title, "", *(f"| {' | '.join(row)} |" for row in cells)]
