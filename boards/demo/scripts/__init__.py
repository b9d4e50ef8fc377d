"""The scripted model's script for each example agent, by crew id and agent id."""

from boards.demo.scripts import assistant, managed, onboarding, publishing, support, tiers
from boards.demo.turn import Script

SCRIPTS: dict[str, dict[str, Script]] = {
    "assistant": assistant.AGENTS,
    "managed": managed.AGENTS,
    "onboarding": onboarding.AGENTS,
    "publishing": publishing.AGENTS,
    "support": support.AGENTS,
    "tiers": tiers.AGENTS,
}
