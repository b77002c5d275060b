"""`ipcpipe metrics`: what `status` shows, for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import ipcpipe

from ..outcome import Failure, Outcome, Summary
from ..stopping import Stop
from ..terminal import log
from .watch import input_labels, look_at

Family = type[CounterMetricFamily] | type[GaugeMetricFamily]

# The metric's name, then its kind, its key in the status, and its help.
_RING: dict[str, tuple[Family, str, str]] = {
    "up": (GaugeMetricFamily, "up", "1 if a live writer has the ring."),
    "slots": (GaugeMetricFamily, "slots", "The ring's depth."),
    "full_slots": (GaugeMetricFamily, "full_slots", "Slots that a lossless reader still needs."),
    "readers": (GaugeMetricFamily, "seated", "Readers seated."),
    "blocks": (CounterMetricFamily, "blocks", "Blocks published."),
    "rows": (CounterMetricFamily, "rows", "Rows published."),
    "bytes": (CounterMetricFamily, "bytes", "Bytes published."),
    "missing_rows": (CounterMetricFamily, "missing_rows", "Rows filled with zeros."),
    "dropped_rows": (CounterMetricFamily, "dropped_rows", "Rows dropped between blocks."),
}
_READER: dict[str, tuple[Family, str, str]] = {
    "lag_blocks": (GaugeMetricFamily, "lag", "Blocks published and not yet released."),
    "holds_writer": (GaugeMetricFamily, "holds_writer", "1 if the next slot waits for it."),
    "skipped_blocks": (CounterMetricFamily, "skipped_blocks", "Blocks that it passed over."),
}
_GROUP: dict[str, tuple[Family, str, str]] = {
    "members": (GaugeMetricFamily, "members", "Members attached."),
    "lag_blocks": (GaugeMetricFamily, "lag", "Blocks published since the oldest unfinished one."),
    "holds_writer": (GaugeMetricFamily, "holds_writer", "1 if the next slot waits for it."),
    "redelivered_blocks": (CounterMetricFamily, "redelivered_blocks", "Blocks handed out again."),
    "dropped_blocks": (CounterMetricFamily, "dropped_blocks", "Blocks that ended three members."),
    "dropped_rows": (CounterMetricFamily, "dropped_rows", "The rows of those blocks."),
}
_WRITER = {"ipcpipe_writer_events": "The writer's own counters."}
# Dashboards use this name, but promtool objects to a type in any metric's name.
_OLD_WRITER = {"ipcpipe_writer_counter": "The old name of ipcpipe_writer_events_total."}


class RingCollector(Collector):
    def __init__(self, name: str | None, old_names: bool) -> None:
        self._name = name
        self._writer_metrics = _WRITER | _OLD_WRITER if old_names else _WRITER

    def collect(self) -> Iterator[Metric]:
        try:
            found = look_at(self._name)
        except ipcpipe.RingError as error:  # Or the server would print a traceback.
            log.warning("%s", error)
            return
        rings: list[Summary] = [
            ring | {"up": ring["state"] == "live", "seated": len(ring["readers"])} for ring in found
        ]
        for name, (family, key, text) in _RING.items():
            metric = family(f"ipcpipe_ring_{name}", text, labels=["ring"])
            for ring in rings:
                metric.add_metric([ring["name"]], ring[key])
            yield metric
        for name, (family, key, text) in _READER.items():
            metric = family(f"ipcpipe_reader_{name}", text, labels=["ring", "label", "seat"])
            for ring in rings:
                for reader in ring["readers"]:
                    labels = [ring["name"], reader["label"], str(reader["seat"])]
                    metric.add_metric(labels, reader[key])
            yield metric
        for name, (family, key, text) in _GROUP.items():
            metric = family(f"ipcpipe_group_{name}", text, labels=["ring", "group"])
            for ring in rings:
                for group in ring["groups"]:
                    metric.add_metric([ring["name"], group["name"]], group[key])
            yield metric
        for name, text in self._writer_metrics.items():
            counters = CounterMetricFamily(name, text, labels=["ring", "counter"])
            for ring in rings:
                for counter, value in ring["counters"].items():
                    counters.add_metric([ring["name"], counter], value)
            yield counters
        yield from _of_the_inputs(rings)


def _of_the_inputs(rings: list[Summary]) -> tuple[Metric, Metric]:
    text = "The writer's own counters, for each input."
    events = CounterMetricFamily("ipcpipe_input_events", text, labels=["ring", "input", "counter"])
    text = "1 while an input's rows are zeros for this reason."
    absent = GaugeMetricFamily("ipcpipe_input_absent", text, labels=["ring", "input", "reason"])
    for ring in rings:
        labels = input_labels(ring)
        for name, values in ring["input_counters"].items():
            metric = absent if name.startswith("is_") else events
            for label, value in zip(labels, values, strict=True):
                metric.add_metric([ring["name"], label, name.removeprefix("is_")], value)
    return events, absent


def serve(name: str | None, host: str, port: int, old_names: bool, stop: Stop) -> Outcome:
    registry = CollectorRegistry()
    registry.register(RingCollector(name, old_names))
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise Failure(
            f"cannot serve on {host} port {port}: {error}. Choose another --host or --port."
        ) from None
    log.info("serving /metrics on %s port %d", host, server.server_port)
    while not stop.requested:
        stop.sleep(3600)
    server.shutdown()
    server.server_close()
    return Outcome({"host": host, "port": server.server_port})
