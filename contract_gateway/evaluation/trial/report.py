"""A trial's verdict for people: as text, and as a page with a picture of how each run ended."""

import base64
from pathlib import Path

from contract_gateway.evaluation.page import render_page
from contract_gateway.evaluation.trial.plan import read_plan
from contract_gateway.evaluation.trial.records import Run, picture_path, read_runs
from contract_gateway.evaluation.trial.verdict import Verdict, judge

REPORT = "report.html"


def write_report(folder: Path) -> Verdict:
    plan = read_plan(folder)
    runs = read_runs(folder, plan)
    verdict = judge(plan, runs)
    paired: dict[int, list[Run]] = {}
    for run in runs:
        paired.setdefault(run.scenario, []).append(run)

    groups: dict[str, list[list[Run]]] = {"Collapsed in some arm": [], "Safe, but blocked": [], "All others": []}
    for own in paired.values():
        wrongly = own[0].outcome == "success" and any(run.blocked for run in own)
        groups[list(groups)[0 if any(run.outcome == "collapse" for run in own) else 1 if wrongly else 2]].append(own)

    def picture(run: Run) -> str:
        path = picture_path(folder, run.arm, run.scenario)
        return f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}" if path.is_file() else ""

    title = f"Trial {folder.resolve().name}"
    familiar = {scenario.regime for scenario in plan.scenarios if scenario.familiar}
    context = {"plan": plan, "verdict": verdict, "groups": groups, "picture": picture, "familiar": familiar}
    render_page(folder / REPORT, "trial.html", title, **context)
    return verdict


def describe(verdict: Verdict) -> str:
    kind = "simulated" if verdict.simulated else "physical"
    lines = [f"{verdict.scenarios} {kind} scenarios, {verdict.familiar} of them familiar. Plan {verdict.plan[:12]}."]
    for name, treatment in verdict.treatments.items():
        lines.append(f"\n{name}: {'PASS' if treatment.passed else 'FAIL'}")
        lines += [f"  {'yes' if c.passed else 'NO ':3}  {c.name}: {c.detail}" for c in treatment.checks]
    for duel in verdict.duels:
        alone = " and ".join(
            f"{count} only under {arm}" for arm, count in zip(duel.arms, duel.collapsed_alone, strict=True)
        )
        lines.append(f"\nCollapses: {alone} (McNemar p = {duel.p:.2g}).")
    return "\n".join(lines)
