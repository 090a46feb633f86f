"""How tasks end, on a real Ray. Each "job" here is a function that the task calls."""

import os
import signal
import time
from concurrent.futures import wait
from functools import partial
from threading import Event

import psutil
import pytest

from hardwon.consolidators.ray import connection, frames
from hardwon.consolidators.ray import driver as driver_module
from hardwon.ops.erase import erasure_of
from hardwon.schemas.erasure import ErasedData
from hardwon.schemas.errors import UnavailableError
from hardwon.schemas.llm_requests import Call
from hardwon.schemas.settings import Settings
from hardwon.schemas.tracking import Frame
from tests.support.loopback import eventually

# A node can import these, though not this module.
CALL_EACH = partial(eval, "lambda jobs: [job() for job in jobs]", {})


class _CallEach:
    def __call__(self, jobs):
        raise AssertionError("it must run on a node")

    def __reduce__(self):
        return CALL_EACH, ()


def hang(path):
    code = f"import os, time; open({str(path)!r}, 'w').write(str(os.getpid())); time.sleep(9999)"
    return partial(exec, code, {})


def process_in(path):
    return psutil.Process(int(eventually(lambda: path.exists() and path.read_text(), "the task")))


def ray_processes(name):
    descendants = psutil.Process().children(recursive=True)
    return [process for process in descendants if process.name() == name]


@pytest.fixture(scope="module")
def driver():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver_module, "consolidate_each", _CallEach())
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
        with driver_module.connecting(None) as connected:
            eventually(lambda: connected.unavailable_reason is None, "Ray", 280)
            yield connected


def test_jobs_run_in_a_main_thread_and_so_may_set_an_alarm(driver):
    job = partial(signal.signal, signal.SIGALRM, signal.SIG_DFL)
    assert driver.start([job]).result() == [signal.SIG_DFL]


@pytest.mark.parametrize("death", [partial(os._exit, 1), partial(signal.raise_signal, 11)])
def test_a_task_whose_process_dies_fails_its_jobs_and_is_not_run_again(driver, tmp_path, death):
    note = partial(exec, f"print('ran', file=open({str(tmp_path / 'runs')!r}, 'a'), flush=True)")
    assert [failure.kind for failure in driver.start([note, death]).result()] == ["crash"] * 2
    assert driver.start([partial(abs, -1)]).result() == [1]
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_frame_goes_to_the_object_store_once_until_an_erasure(driver):
    one, other = Frame(b"1" * 300_000), Frame(b"2" * 100)
    for _ in range(2):
        assert driver.start([partial(len, one), partial(bytes, other)]).result() == [300_000, other]
    stored, put = frames.FrameStore(lambda frame: put.append(frame) or len(put)), []
    erased = ErasedData(erasure=erasure_of("default", "agent", "a", "auditor"))
    for arguments in ([one], [one, other], [one, erased]):
        stored.references(task := frames.dumps(partial(print, *arguments)))
        assert len(task.call) < 2_000
    assert put == [one, other, one]


def test_a_result_that_cannot_be_sent_fails_its_jobs(driver):
    (failure,) = driver.start([Event]).result()
    assert (failure.kind, failure.cause) == ("crash", "its task raised TypeError")


def test_a_stuck_task_does_not_block_a_single_cpu_and_dies_when_cancelled(driver, tmp_path):
    stuck = driver.start([hang(tmp_path / "pid")])
    process = process_in(tmp_path / "pid")
    assert driver.start([os.getpid]).result() != [process.pid]
    assert stuck.cancel()
    assert wait([stuck], 0).done
    eventually(lambda: not process.is_running(), "its process to end")


def test_one_actor_makes_llm_calls_at_once_and_is_started_again_if_it_dies(driver, llm):
    def actors():
        descendants = psutil.Process().children(recursive=True)
        return [p for p in descendants if "LlmActor" in " ".join(p.cmdline())]

    call, settings = Call(purpose="subgoals", topics=[]), Settings(llm_api_key="key").llm
    llm.gate.clear()
    running = [driver.ask(call, settings) for _ in range(3)]
    eventually(lambda: len(llm.requests) == 3, "three calls at once")
    (actor,) = actors()
    actor.kill()
    assert {future.result().cause for future in running} == {"its Ray actor was lost"}
    llm.gate.set()
    assert driver.ask(call, settings).result().answer is not None
    assert (len(llm.requests), set(llm.keys)) == (4, {"Bearer key"})


@pytest.mark.parametrize("part", [pytest.param("raylet", marks=pytest.mark.long), "gcs_server"])
def test_no_job_is_blamed_for_a_lost_ray_which_is_started_again(
    driver, tmp_path, monkeypatch, part
):
    stuck = driver.start([hang(tmp_path / "pid")])
    process = process_in(tmp_path / "pid")
    (victim,) = ray_processes(part)
    with monkeypatch.context() as patch:
        patch.setattr(connection, "_HEARTBEAT_TIMEOUT_SECONDS", 3)
        time.sleep(1.5)  # For a heartbeat, at which the limit is read.
        victim.kill()
        with pytest.raises(UnavailableError, match="a Ray task was lost"):
            stuck.result()
        eventually(lambda: driver.unavailable_reason, "the loss to show")
    eventually(lambda: driver.unavailable_reason is None, "Ray to be back", 250)
    assert driver.start([partial(abs, -1)]).result() == [1]
    assert len(ray_processes("raylet")) == len(ray_processes("gcs_server")) == 1
    assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
