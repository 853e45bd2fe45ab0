"""One term as leader: tick, solve, write, bind and send Events."""
