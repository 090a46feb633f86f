"""Writes sales-calls.jsonl: 200 made-up calls, in which one behaviour changes the outcome.

python examples/make_sales_calls.py > examples/sales-calls.jsonl
"""

import json
import random
from datetime import UTC, datetime, timedelta

BOOKING_CHANCE = {"use_case": 0.46, "pricing": 0.09}
SEGMENT_BONUS = {"enterprise": -0.04, "mid_market": 0.0, "startup": 0.04}
TRADES = ["logistics", "retail", "insurance", "biotech", "travel", "publishing", "energy", "legal"]

chance = random.Random(1)
time = datetime(2026, 3, 2, 9, tzinfo=UTC)
for number in range(1, 201):
    time += timedelta(minutes=chance.randint(5, 90))
    segment, opening = chance.choice(list(SEGMENT_BONUS)), chance.choice(list(BOOKING_CHANCE))
    is_booked = chance.random() < BOOKING_CHANCE[opening] + SEGMENT_BONUS[segment]
    steps = [{"action": "read_crm_notes"}] if chance.random() < 0.6 else []
    steps.append({"action": "open_call", "args": {"opening": opening}})
    if chance.random() < 0.5:
        steps.append({"action": "offer_demo", "args": {"minutes": chance.choice([15, 30])}})
    log = {"error": "CRM timed out"} if chance.random() < 0.15 else {"result": "saved"}
    steps.append({"action": "log_call", **log})
    episode = {
        "id": f"call-{number:03}",
        "agent": f"sdr-{chance.randint(1, 7)}",
        "time": time.isoformat(),
        "topic": "sales-calls",
        "task": f"Call prospect {1000 + number} ({chance.choice(TRADES)}) and book a meeting",
        "context": {"segment": segment},
        "steps": steps,
        "outcome": {"success": is_booked, "note": "meeting booked" if is_booked else "declined"},
    }
    print(json.dumps(episode))
