"""`shortlist demo`."""


def command() -> None:
    """Serve a small ranker, rank a query over gRPC and show the speed."""
    from shortlist.demo.tour import run

    run()
