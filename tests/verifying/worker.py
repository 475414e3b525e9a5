import os

from grader.verifying import fix, verify
from grader.verifying.programs import Script
from grader.verifying.runner import Runner
from grader.verifying.runs import LOOK_UNTIL, PASSES, Plan


def run(folder, command, script, declared=(), against=None):
    import torch._dynamo  # noqa: F401

    os.chdir(folder)
    plan = Plan(Script(script), PASSES, LOOK_UNTIL * (command == "fix"), declared=declared)
    if command == "fix":
        return fix.fix(plan, Runner())
    return verify.verify(plan, Runner(), against and Script(against))
