"""Six published studies, each by one `import` and one `gaps`, beside what their authors or a regression found.

The files are in the `studies` folder of ACTIONGAP_TEST_DATA. An effect agrees if its interval holds the known figure,
excludes 0 as the known interval does, and is not much wider than that.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import PUBLIC_DATA, command, report, run_parts

STUDIES = PUBLIC_DATA / "studies"
TRAINING = "--obs age,educ,black,hisp,marr,nodegree,re74,re75 --action treat --reward re78 --horizon 1"
MOST_WIDTH = 1.25


def answer(table: Path | str, flags: str, versus: str = "0") -> dict[str, Any]:
    dataset = f"{Path(table).stem}.parquet"
    command("import", table, dataset, *flags.split())
    found, seconds, _ = command("gaps", dataset, "--gamma", 1, "--versus", versus)
    print(f"{Path(table).name}, in {seconds:.1f} s")
    for each in found["findings"]:
        print(f"  Found: {each['when']}, {each['action']} gains {described(each['gain'], each['interval'])}")
    return found


def described(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.4g} ({interval[0]:.4g} to {interval[1]:.4g})"


def agrees(what: str, average: dict[str, Any], known: float, interval: tuple[float, float]) -> Iterator[bool]:
    if average["interval"] is None:
        yield report(f"  {what} is given", False, least=1)
        return
    low, high = average["interval"]
    print(f"  {what}: {described(average['estimate'], (low, high))}, against {described(known, interval)}")
    yield report("  It holds the known figure, and not 0", 0 < low <= known <= high, least=1)
    yield report("  Its width over the known one's", (high - low) / np.ptp(interval), most=MOST_WIDTH)


def incentives() -> Iterator[bool]:
    """Thornton 2008."""
    flags = "--obs distvct,age --action any --reward got --cluster villnum --horizon 1"
    (effect,) = answer(STUDIES / "thornton_hiv.dta", f"{flags} --drop-incomplete --missing indicate")["effects"]
    return agrees("Any incentive", effect, 0.45, (0.41, 0.50))


def training() -> Iterator[bool]:
    """LaLonde 1986, in Dehejia and Wahba's sample of 1999."""
    (effect,) = answer(STUDIES / "nsw_mixtape.dta", TRAINING)["effects"]
    return agrees("Training", effect, 1794, (480, 3109))


def unlike_controls() -> Iterator[bool]:
    """The same trainees among survey respondents. Only their own effect can be known, and the trial gives it."""
    trial, survey = (pd.read_stata(STUDIES / f"{name}_mixtape.dta") for name in ("nsw", "cps"))
    pd.concat([trial[trial.treat == 1], survey]).to_csv("lalonde.csv", index=False)
    (effect,) = answer("lalonde.csv", TRAINING)["effects"]
    yield report(f"  No overall effect is given ({effect['unknown']})", effect["estimate"] is None, least=1)
    low, high = (treated := effect["on_treated"])["interval"]
    yield report(
        f"  On the treated, {described(treated['estimate'], (low, high))}, holds 1794", low <= 1794 <= high, least=1
    )


def smoking() -> Iterator[bool]:
    """NHEFS, as in Hernán and Robins's book."""
    features = "sex,race,age,education,smokeintensity,smokeyrs,exercise,active,wt71"
    flags = f"--obs {features} --action qsmk --reward wt82_71 --horizon 1 --drop-incomplete"
    (effect,) = answer(STUDIES / "nhefs.dta", flags)["effects"]
    return agrees("Quitting", effect, 3.46, (2.54, 4.38))


def diets() -> Iterator[bool]:
    """The two stages of DynTxRegime's bmiData."""
    table = pd.read_csv(STUDIES / "bmiData.csv")
    table.assign(fall=100 * (1 - table.month12BMI / table.baselineBMI)).to_csv("bmi.csv", index=False)
    flags = "--stage gender,race,parentBMI,baselineBMI:A1 --stage month4BMI:A2 --reward fall"
    first, second = answer("bmi.csv", flags, versus="MR")["effects"]
    yield from agrees("CD at first", first, 2.1, (0.3, 3.8))
    low, high = second["interval"]
    yield report(f"  CD later, {described(second['estimate'], (low, high))}, shows no effect", low < 0 < high, least=1)


def prompts() -> Iterator[bool]:
    """MRTAnalysis's mimic of HeartSteps. The effect fades with the days, so any finding must be for the early ones."""
    features = "day_in_study,logstep_30min_lag1,logstep_pre30min,is_at_home_or_work"
    flags = f"--obs {features} --action intervention --reward logstep_30min --cluster userid --horizon 1"
    found = answer(STUDIES / "mimicHeartSteps.csv", f"{flags} --action-prob rand_prob --prob-of 1 --allowed avail")
    yield from agrees("A prompt", found["effects"][0], 0.16, (0.04, 0.28))
    early = [
        any(each["feature"] == "day_in_study" and each["relation"] == "<=" for each in finding["conditions"])
        for finding in found["findings"]
        if finding["action"] == 1
    ]
    yield report("  Prompts are advised, and only on early days", bool(early) and all(early), least=1)


if __name__ == "__main__":
    run_parts(incentives, training, unlike_controls, smoking, diets, prompts)
