"""Splices GPU events into a profile that TensorFlow recorded on the CPU."""

KERNEL, COPY = {"kernel_details": "regs:32"}, {"memcpy_details": "size:8"}


def add_line(plane, name, events, origin_ns=0):
    """Each event is a name, a start and an end in microseconds, and its statistics."""

    def id_of(table, text):
        table[key := max(table, default=0) + 1].name = text
        return key

    line = plane.lines.add(id=len(plane.lines), name=name, timestamp_ns=origin_ns)
    for label, start, end, stats in events:
        event = line.events.add(metadata_id=id_of(plane.event_metadata, label))
        event.offset_ps = round(start * 1e6) - 1000 * origin_ns
        event.duration_ps = round((end - start) * 1e6)
        for key, value in stats.items():
            stat = event.stats.add(metadata_id=id_of(plane.stat_metadata, key))
            if isinstance(value, str):
                stat.ref_value = id_of(plane.stat_metadata, value)
            else:
                stat.uint64_value = value


def save(space, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(space.SerializeToString())
    return path


def add_kernels_at_marks(xplane, folder):
    (path,) = folder.rglob("*.xplane.pb")
    space = xplane.XSpace.FromString(path.read_bytes())
    starts = [
        line.timestamp_ns / 1e3 + event.offset_ps / 1e6
        for plane in space.planes
        for line in plane.lines
        for event in line.events
        if plane.event_metadata[event.metadata_id].name == "model"
    ]
    work = [("gemm", start, start + 10, KERNEL) for start in starts]
    add_line(space.planes.add(name="/device:GPU:0"), "Stream #14(Compute)", work)
    save(space, path)
