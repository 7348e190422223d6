"""`run --best-of`: from a prompt and settings to a race, its ending and an exit code."""

import asyncio
import sys

from agent_box.runner.cli.driver import CliDriver, exit_code, until_signal
from agent_box.runner.cli.flags import Format
from agent_box.runner.cli.race_ending import afterword, joint_spending, standings
from agent_box.runner.cli.race_progress import RaceProgress
from agent_box.runner.config.settings import Settings
from agent_box.runner.util.safe_text import emit
from agent_box.runner.workflows.best_of.race import Race


def run_best_of(prompt: str, settings: Settings, driver: CliDriver, output: Format) -> int:
    """Runs a race, prints what it came to, and returns the exit code."""
    progress = RaceProgress(driver, output)
    race = Race(settings, driver.hooks, own_hooks=progress.hooks, report=progress.report)

    async def work() -> None:
        with progress.showing(race):
            await race.run(prompt)

    signal = asyncio.run(until_signal(work(), driver.quit))
    result = race.result()
    if output is not Format.TEXT:
        driver.report(result)
        emit(f"note: The candidates together used {joint_spending(race)}.", sys.stderr)
        return exit_code(result, signal)
    driver.tell(standings(race, result))
    if driver.view and sys.stdout.isatty():
        driver.view.reply(result.text)
    driver.report(result)
    applied = result.status == "completed" and bool(result.changed_files and not result.branch)
    driver.tell(afterword(race, result, applied=applied and settings.changes != "keep"))
    return exit_code(result, signal)
