"""Page views, counted and served from a FastAPI app.

    python examples/queries_fastapi.py
    python examples/queries_fastapi.py --bootstrap-servers localhost:9092 --port 8000

With no broker it counts the samples and prints the store. On Kafka, start a second copy with
another --port and --state-dir, and ask either for any key:

    curl -X POST localhost:8000/views/ada/pricing
    curl localhost:8000/streams/stores/views-by-page/pricing

The dashboard is at http://localhost:8000/streams/.
"""

import argparse
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI

from pystreams import KafkaStreams, Producer, StreamsBuilder, create_topics
from pystreams.testing import TopologyTestDriver
from pystreams.web import WebApp

SAMPLES = [("ada", "home"), ("ada", "pricing"), ("bob", "home")]

builder = StreamsBuilder()
builder.stream("page-views").group_by(lambda user, page: page).count(store="views-by-page")
topology = builder.build()


def count_here():
    with TopologyTestDriver(topology, partitions=4) as driver:
        for user, page in SAMPLES:
            driver.input("page-views").pipe(user, page)
        for page, views in driver.store("views-by-page").all():
            print(f"{page}: {views}")


def make_api(servers, port, state_dir):
    app = KafkaStreams(
        topology,
        application_id="page-views",
        bootstrap_servers=servers,
        state_dir=state_dir,
        advertised_url=f"http://127.0.0.1:{port}/streams",  # where the other copies find this one
    )
    producer = Producer(servers)

    @asynccontextmanager
    async def lifespan(api):
        await create_topics(servers, {"page-views": 4})
        async with app, producer:
            yield

    api = FastAPI(lifespan=lifespan)
    api.mount("/streams", WebApp(app))

    @api.post("/views/{user}/{page}", status_code=202)
    async def record_view(user: str, page: str):
        await producer.send("page-views", user, page)
        await producer.flush()

    return api


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Count page views.")
    parser.add_argument("--bootstrap-servers")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--state-dir")
    args = parser.parse_args()
    if args.bootstrap_servers:
        uvicorn.run(make_api(args.bootstrap_servers, args.port, args.state_dir), port=args.port)
    else:
        count_here()
