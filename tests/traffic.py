"""A seeded stream of events from simulated users, with duplicates, reordering and garbage among them."""

import random
from datetime import UTC, datetime, timedelta

from footage import montage

from reelpick.schemas.events import GifCreated, GifDeleted, UserDeleted, VideoDeleted, VideoUploaded
from reelpick.services.kafka.records import to_record


def make_clips(folder):
    scenes = [(name, start_s, 1.6) for name in ("street", "cartoon", "car") for start_s in (0, 1, 2, 3)]
    (folder / "notes.mp4").write_text("not a video")
    return [*(montage(folder / f"{number}.mp4", [scene]) for number, scene in enumerate(scenes)), folder / "notes.mp4"]


def simulate(count, seed, clips, framing):
    """The distinct good events in their true order, the `count` messages to send, and the bad values among those."""
    draw, events, start = random.Random(seed), [], datetime(2026, 1, 1, tzinfo=UTC)
    for number in range(round(0.87 * count)):
        when = {"event_id": f"e{number}", "occurred_at": start + timedelta(seconds=number // 3)}  # So there are ties.
        user, video = f"u{draw.randrange(count // 20)}", f"v{draw.randrange(count // 60)}"
        gif, start_s = {"user_id": user, "gif_id": f"g{draw.randrange(25)}"}, draw.uniform(0, 1.8)
        kinds = {
            VideoUploaded(video_id=video, uri=str(draw.choice(clips)), recommendable=draw.random() < 0.5, **when): 4,
            VideoDeleted(video_id=video, **when): 0.7,
            GifCreated(video_id=video, start_s=start_s, end_s=start_s + draw.uniform(0.2, 2), **gif, **when): 88,
            GifDeleted(**gif, **when): 6,
            UserDeleted(user_id=user, **when): 1.3,
        }
        events += draw.choices(list(kinds), list(kinds.values()))
    good = [(topic, key.encode(), framing.encode(topic, record)) for topic, key, record in map(to_record, events)]
    placed = [(number + draw.gauss(0, count / 20), message) for number, message in enumerate(good)]
    placed += [(draw.uniform(0, len(good)), message) for message in draw.sample(good, count // 10)]
    bad = []
    for topic, key, value in draw.sample(good, count - len(placed)):
        bad.append(draw.choice([b"?" + draw.randbytes(40), value[:-1], value + b"\0", b"\xc3\x01!" + value[3:]]))
        placed.append((draw.uniform(0, len(good)), (topic, key, bad[-1])))
    return events, [message for _, message in sorted(placed)], bad
