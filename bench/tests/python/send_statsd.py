"""Sends known values to 127.0.0.1:PORT with the StatsD and DogStatsD clients."""

import sys

import datadog
import statsd

port = int(sys.argv[1])

plain = statsd.StatsClient("127.0.0.1", port, prefix="app")
plain.incr("hits", 7)
plain.decr("hits", 2)
plain.gauge("level", 40)
plain.gauge("level", -3, delta=True)
plain.gauge("cold", -8)
with plain.pipeline() as pipeline:
    for number in range(1, 101):
        pipeline.timing("wait", number)
        pipeline.set("users", number % 9)

dog = datadog.DogStatsd("127.0.0.1", port, constant_tags=["env:test"], disable_buffering=False)
for _ in range(1000):
    dog.increment("dog_hits", tags=["url:http://a/b", "canary"])
dog.gauge("dog_cold", 5)
dog.gauge("dog_cold", -8)
dog.histogram("dog_size", 2.5)
dog.distribution("dog_size", 4)
dog.event("deployed", "text")
dog.service_check("alive", 0)
dog.flush()
