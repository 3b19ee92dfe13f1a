"""implicit's ALS behind a plain FastAPI route: python -m benchmarks.als_service EVENTS. It prints its port."""

import socket
import sys

import uvicorn
from fastapi import FastAPI

import mdistance as md
from benchmarks import peers

if __name__ == "__main__":
    log = md.read_ratings(sys.argv[1], implicit=True)
    model = peers.build_implicit_als()
    app = FastAPI()
    matrix = peers.to_csr_matrix(log)
    items = log.items.labels.to_list()
    get_user_index = log.users.get_index
    model.iterations = 1  # Only its answers are timed, and they cost the same.
    model.fit(matrix, show_progress=False)

    @app.get("/recommendations")
    def recommend_in_thread(user: int, n: int = 10):
        """As FastAPI's docs say to call a library that blocks."""
        indices, scores = model.recommend(row := get_user_index(user), matrix[row], n)
        return [{"item": items[item], "score": score} for item, score in zip(indices, scores.tolist(), strict=True)]

    @app.get("/async")
    async def recommend_on_event_loop(user: int, n: int = 10):
        """Faster, because the call is not handed to a thread."""
        return recommend_in_thread(user, n)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
