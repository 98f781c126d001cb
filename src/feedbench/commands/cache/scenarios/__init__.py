"""A scenario is a real tf.data mistake. It runs as a user's builder, so no rule knows of it."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.errors import FeedbenchError, unknown_name
from feedbench.jobs import job
from feedbench.pipelines._specs import PipelineSpec
from feedbench.workloads.workload import Workload

_BUILDERS = Path(__file__).with_name("mistakes.py")


@dataclass(frozen=True)
class Scenario:
    builder: str
    history: str | None = None  # what ran before it, and left files behind
    workloads: tuple[str, ...] | None = None  # None for all
    needs_draws: bool = False


SCENARIOS = {
    "healthy": Scenario("healthy"),
    "after-repeat": Scenario("cache_after_repeat"),
    "cut-short": Scenario("pass_cut_short"),
    "augment-before": Scenario("augment_before_cache", needs_draws=True),
    "shuffle-before": Scenario("shuffle_before_cache"),
    "stale": Scenario("after_an_edit", history="run_before_the_edit"),
    "locked": Scenario("after_a_kill", history="run_until_killed"),
    "sorted-memory": Scenario("memory_cache_sorted_by_length", workloads=("speech",)),
}


def spec_of(name: str, work: Workload) -> PipelineSpec:
    """Returns a scenario as a pipeline, or refuses one that cannot happen to the workload."""
    if name not in SCENARIOS:
        raise unknown_name("scenario", str(name), SCENARIOS)
    scenario = SCENARIOS[name]
    if scenario.workloads and work.name not in scenario.workloads:
        raise FeedbenchError(
            f"The scenario {name} cannot happen to {work.name}. "
            f"Use --workload {' or '.join(scenario.workloads)}."
        )
    if scenario.needs_draws and not work.recipe.draw_bounds:
        raise FeedbenchError(
            f"The scenario {name} cannot happen to {work.name}, which augments nothing. "
            "Use --workload speech or alexnet."
        )
    return PipelineSpec(name, scenario.builder, {}, _BUILDERS)


def is_scenario(spec: PipelineSpec) -> bool:
    return spec.file == _BUILDERS


def history_of(spec: PipelineSpec) -> PipelineSpec | None:
    """Returns the function that must run before a scenario, if it has one."""
    history = SCENARIOS[spec.label].history if is_scenario(spec) else None
    return PipelineSpec(spec.label, history, {}, _BUILDERS) if history else None


@dataclass(frozen=True)
class HistoryJob:
    """Runs what came before a scenario. It is not isolated, since it is meant to leave files."""

    spec: PipelineSpec
    workload: Path
    world: int

    def run(self, context: job.Context) -> None:
        self.spec.users_function()(job.fetch(self.workload), self.world)
