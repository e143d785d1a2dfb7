"""Writes runs with chosen verdicts, through the real store."""

import random

import anyio
import msgspec

from vakra_engine.data.records import Call, TaskKey
from vakra_engine.store.info import RunInfo
from vakra_engine.store.records import Check, Evidence, ModelTurn, Step, Traits, Trajectory, Usage, Verdict
from vakra_engine.store.writer import RunWriter

CAUSES = ["argument_value"] * 5 + ["tool_selection"] * 4 + ["final_response"] * 3
CAUSES += [
    "stopped_early",
    "stopped_early",
    "tool_hallucination",
    "argument_omission",
    "call_order",
    "step_limit",
]


def result(uuid, outcome="pass", *, capability=2, domain="books", trial=0, verdict=None, **trajectory):
    """A trajectory and its verdict. `verdict` holds more of its fields. No `outcome`, no verdict."""
    fields = {"query": f"Question {uuid}?", "ending": "server_error" if outcome == "error" else "answered"}
    cause = {"fail": "final_response", "error": "server_error"}.get(outcome)
    return (
        Trajectory(TaskKey(capability, domain, str(uuid)), trial, **fields | trajectory),
        Verdict(outcome, **{"matched": outcome == "pass", "cause": cause, **(verdict or {})})
        if outcome
        else None,
    )


def store_run(folder, results, **info):
    results = list(results)
    defaults = {"label": folder.name, "agent": "react", "model": "a-model", "rules": "corrected"}
    defaults |= {"suite": str(folder.parent / "suite"), "planned": len(results)}
    defaults["trials"] = 1 + max((trajectory.trial for trajectory, _ in results), default=0)

    async def write():
        async with RunWriter.open(folder, msgspec.convert(defaults | info, RunInfo)) as writer:
            for trajectory, verdict in results:
                await writer.add(trajectory, verdict)

    anyio.run(write)
    return folder


def varied_results(tasks, *, trials=1, domains=8, skill=0.6, seed=0):
    """Results of every capability, verdict and kind of task. The tasks are the same for any seed."""
    luck = random.Random(seed)
    for number in range(tasks):
        kind = random.Random(number)
        capability, domain, hops = kind.randint(1, 4), f"domain_{kind.randrange(domains)}", kind.randint(1, 5)
        traits = _traits(capability, hops, kind)
        uuid = f"{kind.getrandbits(48):012x}-{kind.getrandbits(48):012x}"
        gold = tuple(
            Step(
                f"get_orders_{hop}", {"year": 1990 + hop, "city": "Oslo"}, f'{{"orders": [{number}, {hop}]}}'
            )
            for hop in range(hops)
        )
        for trial in range(trials):
            passes = luck.random() < skill + (3 - hops) / 12
            outcome = "pass" if passes else luck.choices(["fail", "undecided", "error"], [20, 2, 1])[0]
            usage = Usage(luck.randint(900, 9000), luck.randint(20, 400), luck.random() / 100, hops + 1)
            steps, verdict = (gold, {}) if outcome != "fail" else _wrong_last_call(gold, luck.choice(CAUSES))
            yield result(
                uuid,
                outcome,
                capability=capability,
                domain=domain,
                trial=trial,
                verdict={"traits": traits, "gold_steps": gold, "gold_answer": f"[[{number}]]", **verdict},
                query=f"How many orders did customer {number} place in Oslo after {1990 + hops}?",
                answer=f"The customer placed {number + (not passes)} orders in that period.",
                steps=steps,
                turns=(ModelTurn(reasoning="The year narrows the orders down.", usage=usage),),
                usage=usage,
                duration_s=luck.lognormvariate(1, 0.6),
            )


def _traits(capability, hops, kind):
    if capability == 1:
        return Traits(chain_length=hops, family=kind.choice(["slot_filling", "selection"]))
    if capability < 4:
        return Traits(hops=hops if capability == 3 else 1)
    return Traits(
        hops=hops,
        source_mix=kind.choice(["api", "documents", "both"]),
        policy_form=kind.choice([None, "retrievers_only", "no_retrievers"]),
        should_refuse=kind.random() < 0.15,
    )


def _wrong_last_call(gold, cause):
    right, last = gold[-1], len(gold) - 1
    wrong = Step(right.name, {**right.arguments, "city": "Olso"}, '{"orders": []}')
    expected, actual = Call(right.name, right.arguments), Call(wrong.name, wrong.arguments)
    evidence = Evidence("The city was 'Olso', where gold has 'Oslo'.", last, last, expected, actual)
    checks = (Check("match", "fail", "Gold's last result is not among the agent's."),)
    return (*gold[:-1], wrong), {"cause": cause, "evidence": evidence, "checks": checks}
