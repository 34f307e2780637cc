"""The results of a run, which are saved after every trial."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

# The keys workload, system, settings, round and trial_seconds; then error, or the measurements.
TrialResult = dict[str, Any]


@dataclass
class Results:
    order_count: int
    environment: dict[str, str] = field(default_factory=dict)
    trials: list[TrialResult] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        temporary_path = path.with_name(f"{path.name}.tmp")
        temporary_path.write_text(json.dumps(asdict(self), indent=1))
        temporary_path.replace(path)

    def select_trials(self, workload: str, system: str) -> list[TrialResult]:
        return [t for t in self.trials if (t["workload"], t["system"]) == (workload, system)]

    def select_best_trials(self, workload: str, system: str) -> list[TrialResult]:
        """Return the valid trials of the settings that had the highest rate in their first."""
        by_settings: dict[str, list[TrialResult]] = {}
        for trial in self.select_trials(workload, system):
            if "error" not in trial:
                by_settings.setdefault(trial["settings"], []).append(trial)
        return max(by_settings.values(), key=lambda trials: trials[0].get("rate", 0), default=[])

    def compute_median(self, workload: str, system: str, metric: str) -> float | None:
        trials = self.select_best_trials(workload, system)
        values = [trial[metric] for trial in trials if metric in trial]
        return statistics.median(values) if values else None
