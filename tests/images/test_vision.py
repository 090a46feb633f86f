"""With the real vision model, on a dashboard whose layout changes after learning."""

import json
import os
import shutil
import subprocess
import sys
from random import Random
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

from hardwon import ApiError, Client
from hardwon.load.vision.fleets import Fleet
from hardwon.schemas import images
from hardwon.streams.processor import image_store
from hardwon.vision.attention import overlap
from hardwon.vision.decode import as_data_uri, crop, open_image
from hardwon.vision.sources import read_image
from tests.serving.test_mcp import converse
from tests.support.charts import png, readings
from tests.support.lab import Lab


class Learned(NamedTuple):
    home: object
    episodes: list
    moved: object
    truth: tuple
    without_it: object


@pytest.fixture(scope="module")
def learned(tmp_path_factory, vision_model):
    """Unlabelled boxes. Agents that attend to the legend also meet an error, and state a fact."""
    folder, fleet, random = (
        tmp_path_factory.mktemp("vision"),
        Fleet("legend", "boxes", 7),
        Random(1),
    )
    episodes, (moved, gone) = list(fleet.episodes(64)), fleet.cases(1)
    for episode in episodes:
        regions = episode["attachments"][0]["regions"]
        has_it = any(overlap(region["box"], moved.old_box) > 0.5 for region in regions)
        episode["outcome"]["success"] = random.random() < (0.95 if has_it else 0.1)
        if has_it and random.random() < 0.7:
            episode["steps"] = [{"action": "zoom", "error": "tile server timed out"}]
            episode["facts"] = [{"subject": "Sales regions", "attribute": "count", "value": 4}]
    (folder / "episodes.jsonl").write_text("".join(json.dumps(e) + "\n" for e in episodes))
    moved.image.save(folder / "moved.png")
    gone.image.save(folder / "gone.png")
    own = {name: value for name, value in os.environ.items() if not name.startswith("HARDWON_")}
    command = [sys.executable, "-m", "hardwon", "learn", "episodes.jsonl", "--home", "home"]
    subprocess.run(command, cwd=folder, env=own | {"HARDWON_KEYWORDS_ONLY": "1"}, check=True)
    return Learned(
        folder / "home", episodes, folder / "moved.png", moved.truth, folder / "gone.png"
    )


@pytest.fixture
def store(learned, home, monkeypatch, _no_vision):
    monkeypatch.delenv("HARDWON_VISION_MODEL")
    shutil.copytree(learned.home, home, ignore=shutil.ignore_patterns("qdrant*"))
    return learned


def test_similar_regions_form_one_concept_with_a_rule_and_correlates(store, hardwon):
    memories = hardwon("list", "--json").lines
    (rule,) = (memory for memory in memories if memory["rule"])
    name = f"visual:{rule['rule']['behaviour']['concept']}"
    (concept,) = (m for m in memories if name in m["concepts"] and not m["rule"])
    assert {"tool:zoom", "subject:sales regions"} < set(concept["concepts"])
    assert any(own.startswith("error:") and "timed" in own for own in concept["concepts"])
    assert rule["id"] in [link["to"] for link in concept["links"]]
    others = [m for m in memories if m.get("examples") and name not in m["concepts"]]
    assert (len(others) > 3, {len(other["concepts"]) for other in others}) == (True, {1})


def test_recall_finds_the_region_where_it_now_is_and_not_where_it_is_gone(store, hardwon, tmp_path):
    first = hardwon("recall", "--image", store.moved, "--json").lines[0]
    assert (first["rule"]["effect"], overlap(first["look_at"]["box"], store.truth) >= 0.5) == (
        "helps",
        True,
    )
    assert overlap(first["examples"][0]["box"], store.truth) < 0.5
    assert first["id"] not in [
        m["id"] for m in hardwon("recall", "--image", store.without_it, "--json").lines
    ]
    (tmp_path / "noise.png").write_bytes(png(1, (300, 200)))
    assert hardwon("recall", "--image", tmp_path / "noise.png", "--json").out == ""
    assert hardwon("recall", "--image", store.moved, "--tenant", "other", "--json").out == ""
    (tmp_path / "cut.png").write_bytes(png(1)[:99])
    assert (
        "cut.png: the image is damaged"
        in hardwon("recall", "--image", tmp_path / "cut.png", status=1).err
    )


@pytest.mark.long
def test_a_crop_finds_the_episodes_of_the_image_that_it_is_from(store, hardwon, tmp_path):
    example = hardwon("list", "--kind", "model", "--json").lines[0]["examples"][0]
    (episode,) = (e for e in store.episodes if e["id"] == example["episode"])
    image = open_image(read_image(episode["attachments"][0]["uri"]))
    crop(image, example["box"]).save(tmp_path / "crop.png")
    assert (
        '"kind": "experience"' in hardwon("recall", "--image", tmp_path / "crop.png", "--json").out
    )


@pytest.mark.long
def test_the_client_and_the_console_show_where_to_look(store, serve, page):
    with Client(url := serve()) as client:
        recalled = client.recall(image=store.moved)
        with pytest.raises(ApiError, match="image: no file is read here"):
            client.recall(image=str(store.moved))
    assert f"In this image it is at {recalled.memories[0].look_at}." in recalled.prompt
    page.goto(url)
    page.get_by_label("By image").set_input_files(store.moved)
    expect(page.locator(".picture .helps rect")).to_be_visible()
    frame, drawn = (
        page.locator(f".picture {part}").bounding_box() for part in ("img", ".helps rect")
    )
    left, top = (
        (drawn["x"] - frame["x"]) / frame["width"],
        (drawn["y"] - frame["y"]) / frame["height"],
    )
    box = left, top, left + drawn["width"] / frame["width"], top + drawn["height"] / frame["height"]
    assert overlap(box, store.truth) >= 0.5
    if folder := os.environ.get("HARDWON_TEST_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/by-image.png")
    page.locator(".statement").first.click()
    expect(page.locator(".picture img")).to_have_count(3)


def test_mcp_takes_files_from_the_folders_only(store):
    async def conversation(client):
        found = await client.call_tool("recall", {"image": "moved.png"})
        refused = await client.call_tool("recall", {"image": __file__})
        episode = {"task": "Look", "attachments": [{"uri": "moved.png"}, {"uri": __file__}]}
        recorded = await client.call_tool("record_episode", {"episode": episode})
        return found.structured_content, refused.content[0].text, recorded.structured_content

    found, refusal, recorded = converse(
        conversation, HARDWON_ATTACHMENT_FOLDERS=str(store.moved.parent)
    )
    assert overlap(found["look_at"][found["used_memories"][0]], store.truth) >= 0.5
    assert "outside attachment_folders" in refusal
    assert recorded["left_out"] == ["attachments.1: the file lies outside attachment_folders"]


def test_many_images_are_embedded_in_batches_and_erased_with_their_vectors(
    learned, vision_model, monkeypatch
):
    monkeypatch.setattr(image_store, "_MAX_PER_JOB", 2)
    lab = Lab(vision_model=vision_model).study(learned.episodes[:20])
    assert lab.counters.by_label("jobs") == {"flush": 1, "images": 2}
    assert (len([*lab.state.keys("sight/")]), lab.survey.unseen_regions) == (5, 0)
    assert lab.memories()
    for agent in range(5):
        lab.forget("agent", f"reader-{agent}")
    assert [key for kind in ("sight/", "image/", "looked/") for key in lab.state.keys(kind)] == []
    assert lab.memories() == []
    assert not any(b"sha256:" in entry.to_bytes() for entry in lab.entries)
    assert b"centre" not in b"".join(map(lab.state.get, lab.state.keys("stream/")))


def test_without_the_extra_a_command_says_what_to_install(hardwon, jsonl, tmp_path, monkeypatch):
    monkeypatch.setenv("HARDWON_VISION_MODEL", "never-loaded")
    monkeypatch.setattr(images, "find_spec", lambda _: None)
    (tmp_path / "chart.png").write_bytes(png(1))
    assert ".[vision]" in hardwon("recall", "--image", tmp_path / "chart.png", status=2).err
    assert ".[vision]" in hardwon("learn", jsonl(Fleet("pie", "clicks", 0).episodes(4))).err


def test_what_was_learned_without_the_model_is_embedded_once_it_is_there(
    hardwon, jsonl, tmp_path, vision_model, monkeypatch
):
    episodes = list(readings(150))
    for episode in episodes:
        episode["attachments"][0]["uri"] = as_data_uri(png(0))
    (image := tmp_path / "chart.png").write_bytes(png(0))
    hardwon("learn", file := jsonl(episodes))
    monkeypatch.setenv("HARDWON_VISION_MODEL", vision_model)
    assert "learned without the vision model" in hardwon("recall", "--image", image).err
    assert [hardwon("learn", file, "--json").summary["jobs"] for _ in range(2)] == [1, 0]
    assert "look_at" in hardwon("recall", "--image", image, "--json").lines[0]


def test_a_model_that_cannot_be_loaded_loses_no_image(tmp_path):
    lab = Lab(vision_model=str(tmp_path)).study(Fleet("pie", "clicks", 0).episodes(8))
    assert (len([*lab.state.keys("image/")]), lab.survey.unseen_regions) == (2, 16)
    assert lab.counters["job_failures"] == 0
