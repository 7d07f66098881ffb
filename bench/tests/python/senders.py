"""Writes to the node at 127.0.0.1:PORT with the official clients. Arguments: PORT TOKEN."""

import sys

import influxdb
import influxdb_client
from influxdb_client.client.write_api import SYNCHRONOUS
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

port, token = int(sys.argv[1]), sys.argv[2]
url = f"http://127.0.0.1:{port}"

one = influxdb.InfluxDBClient("127.0.0.1", port, "anyone", token, "fleet")
assert one.ping()
one.create_database("fleet")
fields = {"free": 5, "note": "two\nlines"}
assert one.write_points([{"measurement": "v1", "tags": {"host": "py"}, "fields": fields}])

with influxdb_client.InfluxDBClient(url, token=token, org="org", enable_gzip=True) as two:
    assert two.ping()
    point = influxdb_client.Point("v2").tag("host", "py").tag("path", "a b,c").field("up", True)
    two.write_api(SYNCHRONOUS).write("bucket", record=point)

exporter = OTLPMetricExporter(f"{url}/v1/metrics", headers={"Authorization": f"Bearer {token}"})
provider = MeterProvider(
    [PeriodicExportingMetricReader(exporter)],
    Resource.create({"service.name": "shop", "service.instance.id": "py"}),
)
meter = provider.get_meter("test")
meter.create_counter("http.sent", unit="By").add(7, {"http.method": "GET"})
waits = meter.create_histogram("wait", unit="s")
for seconds in (1, 7, 20):
    waits.record(seconds)
provider.shutdown()
